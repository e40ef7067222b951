// Where a reader and a writer wait for one descriptor.
//
// Events are edge-triggered, so each side has a flag, `ready`: an event has
// come since the side's last system call began. `Await` clears it just before
// each call, and parks only while it is clear. An event that races a call thus
// costs one more call, and is never lost. So does one that was meant for the
// descriptor that last used this object.

#ifndef GORT_NET_INTERNAL_POLL_DESCRIPTOR_H_
#define GORT_NET_INTERNAL_POLL_DESCRIPTOR_H_

#include <cstdint>
#include <optional>

#include "gort/internal/base/clock.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/poller.h"
#include "gort/net/internal/recycled.h"

namespace gort::net::internal {

using gort::internal::Nanos;

enum class Direction : uint8_t { kRead, kWrite };

// What a system call says about the next one in its direction.
enum class Outcome : uint8_t {
  kDone,     // Nothing: the next may succeed at once.
  kDrained,  // A short read of TCP: the next would block, bar an event.
  kBlocked,  // EAGAIN.
};

enum class Verdict : uint8_t { kProceed, kClosed, kTimedOut };

class PollDescriptor final : public gort::internal::Pollable,
                             public Recycled<PollDescriptor> {
 public:
  // Starts to watch `fd`. Returns null, and sets errno, if epoll refuses.
  static PollDescriptor* Open(int fd);

  // Stops watching, and gives the object up for reuse. Nobody may be waiting.
  void Release(int fd);

  // Returns once a system call is worth making, given the outcome of the last
  // one, or must not be made. One caller a direction at a time.
  Verdict Await(Direction direction, Outcome last);

  // On the real clock. Applies to a wait in progress too. kNever means none.
  void SetDeadline(Direction direction, Nanos deadline);

  // Ends all waits, present and future, with kClosed.
  void Evict();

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
  void Reset();
  std::optional<Verdict> Judge(Side& side, Outcome last);
  bool ParkAndUnlock(Side& side);

  gort::internal::SpinLock lock_;  // Guards all the rest.
  Side read_;
  Side write_;
  bool evicted_ = false;
  // A hang-up, an error or urgent data has been seen. A read stops short of
  // each, and no later event announces the rest, so kDrained is not trusted.
  bool irregular_ = false;
};

}  // namespace gort::net::internal

#endif  // GORT_NET_INTERNAL_POLL_DESCRIPTOR_H_
