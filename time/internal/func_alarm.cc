#include "gort/time/internal/func_alarm.h"

#include <atomic>

#include "gort/internal/base/chaos.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/ref_ptr.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/timer.h"

namespace gort::internal {

// Relaxed: the caller's own reference keeps the count positive.
void FuncAlarm::Ref() { references_.fetch_add(1, std::memory_order_relaxed); }

void FuncAlarm::Unref() {
  // Each drop releases to the last one, which acquires.
  if (references_.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
  {
    // The Reschedule and Fire that led to this call may not have returned.
    SpinLockHolder hold(lock_);
    Stop();
  }
  delete this;
}

bool FuncAlarm::Reschedule(Nanos when, Nanos /*period*/) {
  // A bubble fires timers only when all its goroutines are blocked, and as in
  // Go a function that is already due does not wait for that.
  const bool at_once = InBubble() && when <= Now();
  lock_.Lock();
  const bool pending = Stop();
  ChaosPoint();
  if (when != kNever) {
    if (!pending) Ref();
    RaceRelease(this);
    if (!at_once) Start(when);
  } else if (pending) {
    Unref();  // Not the last: the caller has a handle.
  }
  lock_.Unlock();
  if (at_once) Fire(when);
  return pending;
}

Nanos FuncAlarm::Fire(Nanos /*now*/) noexcept {
  const SpawnOptions options = {.creator = creator_};
  Spawn(
      [self = RefPtr<FuncAlarm>::Adopt(this)] {
        RaceAcquire(self.get());
        self->Run();
      },
      &options);
  return kNever;
}

}  // namespace gort::internal
