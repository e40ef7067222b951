#include "gort/net/conn.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <climits>
#include <initializer_list>

#include "gort/internal/base/race.h"
#include "gort/net/internal/failure.h"
#include "gort/net/internal/socket.h"
#include "gort/net/internal/socket_address.h"

namespace gort::net {
namespace {

using internal::Direction;
using internal::Failed;
using internal::Outcome;
using internal::Socket;
using internal::SocketAddress;
using internal::SystemError;
using internal::Uninterrupted;

// Linux cuts a transfer short near 2 GiB, which must not pass for a drained
// socket.
constexpr size_t kMaxRead = size_t{1} << 30;

// An adopted socket may be a blocking one, so each call says not to wait.
constexpr int kSendFlags = MSG_DONTWAIT | MSG_NOSIGNAL;

// As under Go's race detector, every write happens before every later read,
// whatever the descriptors.
constexpr char kAllIo = 0;

// Whether a read that leaves room in its buffer has taken everything. Other
// kinds stop at boundaries, as TCP does under some options (kernel TLS).
bool ShortReadDrains(const Socket& socket) {
  // Relaxed: set before the options are, and those need an order with the read.
  return socket.network.protocol == internal::Protocol::kTcp &&
         !socket.exposed.load(std::memory_order_relaxed);
}

// Runs `call`, a system call of that `name` which returns 0 or -1.
absl::Status Invoke(Socket& socket, const char* name,
                    absl::FunctionRef<int(int fd)> call) {
  absl::Status error;
  error.Update(socket.descriptor.Control([&](int fd) {
    if (call(fd) != 0) error = SystemError(name, errno);
  }));
  return error;
}

absl::Status Shutdown(Socket& socket, int how) {
  const auto call = [&](int fd) { return ::shutdown(fd, how); };
  return socket.Annotate("close", Invoke(socket, "shutdown", call));
}

template <typename Value>
absl::Status SetOption(Socket& socket, int level, int name, Value value) {
  const auto call = [&](int fd) {
    return ::setsockopt(fd, level, name, &value, sizeof value);
  };
  return socket.Annotate("set", Invoke(socket, "setsockopt", call));
}

absl::Status SetDeadlines(Socket& socket, time::Time deadline,
                          std::initializer_list<Direction> directions) {
  absl::Status error;
  for (const Direction direction : directions) {
    error.Update(socket.descriptor.SetDeadline(direction, deadline));
  }
  return error.ok() ? error : socket.Annotate("set", {}, error);
}

absl::Status PerformRaw(Socket& socket, Direction direction,
                        absl::FunctionRef<bool(int fd)> attempt) {
  socket.exposed = true;
  const auto call = [&](int fd) {
    const internal::FileIo::NonBlocking non_blocking(socket.file, fd);
    return attempt(fd) ? Outcome::kDone : Outcome::kBlocked;
  };
  // The caller may be content with EAGAIN.
  return socket.Annotate(
      direction == Direction::kRead ? "raw-read" : "raw-write",
      socket.descriptor.Perform(direction, call, /*eager=*/true));
}

}  // namespace

absl::Status RawConn::Control(absl::FunctionRef<void(int fd)> use) const {
  const auto socket = handle_.Hold();
  socket->exposed = true;
  return socket->Annotate("raw-control", {}, socket->descriptor.Control(use));
}

absl::Status RawConn::Read(absl::FunctionRef<bool(int fd)> attempt) const {
  return PerformRaw(*handle_.Hold(), Direction::kRead, attempt);
}

absl::Status RawConn::Write(absl::FunctionRef<bool(int fd)> attempt) const {
  return PerformRaw(*handle_.Hold(), Direction::kWrite, attempt);
}

IoResult Conn::Read(void* buffer, size_t size) const {
  const auto socket = handle_.Hold();
  if (size == 0) {
    return {0,
            socket->Annotate("read", socket->descriptor.Control([](int) {}))};
  }
  size = std::min(size, kMaxRead);
  IoResult result;
  result.err.Update(socket->descriptor.Perform(Direction::kRead, [&](int fd) {
    const ssize_t n = Uninterrupted([&] {
      // On a socket, recv spares the checks that are made for files.
      return socket->type == 0 ? socket->file.Read(fd, buffer, size)
                               : ::recv(fd, buffer, size, MSG_DONTWAIT);
    });
    if (n < 0) return Failed("read", result.err);
    result.n = n;
    return n > 0 && result.n < size && ShortReadDrains(*socket)
               ? Outcome::kDrained
               : Outcome::kDone;
  }));
  if (!result.err.ok()) return {0, socket->Annotate("read", result.err)};
  gort::internal::RaceAcquire(&kAllIo);
  if (result.n == 0 && socket->type != SOCK_DGRAM && socket->type != SOCK_RAW) {
    result.err = internal::EofError();
  }
  return result;
}

IoResult Conn::Write(const void* data, size_t size) const {
  const auto socket = handle_.Hold();
  gort::internal::RaceRelease(&kAllIo);
  IoResult result;
  result.err.Update(socket->descriptor.Perform(Direction::kWrite, [&](int fd) {
    do {
      const char* const rest = static_cast<const char*>(data) + result.n;
      const size_t left = size - result.n;
      const ssize_t n = Uninterrupted([&] {
        return socket->type == 0 ? socket->file.Write(fd, rest, left)
                                 : ::send(fd, rest, left, kSendFlags);
      });
      if (n < 0) return Failed("write", result.err);
      if (n == 0 && left > 0)
        result.err = absl::DataLossError("unexpected EOF");
      result.n += n;
    } while (result.n < size && result.err.ok());
    return Outcome::kDone;
  }));
  if (!result.err.ok()) result.err = socket->Annotate("write", result.err);
  return result;
}

absl::Status Conn::Close() const {
  const auto socket = handle_.Hold();
  return socket->Annotate("close", socket->Close());
}

absl::Status Conn::CloseRead() const {
  return Shutdown(*handle_.Hold(), SHUT_RD);
}

absl::Status Conn::CloseWrite() const {
  gort::internal::RaceRelease(&kAllIo);
  return Shutdown(*handle_.Hold(), SHUT_WR);
}

Addr Conn::LocalAddr() const { return Addr(handle_.Hold()->local); }

Addr Conn::RemoteAddr() const { return Addr(handle_.Hold()->remote); }

absl::Status Conn::SetDeadline(time::Time deadline) const {
  return SetDeadlines(*handle_.Hold(), deadline,
                      {Direction::kRead, Direction::kWrite});
}

absl::Status Conn::SetReadDeadline(time::Time deadline) const {
  return SetDeadlines(*handle_.Hold(), deadline, {Direction::kRead});
}

absl::Status Conn::SetWriteDeadline(time::Time deadline) const {
  return SetDeadlines(*handle_.Hold(), deadline, {Direction::kWrite});
}

absl::Status Conn::SetNoDelay(bool no_delay) const {
  return SetOption(*handle_.Hold(), IPPROTO_TCP, TCP_NODELAY, int{no_delay});
}

absl::Status Conn::SetKeepAlive(bool keep_alive) const {
  return SetOption(*handle_.Hold(), SOL_SOCKET, SO_KEEPALIVE, int{keep_alive});
}

absl::Status Conn::SetKeepAlivePeriod(time::Duration period) const {
  const auto socket = handle_.Hold();
  if (period.count() < 0) return absl::OkStatus();
  period = std::min<time::Duration>(period, std::chrono::seconds(INT_MAX));
  const int seconds =
      std::chrono::ceil<std::chrono::duration<int>>(period).count();
  return SetOption(*socket, IPPROTO_TCP, TCP_KEEPIDLE,
                   seconds == 0 ? internal::kKeepAliveSeconds : seconds);
}

absl::Status Conn::SetLinger(int seconds) const {
  const linger value = {.l_onoff = seconds >= 0,
                        .l_linger = std::max(seconds, 0)};
  return SetOption(*handle_.Hold(), SOL_SOCKET, SO_LINGER, value);
}

absl::Status Conn::SetReadBuffer(int bytes) const {
  return SetOption(*handle_.Hold(), SOL_SOCKET, SO_RCVBUF, bytes);
}

absl::Status Conn::SetWriteBuffer(int bytes) const {
  return SetOption(*handle_.Hold(), SOL_SOCKET, SO_SNDBUF, bytes);
}

ReadFromResult PacketConn::ReadFrom(void* buffer, size_t size) const {
  const auto socket = handle_.Hold();
  ReadFromResult result;
  result.err.Update(socket->descriptor.Perform(Direction::kRead, [&](int fd) {
    SocketAddress sender;
    const ssize_t n = Uninterrupted([&] {
      return ::recvfrom(fd, buffer, size, MSG_DONTWAIT, sender.get(),
                        &sender.size);
    });
    if (n < 0) return Failed("recvfrom", result.err);
    gort::internal::RaceAcquire(&kAllIo);
    result.n = n;
    result.addr = Addr(sender.ToEndpoint(socket->network.protocol));
    return Outcome::kDone;
  }));
  result.err = socket->Annotate("read", result.err);
  return result;
}

IoResult PacketConn::WriteTo(const void* data, size_t size,
                             const Addr& addr) const {
  const auto socket = handle_.Hold();
  const internal::Endpoint peer = addr.endpoint_;
  absl::StatusOr<SocketAddress> to = SocketAddress::From(peer, socket->family);
  if (!addr || peer.protocol != socket->network.protocol) {
    to = SystemError(EINVAL);
  }
  if (!to.ok()) return {0, socket->Annotate("write", peer, to.status())};

  gort::internal::RaceRelease(&kAllIo);
  IoResult result;
  result.err.Update(socket->descriptor.Perform(Direction::kWrite, [&](int fd) {
    const ssize_t n = Uninterrupted([&] {
      return ::sendto(fd, data, size, kSendFlags, to->get(), to->size);
    });
    if (n < 0) return Failed("sendto", result.err);
    result.n = n;
    return Outcome::kDone;
  }));
  result.err = socket->Annotate("write", peer, result.err);
  return result;
}

}  // namespace gort::net
