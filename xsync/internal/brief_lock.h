// The lock of calls that must not wait, such as Limiter::Allow.

#ifndef GORT_XSYNC_INTERNAL_BRIEF_LOCK_H_
#define GORT_XSYNC_INTERNAL_BRIEF_LOCK_H_

#include "gort/internal/base/race.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {

// Unlike a sync::Mutex it never parks, so its callers keep their threads. Like
// one, it is a step for Explore and an edge for the race detector. Its holder
// must not wait, allocate, or run a user's code.
class BriefLock {
 public:
  void lock() {
    SchedulePoint(Op::kAtomicCompareAndSwap, this);
    lock_.Lock();
    RaceAcquire(this);
  }
  void unlock() {
    RaceRelease(this);
    lock_.Unlock();
  }

 private:
  SpinLock lock_;
};

}  // namespace gort::internal

#endif  // GORT_XSYNC_INTERNAL_BRIEF_LOCK_H_
