#include "gort/net/internal/file_io.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <string>

namespace gort::net::internal {
namespace {

// A terminal has no documented limit. It takes its room in larger pieces than
// this, and reports none unless it can take one. That holds only for one piece
// of raw output, so a terminal is reopened where possible.
constexpr size_t kTerminalWriteLimit = 256;

bool IsPipe(int fd) {
  struct stat status;
  return ::fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode);
}

// Opening a pseudo-terminal's master makes a new one, and /dev/tty and its kin
// may by now stand for another device.
bool IsTerminalDevice(int fd) {
  struct stat status;
  unsigned device = 0;
  return ::fstat(fd, &status) == 0 && ::ioctl(fd, TIOCGDEV, &device) == 0 &&
         device == status.st_rdev;
}

bool IsBlocking(int fd) { return (::fcntl(fd, F_GETFL) & O_NONBLOCK) == 0; }

void SetNonBlocking(int fd, int on) { ::ioctl(fd, FIONBIO, &on); }

// If so, sets errno. A call in a direction that `fd` is not open for fails at
// once, though poll never says so.
bool WouldBlock(int fd, short event) {
  pollfd probe = {.fd = fd, .events = event, .revents = 0};
  const int ready = ::poll(&probe, 1, 0);
  if (ready != 0) return ready < 0;
  const int other_way = event == POLLIN ? O_WRONLY : O_RDONLY;
  if ((::fcntl(fd, F_GETFL) & O_ACCMODE) == other_way) return false;
  errno = EAGAIN;
  return true;
}

// A pipe has no MSG_NOSIGNAL. The signal goes to the writing thread, so block
// it there and take it back.
ssize_t WriteWithoutSigpipe(int fd, const char* data, size_t size) {
  sigset_t sigpipe;
  sigset_t before;
  ::sigemptyset(&sigpipe);
  ::sigaddset(&sigpipe, SIGPIPE);
  ::pthread_sigmask(SIG_BLOCK, &sigpipe, &before);
  const ssize_t n = ::write(fd, data, size);
  const int error = errno;
  if (n < 0 && error == EPIPE) {
    const timespec no_wait = {};
    while (::sigtimedwait(&sigpipe, nullptr, &no_wait) < 0 && errno == EINTR) {
    }
  }
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  errno = error;
  return n;
}

}  // namespace

OwnedFd Reopen(int fd) {
  const int flags = ::fcntl(fd, F_GETFL) | O_NONBLOCK;
  if ((!IsPipe(fd) && !IsTerminalDevice(fd)) || (flags & O_PATH) != 0) {
    return OwnedFd(-1);
  }
  const std::string path = "/proc/thread-self/fd/" + std::to_string(fd);
  const OwnedFd opened(::open(
      path.c_str(), (flags & O_ACCMODE) | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  // Packet mode is a flag that open does not take.
  if (!opened.valid() || ::fcntl(opened.get(), F_SETFL, flags) != 0) {
    return OwnedFd(-1);
  }
  return Duplicate(opened.get());
}

FileIo::NonBlocking::NonBlocking(FileIo& file, int fd) : file_(file), fd_(fd) {
  if (!file_.shares_flags_) return;
  const std::lock_guard hold(file_.mutex_);
  if (file_.non_blocking_scopes_++ > 0) return;
  file_.was_blocking_ = IsBlocking(fd_);
  if (file_.was_blocking_) SetNonBlocking(fd_, 1);
}

FileIo::NonBlocking::~NonBlocking() {
  if (!file_.shares_flags_) return;
  const std::lock_guard hold(file_.mutex_);
  if (--file_.non_blocking_scopes_ == 0 && file_.was_blocking_) {
    SetNonBlocking(fd_, 0);
  }
}

void FileIo::ShareFlagsWith(int fd) {
  shares_flags_ = true;
  if (IsPipe(fd)) write_limit_ = PIPE_BUF;
  if (::isatty(fd) != 0) write_limit_ = kTerminalWriteLimit;
}

ssize_t FileIo::Read(int fd, void* buffer, size_t size) const {
  if (shares_flags_ && WouldBlock(fd, POLLIN)) return -1;
  return ::read(fd, buffer, size);
}

ssize_t FileIo::Write(int fd, const char* data, size_t size) const {
  if (shares_flags_ && WouldBlock(fd, POLLOUT)) return -1;
  return WriteWithoutSigpipe(fd, data, std::min(size, write_limit_));
}

}  // namespace gort::net::internal
