// Listening, accepting, and adopting a descriptor from elsewhere: listen.h and
// file.h. conn.cc has the Listener handle's methods.

#include "gort/net/listen.h"

#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <memory>
#include <string>
#include <utility>

#include "gort/errors/errors.h"
#include "gort/net/custom.h"
#include "gort/net/file.h"
#include "gort/net/internal/resolver.h"
#include "gort/net/internal/socket.h"

namespace gort::net {
namespace {

using internal::Endpoint;
using internal::Identity;
using internal::OwnedFd;
using internal::Protocol;
using internal::Socket;
using internal::SocketOrError;

// Whether `local` is a Unix socket with a name in the file system.
bool HasFile(const Endpoint& local) {
  return !local.path.empty() && local.path[0] != '@';
}

SocketOrError OpenAt(const ListenConfig& config, Identity identity) {
  absl::StatusOr<OwnedFd> fd = NewSocket(identity, config.Control);
  if (!fd.ok()) return fd.status();
  identity.local = EndOf(fd->get(), identity.network.protocol, ::getsockname);

  const bool listens = identity.type != SOCK_DGRAM;
  SocketOrError socket;
  // The kernel lowers the backlog to net.core.somaxconn.
  if (listens && ::listen(fd->get(), INT_MAX) != 0) {
    socket = errors::FromErrno(errno, "listen");
  } else {
    socket = Socket::Watch(*std::move(fd), identity,
                           /*exposed=*/config.Control != nullptr);
  }
  if (socket.ok()) {
    (*socket)->owns_path = listens && HasFile(identity.local);
  } else if (HasFile(identity.local)) {
    ::unlink(identity.local.path.c_str());
  }
  return socket;
}

// Listen, or with `packets` ListenPacket.
SocketOrError Open(const ListenConfig& config, const context::Context& ctx,
                   std::string_view network, std::string_view address,
                   bool packets) {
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
  SocketOrError socket = OpenAt(config, {.network = *parsed, .local = local});
  if (!socket.ok()) return refuse(local, socket.status());
  return socket;
}

SocketOrError AcceptOn(Socket& listener) {
  internal::SocketAddress peer;
  const auto [number, err] = listener.ReadOnce("accept4", [&](int listening) {
    const int fd = ::accept4(listening, &peer.any, &peer.size,
                             SOCK_NONBLOCK | SOCK_CLOEXEC);
    // A client that has given up only means that the call must be made again.
    if (fd < 0 && errno == ECONNABORTED) errno = EINTR;
    return fd;
  });
  if (!err.ok()) return err;
  OwnedFd fd(static_cast<int>(number));

  Identity identity = listener;
  const Protocol protocol = identity.network.protocol;
  identity.remote = peer.ToEndpoint(protocol);
  if (identity.local.IsWildcard()) {
    identity.local = EndOf(fd.get(), protocol, ::getsockname);
  }
  // Not every kernel passes on a listener's options, so these are set here.
  if (protocol == Protocol::kTcp) internal::SetTcpDefaults(fd.get());
  // It may inherit whatever options the listener was given.
  return Socket::Watch(std::move(fd), std::move(identity), listener.exposed);
}

class SocketListener final : public CustomListener {
 public:
  explicit SocketListener(std::shared_ptr<Socket> socket)
      : socket_(std::move(socket)) {}

  absl::StatusOr<Conn> Accept() override {
    SocketOrError accepted = AcceptOn(*socket_);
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

// Zero if `fd` is not a socket.
int SocketOption(int fd, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  return ::getsockopt(fd, SOL_SOCKET, name, &value, &size) == 0 ? value : 0;
}

Protocol ProtocolOf(int fd) {
  const int family = SocketOption(fd, SO_DOMAIN);
  const int type = SocketOption(fd, SO_TYPE);
  if (family == AF_UNIX) {
    if (type == SOCK_DGRAM) return Protocol::kUnixgram;
    return type == SOCK_STREAM ? Protocol::kUnix : Protocol::kUnixpacket;
  }
  if (family == AF_INET || family == AF_INET6) {
    if (type == SOCK_STREAM) return Protocol::kTcp;
    if (type == SOCK_DGRAM) return Protocol::kUdp;
  }
  return Protocol::kNone;
}

absl::Status Refusal(int fd, const absl::Status& cause) {
  return errors::Wrap(cause, "file " + std::to_string(fd));
}

// Adopts a copy of `fd`, if that is `suitable` for the caller. The copy is
// opened again where possible, so that it can be non-blocking without the
// original.
SocketOrError WatchCopy(int fd, bool suitable) {
  OwnedFd copy = internal::Duplicate(fd);
  if (!copy.valid()) return Refusal(fd, errors::FromErrno(errno, "fcntl"));
  if (!suitable) return Refusal(fd, errors::FromErrno(EINVAL));
  OwnedFd reopened = internal::Reopen(fd);
  const bool shares_flags = !reopened.valid();
  const Protocol protocol = ProtocolOf(fd);
  auto socket = Socket::Watch(std::move(shares_flags ? copy : reopened),
                              {.network = {protocol},
                               .family = SocketOption(fd, SO_DOMAIN),
                               .type = SocketOption(fd, SO_TYPE),
                               .local = EndOf(fd, protocol, ::getsockname),
                               .remote = EndOf(fd, protocol, ::getpeername)},
                              /*exposed=*/true);
  if (!socket.ok()) return Refusal(fd, socket.status());
  if (shares_flags) (*socket)->no_wait.MayBlock(fd);
  if (protocol == Protocol::kTcp) internal::SetTcpDefaults(fd);
  return socket;
}

}  // namespace

void Listener::SetUnlinkOnClose(bool unlink) const {
  const auto socket = std::dynamic_pointer_cast<Socket>(SyscallConn().file_);
  if (socket == nullptr) return;
  // Once it is closed, the file may be another listener's.
  socket->descriptor
      .Control(
          [&](int) { socket->owns_path = unlink && HasFile(socket->local); })
      .IgnoreError();
}

absl::StatusOr<Listener> Listen(AnyText network, AnyText address) {
  return ListenConfig{}.Listen(context::Background(), network, address);
}

absl::StatusOr<PacketConn> ListenPacket(AnyText network, AnyText address) {
  return ListenConfig{}.ListenPacket(context::Background(), network, address);
}

absl::StatusOr<Listener> ListenConfig::Listen(const context::Context& ctx,
                                              AnyText network,
                                              AnyText address) const {
  SocketOrError socket = Open(*this, ctx, network, address, /*packets=*/false);
  if (!socket.ok()) return socket.status();
  return std::make_shared<SocketListener>(*std::move(socket));
}

absl::StatusOr<PacketConn> ListenConfig::ListenPacket(
    const context::Context& ctx, AnyText network, AnyText address) const {
  return Open(*this, ctx, network, address, /*packets=*/true);
}

absl::StatusOr<Conn> FileConn(int fd) { return WatchCopy(fd, true); }

absl::StatusOr<Listener> FileListener(int fd) {
  SocketOrError socket = WatchCopy(fd, SocketOption(fd, SO_ACCEPTCONN) != 0);
  if (!socket.ok()) return socket.status();
  // There is no other way to keep accept from waiting.
  if (int on = 1; ::ioctl(fd, FIONBIO, &on) != 0) {
    return Refusal(fd, errors::FromErrno(errno, "ioctl"));
  }
  return std::make_shared<SocketListener>(*std::move(socket));
}

absl::StatusOr<PacketConn> FilePacketConn(int fd) {
  return WatchCopy(fd, IsDatagram(ProtocolOf(fd)));
}

}  // namespace gort::net
