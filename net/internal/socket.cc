#include "gort/net/internal/socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <utility>

#include "gort/internal/base/process_state.h"
#include "gort/net/internal/failure.h"
#include "gort/net/internal/socket_address.h"

namespace gort::net::internal {
namespace {

constexpr int kKeepAliveProbes = 9;

int TypeOf(Protocol protocol) {
  if (IsDatagram(protocol)) return SOCK_DGRAM;
  return protocol == Protocol::kUnixpacket ? SOCK_SEQPACKET : SOCK_STREAM;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Socket>> Socket::Watch(OwnedFd fd,
                                                      Identity identity) {
  PollDescriptor* const poll = PollDescriptor::Open(fd.get());
  if (poll == nullptr) return SystemError("epoll_ctl", errno);
  return std::make_shared<Socket>(std::move(fd), *poll, std::move(identity));
}

Socket::Socket(OwnedFd fd, PollDescriptor& poll, Identity identity)
    : Identity(std::move(identity)), descriptor(std::move(fd), poll) {}

Socket::~Socket() { RemovePath(); }

absl::Status Socket::Close() {
  // First, while it is still ours: the next listener may take the name.
  RemovePath();
  return Annotate("close", descriptor.Close());
}

void Socket::RemovePath() {
  if (gort::internal::ProcessIsForked()) return;  // The parent still listens.
  if (owns_path.exchange(false)) ::unlink(local.path.c_str());
}

absl::Status Socket::Annotate(std::string_view operation,
                              const absl::Status& cause) const {
  return Annotate(operation, remote, cause);
}

absl::Status Socket::Annotate(std::string_view operation, const Endpoint& peer,
                              const absl::Status& cause) const {
  if (cause.ok()) return cause;
  const bool named = network.protocol != Protocol::kNone;
  return OperationError(operation, named ? network.name() : "file",
                        local.ToString(), peer.ToString(), cause);
}

Outcome Failed(std::string_view call, absl::Status& error) {
  if (errno == EAGAIN) return Outcome::kBlocked;
  error = SystemError(call, errno);
  return Outcome::kDone;
}

int FamilyOf(Network network, const Endpoint& endpoint) {
  if (!IsIp(network.protocol)) return AF_UNIX;
  const IpVersion version =
      network.version == IpVersion::kAny ? endpoint.version : network.version;
  return version == IpVersion::k6 ? AF_INET6 : AF_INET;
}

absl::StatusOr<OwnedFd> NewSocket(Identity& identity) {
  const auto [protocol, version] = identity.network;
  identity.type = TypeOf(protocol);
  OwnedFd fd(::socket(identity.family,
                      identity.type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd.valid()) return SystemError("socket", errno);
  absl::Status status;
  if (identity.family == AF_INET6) {
    status = SetOption(fd.get(), IPPROTO_IPV6, IPV6_V6ONLY,
                       version == IpVersion::k6);
  }
  if (protocol == Protocol::kUdp) {
    status.Update(SetOption(fd.get(), SOL_SOCKET, SO_BROADCAST, 1));
  }
  if (!status.ok()) return status;
  return fd;
}

absl::Status Bind(int fd, int family, const Endpoint& endpoint) {
  absl::StatusOr<SocketAddress> address = SocketAddress::From(endpoint, family);
  if (!address.ok()) return address.status();
  if (::bind(fd, address->get(), address->size) == 0) return absl::OkStatus();
  return SystemError("bind", errno);
}

void SetTcpDefaults(int fd) {
  SetOption(fd, IPPROTO_TCP, TCP_NODELAY, 1).IgnoreError();
  SetOption(fd, IPPROTO_TCP, TCP_KEEPIDLE, kKeepAliveSeconds).IgnoreError();
  SetOption(fd, IPPROTO_TCP, TCP_KEEPINTVL, kKeepAliveSeconds).IgnoreError();
  SetOption(fd, IPPROTO_TCP, TCP_KEEPCNT, kKeepAliveProbes).IgnoreError();
  SetOption(fd, SOL_SOCKET, SO_KEEPALIVE, 1).IgnoreError();
}

absl::Status SetOption(int fd, int level, int name, int value) {
  if (::setsockopt(fd, level, name, &value, sizeof value) == 0) {
    return absl::OkStatus();
  }
  return SystemError("setsockopt", errno);
}

}  // namespace gort::net::internal
