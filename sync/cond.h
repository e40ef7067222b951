// A condition variable.
//
// Calls that can wait: Wait and its timed forms.

#ifndef GORT_SYNC_COND_H_
#define GORT_SYNC_COND_H_

#include <atomic>

#include "gort/internal/base/clock.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/sync/locker.h"

namespace gort::internal {
class SemaQueue;
class SemaWaiter;
}  // namespace gort::internal

namespace gort::sync {

class Mutex;

// Go's sync.Cond.
//
//   sync::Mutex mu;
//   sync::Cond changed(mu);
//
//   mu.Lock();                            mu.Lock();
//   while (jobs.empty()) changed.Wait();  jobs.push(job);
//   Take(jobs);                           mu.Unlock();
//   mu.Unlock();                          changed.Signal();
//
// A waiter has its place in line before it unlocks L, so no wake-up is lost,
// and none is spurious. The loop is still needed: another goroutine may get L
// first. A Signal or Broadcast happens before the Wait that it ends.
//
// It may be destroyed as soon as all its waiters have been woken.
class Cond {
 public:
  constexpr Cond() = default;
  constexpr explicit Cond(Locker locker) : L(locker) {}
  Cond(const Cond&) = delete;
  Cond& operator=(const Cond&) = delete;

  // Unlocks L, blocks until woken, and locks L again. A null L panics, and an
  // unlocked one fails as its Unlock does.
  void Wait() { WaitUntil(internal::kNever); }

  // Like Wait, but returns false once `timeout` has passed, with L locked. A
  // wait that returns false has used up no Signal. Go has no such call.
  [[nodiscard]] bool WaitFor(AnyDuration timeout) {
    return WaitUntil(
        internal::DeadlineAfter(timeout.nanos < 0 ? 0 : timeout.nanos));
  }

  // Wakes the longest waiter, if there is one. The caller need not hold L.
  void Signal() {
    internal::SchedulePoint(internal::Op::kCondSignal, this);
    if (MayHaveWaiters()) Wake(Whom::kFirst);
  }

  // Wakes every waiter. The caller need not hold L.
  void Broadcast() {
    internal::SchedulePoint(internal::Op::kCondBroadcast, this);
    if (MayHaveWaiters()) Wake(Whom::kAll);
  }

  // The lock that guards the condition.
  Locker L;

 private:
  enum class Whom { kFirst, kAll };

  // Relaxed: a waiter sets it before it unlocks L, and a waker that must see
  // that waiter has locked L since.
  bool MayHaveWaiters() const {
    return awaited_.load(std::memory_order_relaxed);
  }

  bool WaitUntil(internal::Nanos deadline);
  bool UnlockAndPark(Mutex& mutex, internal::Nanos deadline);
  bool UnlockAndPark(Locker locker, internal::Nanos deadline);
  void Enqueue(internal::SemaQueue& queue, internal::SemaWaiter& node);
  void Wake(Whom whom);

  std::atomic<bool> awaited_ = false;  // Written with the queue locked.
};

// `auto cond = sync::NewCond(&mu);`, as in Go.
constexpr Cond NewCond(Locker locker) { return Cond(locker); }

}  // namespace gort::sync

#endif  // GORT_SYNC_COND_H_
