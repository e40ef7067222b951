// A descriptor on its way to the poller, closed if it does not get there.

#ifndef GORT_NET_INTERNAL_OWNED_FD_H_
#define GORT_NET_INTERNAL_OWNED_FD_H_

#include <fcntl.h>
#include <unistd.h>

#include <utility>

namespace gort::net::internal {

class OwnedFd {
 public:
  // Takes a system call's result, which may be -1.
  explicit OwnedFd(int fd) : fd_(fd) {}
  OwnedFd(OwnedFd&& other) noexcept : fd_(other.Release()) {}
  OwnedFd& operator=(OwnedFd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~OwnedFd() {
    if (valid()) ::close(fd_);
  }

  bool valid() const { return fd_ >= 0; }
  int get() const { return fd_; }
  int Release() { return std::exchange(fd_, -1); }

 private:
  int fd_;
};

// Numbered above the standard streams, in case one of those is closed.
inline OwnedFd Duplicate(int fd) {
  return OwnedFd(::fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
}

}  // namespace gort::net::internal

#endif  // GORT_NET_INTERNAL_OWNED_FD_H_
