// Reads and writes that do not wait, on a descriptor that was adopted.
//
// O_NONBLOCK belongs to the open file, which a duplicate shares with the
// original and often with other processes. Their writes would fail with EAGAIN
// and lose data, so the flag is left alone. A socket has MSG_DONTWAIT instead,
// and a pipe can be opened again. Anything else is polled before each call.

#ifndef GORT_NET_INTERNAL_FILE_IO_H_
#define GORT_NET_INTERNAL_FILE_IO_H_

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <mutex>

#include "gort/net/internal/owned_fd.h"

namespace gort::net::internal {

// The same end of the same pipe or terminal, non-blocking and with flags of its
// own. Not valid if `fd` is neither, or procfs is absent or refuses.
OwnedFd Reopen(int fd);

class FileIo {
 public:
  // While one lives the descriptor is non-blocking, for users' own calls.
  class [[nodiscard]] NonBlocking {
   public:
    NonBlocking(FileIo& file, int fd);
    NonBlocking(const NonBlocking&) = delete;
    NonBlocking& operator=(const NonBlocking&) = delete;
    ~NonBlocking();

   private:
    FileIo& file_;
    const int fd_;
  };

  // Says that the descriptor is a duplicate of `fd`, and so may be blocking.
  // Comes before any other call.
  void ShareFlagsWith(int fd);

  // Like read and write on a non-blocking descriptor, without SIGPIPE.
  ssize_t Read(int fd, void* buffer, size_t size) const;
  ssize_t Write(int fd, const char* data, size_t size) const;

 private:
  bool shares_flags_ = false;
  // How much is sure to fit once poll says that something does.
  size_t write_limit_ = SIZE_MAX;

  std::mutex mutex_;  // Guards these two.
  int non_blocking_scopes_ = 0;
  bool was_blocking_ = false;
};

}  // namespace gort::net::internal

#endif  // GORT_NET_INTERNAL_FILE_IO_H_
