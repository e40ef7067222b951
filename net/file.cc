#include "gort/net/file.h"

#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cerrno>
#include <memory>
#include <string>
#include <utility>

#include "gort/errors/errors.h"
#include "gort/net/internal/failure.h"
#include "gort/net/internal/file_io.h"
#include "gort/net/internal/socket.h"
#include "gort/net/internal/socket_address.h"

namespace gort::net {
namespace {

using internal::Protocol;
using internal::SystemError;

using Opened = absl::StatusOr<std::shared_ptr<internal::Socket>>;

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

Opened WatchCopy(int fd, bool suitable) {
  internal::OwnedFd copy = internal::Duplicate(fd);
  if (!copy.valid()) return SystemError("fcntl", errno);
  if (!suitable) return SystemError(EINVAL);
  internal::OwnedFd reopened = internal::Reopen(fd);
  const bool shares_flags = !reopened.valid();
  const Protocol protocol = ProtocolOf(fd);
  auto socket =
      internal::Socket::Watch(std::move(shares_flags ? copy : reopened),
                              {.network = {protocol},
                               .family = SocketOption(fd, SO_DOMAIN),
                               .type = SocketOption(fd, SO_TYPE),
                               .local = LocalEndpoint(fd, protocol),
                               .remote = RemoteEndpoint(fd, protocol)});
  if (!socket.ok()) return socket.status();
  (*socket)->exposed = true;
  if (shares_flags) (*socket)->file.ShareFlagsWith(fd);
  if (protocol == Protocol::kTcp) internal::SetTcpDefaults(fd);
  return socket;
}

absl::Status Refusal(int fd, const absl::Status& cause) {
  return errors::Wrap(cause, "file " + std::to_string(fd));
}

}  // namespace

absl::StatusOr<Conn> FileConn(int fd) {
  Opened socket = WatchCopy(fd, true);
  if (!socket.ok()) return Refusal(fd, socket.status());
  return Conn(*std::move(socket));
}

absl::StatusOr<Listener> FileListener(int fd) {
  Opened socket = WatchCopy(fd, SocketOption(fd, SO_ACCEPTCONN) != 0);
  if (!socket.ok()) return Refusal(fd, socket.status());
  // There is no other way to keep accept from waiting.
  if (int on = 1; ::ioctl(fd, FIONBIO, &on) != 0) {
    return Refusal(fd, SystemError("ioctl", errno));
  }
  return AsListener(*std::move(socket));
}

absl::StatusOr<PacketConn> FilePacketConn(int fd) {
  Opened socket = WatchCopy(fd, IsDatagram(ProtocolOf(fd)));
  if (!socket.ok()) return Refusal(fd, socket.status());
  return PacketConn(*std::move(socket));
}

}  // namespace gort::net
