#include "gort/net/listen.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <memory>
#include <utility>

#include "gort/net/custom.h"
#include "gort/net/errors.h"
#include "gort/net/internal/failure.h"
#include "gort/net/internal/resolver.h"
#include "gort/net/internal/socket.h"
#include "gort/net/internal/socket_address.h"

namespace gort::net {
namespace {

using internal::Endpoint;
using internal::Identity;
using internal::IpVersion;
using internal::OwnedFd;
using internal::Protocol;
using internal::Socket;

using Opened = absl::StatusOr<std::shared_ptr<Socket>>;

bool HasFile(const Endpoint& local) {
  return !local.path.empty() && local.path[0] != '@';
}

// Sets `identity.family`. A wildcard takes both IP versions if it may, and if
// the kernel has both.
absl::StatusOr<OwnedFd> NewServerSocket(Identity& identity) {
  const Endpoint& local = identity.local;
  const IpVersion asked = identity.network.version;
  if (local.IsWildcard() && asked == IpVersion::kAny) {
    identity.family = AF_INET6;
    absl::StatusOr<OwnedFd> fd = NewSocket(identity);
    if (Errno(fd.status()) != EAFNOSUPPORT) return fd;
  }
  identity.family = FamilyOf(identity.network, local);
  return NewSocket(identity);
}

absl::Status Prepare(const ListenConfig& config, const Identity& identity,
                     int fd) {
  absl::Status status;
  if (identity.network.protocol == Protocol::kTcp) {
    status = internal::SetOption(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  }
  if (status.ok() && config.Control) {
    status = config.Control(Addr(identity.local), fd);
  }
  return status.ok() ? Bind(fd, identity.family, identity.local) : status;
}

Opened OpenAt(const ListenConfig& config, Identity identity) {
  absl::StatusOr<OwnedFd> fd = NewServerSocket(identity);
  if (!fd.ok()) return fd.status();
  if (absl::Status s = Prepare(config, identity, fd->get()); !s.ok()) return s;
  identity.local = LocalEndpoint(fd->get(), identity.network.protocol);

  const bool listens = identity.type != SOCK_DGRAM;
  Opened socket;
  // The kernel lowers the backlog to net.core.somaxconn.
  if (listens && ::listen(fd->get(), INT_MAX) != 0) {
    socket = internal::SystemError("listen", errno);
  } else {
    socket = Socket::Watch(*std::move(fd), identity);
  }
  if (socket.ok()) {
    (*socket)->owns_path = listens && HasFile(identity.local);
    (*socket)->exposed = static_cast<bool>(config.Control);
  } else if (HasFile(identity.local)) {
    ::unlink(identity.local.path.c_str());
  }
  return socket;
}

Opened Open(const ListenConfig& config, const context::Context& ctx,
            std::string_view network, std::string_view address, bool packets) {
  const auto refuse = [&](const Endpoint& local, const absl::Status& cause) {
    return internal::OperationError("listen", network, "", local.ToString(),
                                    cause);
  };
  const auto parsed = internal::Network::Parse(network);
  if (!parsed.ok()) return refuse({}, parsed.status());
  const auto found = internal::Resolve(ctx, *parsed, address);
  if (!found.ok()) return refuse({}, found.status());
  const Endpoint& local = internal::Preferred(*found);
  if (IsDatagram(parsed->protocol) != packets) {
    return refuse(local,
                  internal::AddressError(address, "unexpected address type"));
  }
  Opened socket = OpenAt(config, {.network = *parsed, .local = local});
  if (!socket.ok()) return refuse(local, socket.status());
  return socket;
}

Opened AcceptOn(Socket& listener) {
  OwnedFd fd(-1);
  internal::SocketAddress peer;
  absl::Status error;
  error.Update(listener.descriptor.Perform(
      internal::Direction::kRead, [&](int listening) {
        do {
          peer = {};
          fd = OwnedFd(::accept4(listening, peer.get(), &peer.size,
                                 SOCK_NONBLOCK | SOCK_CLOEXEC));
          if (fd.valid()) return internal::Outcome::kDone;
        } while (errno == EINTR || errno == ECONNABORTED);
        return internal::Failed("accept4", error);
      }));
  if (!error.ok()) return error;

  Identity identity = listener;
  const Protocol protocol = identity.network.protocol;
  identity.remote = peer.ToEndpoint(protocol);
  if (identity.local.IsWildcard()) {
    identity.local = LocalEndpoint(fd.get(), protocol);
  }
  // Not every kernel passes on a listener's options, so these are set here.
  if (protocol == Protocol::kTcp) internal::SetTcpDefaults(fd.get());
  Opened socket = Socket::Watch(std::move(fd), std::move(identity));
  // It may inherit whatever options the listener was given.
  if (socket.ok() && listener.exposed) (*socket)->exposed = true;
  return socket;
}

class SocketListener final : public CustomListener {
 public:
  explicit SocketListener(std::shared_ptr<Socket> socket)
      : socket_(std::move(socket)) {}

  absl::StatusOr<Conn> Accept() override {
    Opened accepted = AcceptOn(*socket_);
    if (!accepted.ok()) return socket_->Annotate("accept", accepted.status());
    return Conn(*std::move(accepted));
  }
  absl::Status Close() override { return socket_->Close(); }
  net::Addr Addr() const override { return socket_->LocalAddr(); }
  absl::Status SetDeadline(time::Time deadline) override {
    return socket_->SetReadDeadline(deadline);
  }
  RawConn SyscallConn() override { return RawConn(socket_); }

 private:
  const std::shared_ptr<Socket> socket_;
};

}  // namespace

Listener internal::AsListener(std::shared_ptr<Socket> socket) {
  return std::make_shared<SocketListener>(std::move(socket));
}

absl::StatusOr<Conn> Listener::Accept() const {
  return handle_.Hold()->Accept();
}

absl::Status Listener::Close() const { return handle_.Hold()->Close(); }

net::Addr Listener::Addr() const { return handle_.Hold()->Addr(); }

absl::Status Listener::SetDeadline(time::Time deadline) const {
  return handle_.Hold()->SetDeadline(deadline);
}

RawConn Listener::SyscallConn() const { return handle_.Hold()->SyscallConn(); }

void Listener::SetUnlinkOnClose(bool unlink) const {
  const auto socket = SyscallConn().socket_;
  if (socket == nullptr) return;
  // Once it is closed, the file may be another listener's.
  socket->descriptor
      .Control(
          [&](int) { socket->owns_path = unlink && HasFile(socket->local); })
      .IgnoreError();
}

absl::StatusOr<Listener> Listen(std::string_view network,
                                std::string_view address) {
  return ListenConfig{}.Listen(context::Background(), network, address);
}

absl::StatusOr<PacketConn> ListenPacket(std::string_view network,
                                        std::string_view address) {
  return ListenConfig{}.ListenPacket(context::Background(), network, address);
}

absl::StatusOr<Listener> ListenConfig::Listen(const context::Context& ctx,
                                              std::string_view network,
                                              std::string_view address) const {
  Opened socket = Open(*this, ctx, network, address, /*packets=*/false);
  if (!socket.ok()) return socket.status();
  return AsListener(*std::move(socket));
}

absl::StatusOr<PacketConn> ListenConfig::ListenPacket(
    const context::Context& ctx, std::string_view network,
    std::string_view address) const {
  Opened socket = Open(*this, ctx, network, address, /*packets=*/true);
  if (!socket.ok()) return socket.status();
  return PacketConn(*std::move(socket));
}

}  // namespace gort::net
