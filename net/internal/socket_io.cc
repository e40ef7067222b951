// The calls that a Socket's handles make.

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "gort/internal/base/race.h"
#include "gort/io/io.h"
#include "gort/net/internal/failure.h"
#include "gort/net/internal/socket.h"
#include "gort/net/internal/socket_address.h"

namespace gort::net::internal {
namespace {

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
  return socket.network.protocol == Protocol::kTcp &&
         !socket.exposed.load(std::memory_order_relaxed);
}

}  // namespace

IoResult Socket::Read(std::span<char> buffer) {
  if (buffer.empty()) {
    return {0, Annotate("read", descriptor.Control([](int) {}))};
  }
  const size_t size = std::min(buffer.size(), kMaxRead);
  IoResult result;
  result.err.Update(descriptor.Perform(Direction::kRead, [&](int fd) {
    const ssize_t n = Uninterrupted([&] {
      // On a socket, recv spares the checks that are made for files.
      return type == 0 ? file.Read(fd, buffer.data(), size)
                       : ::recv(fd, buffer.data(), size, MSG_DONTWAIT);
    });
    if (n < 0) return Failed("read", result.err);
    result.n = n;
    return n > 0 && result.n < size && ShortReadDrains(*this)
               ? Outcome::kDrained
               : Outcome::kDone;
  }));
  if (!result.err.ok()) return {0, Annotate("read", result.err)};
  gort::internal::RaceAcquire(&kAllIo);
  if (result.n == 0 && type != SOCK_DGRAM && type != SOCK_RAW) {
    result.err = io::Eof;
  }
  return result;
}

IoResult Socket::Write(std::string_view data) {
  gort::internal::RaceRelease(&kAllIo);
  IoResult result;
  result.err.Update(descriptor.Perform(Direction::kWrite, [&](int fd) {
    do {
      const char* const rest = data.data() + result.n;
      const size_t left = data.size() - result.n;
      const ssize_t n = Uninterrupted([&] {
        return type == 0 ? file.Write(fd, rest, left)
                         : ::send(fd, rest, left, kSendFlags);
      });
      if (n < 0) return Failed("write", result.err);
      if (n == 0 && left > 0) result.err = io::ErrUnexpectedEof;
      result.n += n;
    } while (result.n < data.size() && result.err.ok());
    return Outcome::kDone;
  }));
  if (!result.err.ok()) result.err = Annotate("write", result.err);
  return result;
}

ReadFromResult Socket::ReadFrom(std::span<char> buffer) {
  ReadFromResult result;
  result.err.Update(descriptor.Perform(Direction::kRead, [&](int fd) {
    SocketAddress sender;
    const ssize_t n = Uninterrupted([&] {
      return ::recvfrom(fd, buffer.data(), buffer.size(), MSG_DONTWAIT,
                        sender.get(), &sender.size);
    });
    if (n < 0) return Failed("recvfrom", result.err);
    gort::internal::RaceAcquire(&kAllIo);
    result.n = n;
    result.addr = Addr(sender.ToEndpoint(network.protocol));
    return Outcome::kDone;
  }));
  result.err = Annotate("read", result.err);
  return result;
}

IoResult Socket::WriteTo(std::string_view data, const Endpoint& peer) {
  absl::StatusOr<SocketAddress> to = SocketAddress::From(peer, family);
  if (peer.protocol == Protocol::kNone || peer.protocol != network.protocol) {
    to = SystemError(EINVAL);
  }
  if (!to.ok()) return {0, Annotate("write", peer, to.status())};

  gort::internal::RaceRelease(&kAllIo);
  IoResult result;
  result.err.Update(descriptor.Perform(Direction::kWrite, [&](int fd) {
    const ssize_t n = Uninterrupted([&] {
      return ::sendto(fd, data.data(), data.size(), kSendFlags, to->get(),
                      to->size);
    });
    if (n < 0) return Failed("sendto", result.err);
    result.n = n;
    return Outcome::kDone;
  }));
  result.err = Annotate("write", peer, result.err);
  return result;
}

absl::Status Socket::CloseRead() {
  return Invoke("close", "shutdown",
                [](int fd) { return ::shutdown(fd, SHUT_RD); });
}

absl::Status Socket::CloseWrite() {
  gort::internal::RaceRelease(&kAllIo);
  return Invoke("close", "shutdown",
                [](int fd) { return ::shutdown(fd, SHUT_WR); });
}

absl::Status Socket::SetReadDeadline(time::Time deadline) {
  return Annotate("set", {},
                  descriptor.SetDeadline(Direction::kRead, deadline));
}

absl::Status Socket::SetWriteDeadline(time::Time deadline) {
  return Annotate("set", {},
                  descriptor.SetDeadline(Direction::kWrite, deadline));
}

absl::Status Socket::Invoke(std::string_view operation, std::string_view name,
                            absl::FunctionRef<int(int fd)> call) {
  absl::Status error;
  error.Update(descriptor.Control([&](int fd) {
    if (call(fd) != 0) error = SystemError(name, errno);
  }));
  return Annotate(operation, error);
}

absl::Status Socket::RawControl(absl::FunctionRef<void(int fd)> use) {
  exposed = true;
  return Annotate("raw-control", {}, descriptor.Control(use));
}

absl::Status Socket::RawPerform(Direction direction,
                                absl::FunctionRef<bool(int fd)> attempt) {
  exposed = true;
  const auto call = [&](int fd) {
    const FileIo::NonBlocking non_blocking(file, fd);
    return attempt(fd) ? Outcome::kDone : Outcome::kBlocked;
  };
  // The caller may be content with EAGAIN.
  return Annotate(direction == Direction::kRead ? "raw-read" : "raw-write",
                  descriptor.Perform(direction, call, /*eager=*/true));
}

}  // namespace gort::net::internal
