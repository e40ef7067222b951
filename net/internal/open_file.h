// What a socket and an os::File have in common: a Descriptor, the loops that
// read and write it, and the calls behind RawConn.

#ifndef GORT_NET_INTERNAL_OPEN_FILE_H_
#define GORT_NET_INTERNAL_OPEN_FILE_H_

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "gort/internal/base/race.h"
#include "gort/io/io.h"
#include "gort/net/internal/descriptor.h"

namespace gort::net::internal {

// As under Go's race detector, every write happens before every later read,
// whatever the descriptors. TSan is told so under this name.
inline constexpr char kAllIo = 0;

// Judges a system call that has just failed: it was blocked, or it is done with
// `error`, which names the `call` unless that is empty.
Attempt Failed(std::string_view call, absl::Status& error);

// Asks poll about POLLIN or POLLOUT. Returns true, and sets errno, if a call on
// `fd` must not be made now.
bool WouldBlock(int fd, short event);

// Opens the same end of the same pipe or terminal again, non-blocking and with
// flags of its own. Not valid if `fd` is neither, or procfs is absent or
// refuses.
OwnedFd Reopen(int fd);

// Makes a system call that writes `size` bytes and has no flag like
// MSG_NOSIGNAL, and discards the SIGPIPE that it may raise.
ssize_t WithoutSigpipe(size_t size, absl::FunctionRef<ssize_t()> call);

// Reads and writes that do not wait, on any descriptor that can be polled.
//
// O_NONBLOCK belongs to the open file, which a duplicate shares with the
// original and often with other processes. If gort set it on a descriptor from
// elsewhere, their writes would fail with EAGAIN and lose data. So a blocking
// descriptor stays blocking. Each call on it passes RWF_NOWAIT where the kernel
// supports that for the file, and otherwise asks poll first.
class NoWaitIo {
 public:
  // Says that `fd` is blocking, or that someone else may make it so.
  void MayBlock(int fd);

  bool may_block() const { return may_block_; }

  // Lets a write to a broken pipe raise SIGPIPE. Comes before any other call.
  void AllowSigpipe() { allows_sigpipe_ = true; }

  // Like read and write on a non-blocking descriptor.
  ssize_t Read(int fd, std::span<char> buffer);
  ssize_t Write(int fd, std::string_view data);

  // Returns `call()`, during which `fd` has O_NONBLOCK. This is for RawConn,
  // whose users make their own system calls and must see EAGAIN.
  bool WhileNonBlocking(int fd, absl::FunctionRef<bool()> call);

 private:
  bool allows_sigpipe_ = false;
  std::atomic<bool> may_block_ = false;
  // How much is sure to fit once poll says that something does.
  std::atomic<size_t> write_limit_ = SIZE_MAX;
  // What the kernel has said about RWF_ flags, so that it is asked only once.
  std::atomic<bool> read_takes_no_wait_ = true;
  std::atomic<int> refused_write_flags_ = 0;

  std::mutex mutex_;  // Guards these two.
  int non_blocking_calls_ = 0;
  bool was_blocking_ = false;
};

class OpenFile {
 public:
  explicit OpenFile(OwnedFd fd) : descriptor(std::move(fd)) {}
  virtual ~OpenFile() = default;

  // Puts the operation and the file's name before `cause`, as Go's OpError and
  // PathError do. OK stays OK.
  virtual absl::Status Annotate(std::string_view operation,
                                const absl::Status& cause) const = 0;
  // The same for an operation that has nothing to do with a peer.
  virtual absl::Status AnnotateLocal(std::string_view operation,
                                     const absl::Status& cause) const = 0;

  // Annotate for the result of a read or a write.
  io::Result Annotated(std::string_view operation, io::Result result) const {
    if (!result.err.ok()) result.err = Annotate(operation, result.err);
    return result;
  }

  // Calls `read(fd)`, a system call named `call`, until it is not blocked, and
  // returns its count. A count between zero and `full` shows that it has taken
  // everything, unless the file is `exposed`. The error is not annotated yet.
  template <typename Read>
  io::Result ReadOnce(std::string_view call, Read read, size_t full = 0) {
    io::Result result;
    const auto attempt = [&](int fd) {
      const ssize_t n = Uninterrupted([&] { return read(fd); });
      if (n < 0) return Failed(call, result.err);
      gort::internal::RaceAcquire(&kAllIo);
      result.n = n;
      return n > 0 && result.n < full ? Attempt::kDrained : Attempt::kDone;
    };
    // Relaxed: whoever sets an option must order that with the read anyway.
    const bool eager = exposed.load(std::memory_order_relaxed);
    result.err.Update(descriptor.Perform(Direction::kRead, attempt, eager));
    return result;
  }

  // Calls `write(fd, done)`, which writes on from byte `done`, until `size`
  // bytes are written. Other writers wait. The error is not annotated yet.
  template <typename Write>
  io::Result WriteAll(std::string_view call, size_t size, Write write) {
    io::Result result;
    result.err.Update(descriptor.Perform(Direction::kWrite, [&](int fd) {
      return WriteRest(fd, call, size, write, result);
    }));
    return result;
  }

  // The same for a caller that holds `fd` open. It goes on from `result.n`.
  template <typename Write>
  static Attempt WriteRest(int fd, std::string_view call, size_t size,
                           Write& write, io::Result& result) {
    gort::internal::RaceRelease(&kAllIo);
    do {
      const ssize_t n = Uninterrupted([&] { return write(fd, result.n); });
      if (n < 0) return Failed(call, result.err);
      if (n == 0 && size > 0) result.err = io::ErrUnexpectedEof;
      result.n += n;
    } while (result.n < size && result.err.ok());
    return Attempt::kDone;
  }

  // Makes a system call named `call`, which returns a negative number and sets
  // errno if it fails, with the descriptor held open.
  absl::Status Invoke(std::string_view operation, std::string_view call,
                      absl::FunctionRef<int64_t(int fd)> invoke);

  // RawConn's Read and Write.
  absl::Status RawPerform(Direction direction,
                          absl::FunctionRef<bool(int fd)> attempt);

  Descriptor descriptor;
  NoWaitIo no_wait;
  // Whether other code has had the descriptor, and may have set any option.
  std::atomic<bool> exposed = false;
};

}  // namespace gort::net::internal

#endif  // GORT_NET_INTERNAL_OPEN_FILE_H_
