#include "gort/net/internal/open_file.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "gort/errors/errors.h"

namespace gort::net::internal {
namespace {

// RWF_NOSIGNAL, which is newer than the headers that gort builds with.
constexpr int kNoSignal = 0x100;

// A terminal has no documented limit. It allocates room in larger pieces than
// this, and poll reports no room unless a whole piece is free. Output that the
// terminal expands can still overflow, so it is better to Reopen one.
constexpr size_t kTerminalWriteLimit = 256;

mode_t TypeOf(int fd) {
  struct stat status;
  return ::fstat(fd, &status) == 0 ? status.st_mode & S_IFMT : 0;
}

// Whether `fd` is a terminal that was opened by its own name. Others cannot be
// opened again: opening a pseudo-terminal's master makes a new one, and
// /dev/tty may by now stand for another device.
bool IsTerminalDevice(int fd) {
  struct stat status;
  unsigned device = 0;
  return ::fstat(fd, &status) == 0 && ::ioctl(fd, TIOCGDEV, &device) == 0 &&
         device == status.st_rdev;
}

// Whether a call with RWF_ flags that has just failed must be made again with
// fewer. That is so if the kernel or the file does not support one. It is also
// so if a regular file has taken a standard stream's place and gives EAGAIN,
// since no event would follow.
bool RefusedFlags(int fd) {
  return errno == EOPNOTSUPP ||
         (errno == EAGAIN && fd <= STDERR_FILENO && TypeOf(fd) == S_IFREG);
}

}  // namespace

Attempt Failed(std::string_view call, absl::Status& error) {
  if (errno == EAGAIN) return Attempt::kBlocked;
  error = errors::FromErrno(errno, call);
  return Attempt::kDone;
}

bool WouldBlock(int fd, short event) {
  pollfd probe = {.fd = fd, .events = event, .revents = 0};
  const int ready = ::poll(&probe, 1, 0);
  if (ready != 0) return ready < 0;
  // A call in a direction that `fd` is not open for fails at once, though poll
  // never says so.
  const int other_way = event == POLLIN ? O_WRONLY : O_RDONLY;
  if ((::fcntl(fd, F_GETFL) & O_ACCMODE) == other_way) return false;
  errno = EAGAIN;
  return true;
}

OwnedFd Reopen(int fd) {
  const int flags = ::fcntl(fd, F_GETFL) | O_NONBLOCK;
  if ((TypeOf(fd) != S_IFIFO && !IsTerminalDevice(fd)) ||
      (flags & O_PATH) != 0) {
    return OwnedFd(-1);
  }
  const std::string path = "/proc/thread-self/fd/" + std::to_string(fd);
  const OwnedFd opened(::open(
      path.c_str(), (flags & O_ACCMODE) | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  // A pipe's packet mode is a flag that open does not take.
  if (!opened.valid() || ::fcntl(opened.get(), F_SETFL, flags) != 0) {
    return OwnedFd(-1);
  }
  return Duplicate(opened.get());
}

// The signal goes to the calling thread, so it is blocked there and taken back.
// A call that moves only some of its bytes may raise it, and still succeed.
ssize_t WithoutSigpipe(size_t size, absl::FunctionRef<ssize_t()> call) {
  sigset_t sigpipe;
  sigset_t before;
  ::sigemptyset(&sigpipe);
  ::sigaddset(&sigpipe, SIGPIPE);
  ::pthread_sigmask(SIG_BLOCK, &sigpipe, &before);
  const ssize_t n = call();
  const int error = errno;
  if (n < 0 ? error == EPIPE : static_cast<size_t>(n) < size) {
    const timespec no_wait = {};
    Uninterrupted([&] { return ::sigtimedwait(&sigpipe, nullptr, &no_wait); });
  }
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  errno = error;
  return n;
}

void NoWaitIo::MayBlock(int fd) {
  write_limit_ = TypeOf(fd) == S_IFIFO ? PIPE_BUF
                 : ::isatty(fd) != 0   ? kTerminalWriteLimit
                                       : SIZE_MAX;
  may_block_ = true;
}

ssize_t NoWaitIo::Read(int fd, std::span<char> buffer) {
  if (may_block_) {
    if (read_takes_no_wait_) {
      const iovec piece = {buffer.data(), buffer.size()};
      const ssize_t n = ::preadv2(fd, &piece, 1, -1, RWF_NOWAIT);
      if (n >= 0 || !RefusedFlags(fd)) return n;
      read_takes_no_wait_ = false;
    }
    if (WouldBlock(fd, POLLIN)) return -1;
  }
  return ::read(fd, buffer.data(), buffer.size());
}

ssize_t NoWaitIo::Write(int fd, std::string_view data) {
  const auto write = [&](int flags) {
    const auto call = [&] {
      const iovec piece = {const_cast<char*>(data.data()), data.size()};
      return flags == 0 ? ::write(fd, data.data(), data.size())
                        : ::pwritev2(fd, &piece, 1, -1, flags);
    };
    if (allows_sigpipe_ || (flags & kNoSignal) != 0) return call();
    return WithoutSigpipe(data.size(), call);
  };
  // pwritev2 would succeed without asking the file, or sending a datagram.
  if (data.empty()) return write(0);
  const bool may_block = may_block_;
  const int wanted =
      (may_block ? RWF_NOWAIT : 0) | (allows_sigpipe_ ? 0 : kNoSignal);
  while (const int flags = wanted & ~refused_write_flags_) {
    const ssize_t n = write(flags);
    if (n >= 0 || !RefusedFlags(fd)) return n;
    // The kernel does not say which it refused, so the newer one goes first.
    refused_write_flags_ |= (flags & kNoSignal) != 0 ? kNoSignal : RWF_NOWAIT;
  }
  if (may_block && write_limit_ == SIZE_MAX) {
    // It may be a socket, on which poll promises no particular amount of room.
    const ssize_t n =
        ::send(fd, data.data(), data.size(),
               MSG_DONTWAIT | (allows_sigpipe_ ? 0 : MSG_NOSIGNAL));
    if (n >= 0 || errno != ENOTSOCK) return n;
  }
  if (may_block) {
    if (WouldBlock(fd, POLLOUT)) return -1;
    data = data.substr(0, write_limit_);
  }
  return write(0);
}

// A reader and a writer may overlap, so the first call sets the flag and the
// last one restores it.
bool NoWaitIo::WhileNonBlocking(int fd, absl::FunctionRef<bool()> call) {
  if (!may_block_) return call();
  const auto set_flag = [fd](int on) { ::ioctl(fd, FIONBIO, &on); };
  if (const std::lock_guard hold(mutex_); non_blocking_calls_++ == 0) {
    was_blocking_ = (::fcntl(fd, F_GETFL) & O_NONBLOCK) == 0;
    if (was_blocking_) set_flag(1);
  }
  const absl::Cleanup restore = [&] {
    const std::lock_guard hold(mutex_);
    if (--non_blocking_calls_ == 0 && was_blocking_) set_flag(0);
  };
  return call();
}

absl::Status OpenFile::Invoke(std::string_view operation, std::string_view call,
                              absl::FunctionRef<int64_t(int fd)> invoke) {
  absl::Status error;
  error.Update(descriptor.Control([&](int fd) {
    if (Uninterrupted([&] { return invoke(fd); }) < 0) {
      error = errors::FromErrno(errno, call);
    }
  }));
  return Annotate(operation, error);
}

absl::Status OpenFile::RawPerform(Direction direction,
                                  absl::FunctionRef<bool(int fd)> attempt) {
  exposed = true;
  const auto call = [&](int fd) {
    return no_wait.WhileNonBlocking(fd, [&] { return attempt(fd); })
               ? Attempt::kDone
               : Attempt::kBlocked;
  };
  // The first attempt is never put off, since the caller may be content with
  // EAGAIN.
  return Annotate(direction == Direction::kRead ? "raw-read" : "raw-write",
                  descriptor.Perform(direction, call, /*eager=*/true));
}

}  // namespace gort::net::internal
