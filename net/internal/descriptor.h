// A descriptor that many goroutines share, that they park on, and that any of
// them may close.
//
// Two classes divide the work. A PollDescriptor is where a reader and a writer
// wait for epoll's events or a deadline. A Descriptor owns the number,
// and makes sure that no system call uses it after it has been closed, when it
// may already belong to another file.

#ifndef GORT_NET_INTERNAL_DESCRIPTOR_H_
#define GORT_NET_INTERNAL_DESCRIPTOR_H_

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/poller.h"
#include "gort/sync/mutex.h"
#include "gort/time/time.h"

namespace gort::net::internal {

using gort::internal::Nanos;

// A descriptor with one owner, which closes it unless it is released.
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

// The duplicate is numbered above the standard streams, so that it is not taken
// for one of them if the program has closed that.
inline OwnedFd Duplicate(int fd) {
  return OwnedFd(::fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
}

// Makes a system call, again if a signal interrupts it.
template <typename Call>
auto Uninterrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

// A base that gives `T` a free list. The poller may deliver an event after its
// descriptor was removed, so the object that receives it must never be freed.
template <typename T>
class Recycled {
 protected:
  // A new object, or one as its last user left it.
  static T& Take() {
    {
      const gort::internal::SpinLockHolder hold(free_lock_);
      if (free_ != nullptr) return *std::exchange(free_, free_->next_free_);
    }
    return *new T;
  }

  void Recycle() {
    const gort::internal::SpinLockHolder hold(free_lock_);
    next_free_ = std::exchange(free_, static_cast<T*>(this));
  }

 private:
  // Guards `free_`, and each `next_free_`.
  static constinit inline gort::internal::SpinLock free_lock_;
  static constinit inline T* free_ = nullptr;

  T* next_free_ = nullptr;
};

enum class Direction : uint8_t { kRead, kWrite };

// What a system call says about the next one in its direction.
enum class Attempt : uint8_t {
  kDone,     // Nothing: the next may succeed at once.
  kDrained,  // It was a short read of TCP: the next would block until an event.
  kBlocked,  // It failed with EAGAIN.
};

// Events are edge-triggered: epoll reports a change once. So each direction has
// a flag, `ready`, which says that an event has come since its last system call
// began. `Await` clears the flag just before each call, and parks only while it
// is clear. An event that races a call thus costs one more call, and is never
// lost. A late event for the object's previous descriptor costs the same.
class PollDescriptor final : public gort::internal::Pollable,
                             public Recycled<PollDescriptor> {
 public:
  // One with no deadlines, which watches nothing yet.
  static PollDescriptor& New();
  // Gives the object up for reuse. Nobody may be waiting.
  using Recycled::Recycle;

  // Has the poller deliver the events of `fd`. Returns 0 or an errno.
  int Watch(int fd);

  // Returns true once a system call is worth making, given how the last one
  // went, or false at the deadline. Each direction has one caller at a time.
  bool Await(Direction direction, Attempt last);

  // On the real clock. Applies to a wait in progress too. kNever means none.
  void SetDeadline(Direction direction, Nanos deadline);

  void OnEvents(uint32_t events) noexcept override;

 private:
  struct Side {
    gort::internal::Waiter* waiter = nullptr;
    Nanos deadline = gort::internal::kNever;
    bool ready = false;
  };

  friend class Recycled<PollDescriptor>;

  PollDescriptor() = default;
  ~PollDescriptor() = default;

  Side& SideOf(Direction direction) {
    return direction == Direction::kRead ? read_ : write_;
  }
  bool ParkAndUnlock(Side& side);

  gort::internal::SpinLock lock_;  // Guards all the rest.
  Side read_;
  Side write_;
  // Whether a hang-up, an error or urgent data has been seen. A read stops
  // short of each of those, and no later event announces what lies behind it,
  // so kDrained can no longer be trusted.
  bool irregular_ = false;
};

// Each system call on the number counts as a use, and Close waits for the count
// to drain before it closes the number. A goroutine that is parked for an event
// is not a user, so Close seldom has to wait.
class Descriptor {
 public:
  explicit Descriptor(OwnedFd fd) : fd_(fd.Release()) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  // Hands the descriptor to the poller. Without this call, the first attempt
  // that is blocked does so. Fails with EPERM if it cannot be polled.
  absl::Status Watch();

  // Calls `attempt` until it is no longer blocked, and parks in between.
  // Callers in one direction take turns, each for the whole of its operation.
  // Fails for a Close, a deadline, or a refusal by the poller. If the previous
  // operation drained the socket, the first attempt waits for an event, unless
  // it is `eager`.
  absl::Status Perform(Direction direction,
                       absl::FunctionRef<Attempt(int fd)> attempt,
                       bool eager = false);

  // Calls `use` with the descriptor held open. Fails only for a Close.
  absl::Status Control(absl::FunctionRef<void(int fd)> use);

  // The peer lives in real time, so a deadline that is set inside a bubble
  // comes after as much real time as the bubble's clock shows until it.
  absl::Status SetDeadline(Direction direction, time::Time deadline);

  // Only the first call succeeds, and it returns once the number is closed. The
  // caller stays on its thread.
  absl::Status Close();

 private:
  struct Lane {
    sync::Mutex turn;
    Attempt last = Attempt::kDone;  // Guarded by `turn`. Never kBlocked.
  };

  static constexpr uint32_t kClosing = uint32_t{1} << 31;

  class WatchedCopy;

  // Calls `use` as a user. Returns false instead if Close has begun.
  template <typename Use>
  bool WhileOpen(Use use);
  void Leave();
  absl::Status WatchWhileInUse(std::optional<WatchedCopy>& copy);
  absl::Status Dispose();

  const int fd_;
  // kClosing, plus the number of users. The count starts at one, which Close
  // gives up when it is ready to be woken: so it reaches zero exactly once.
  std::atomic<uint32_t> state_ = 1;
  gort::internal::Waiter* closer_ = nullptr;  // Published by `state_`.
  PollDescriptor& poll_ = PollDescriptor::New();
  std::atomic<bool> watched_ = false;
  Lane read_;
  Lane write_;
};

}  // namespace gort::net::internal

#endif  // GORT_NET_INTERNAL_DESCRIPTOR_H_
