// The choice of the next goroutine.

#ifndef GORT_INTERNAL_SCHED_SEARCH_H_
#define GORT_INTERNAL_SCHED_SEARCH_H_

#include "gort/internal/base/clock.h"
#include "gort/internal/sched/processor.h"
#include "gort/internal/sched/scheduler.h"

namespace gort::internal {

// Reading the clock costs more than a switch, so it is read only for a timer
// this close to sysmon's last tick. Should sysmon be late, reviews read it too.
inline constexpr Nanos kTimerHorizon = 2 * kMillisecond;

[[gnu::always_inline]] inline Goroutine* TakeLocal(Processor& processor) {
  if (Goroutine* next = processor.queue.TakeNext()) return next;
  processor.slices.Add();
  return processor.queue.PopFront();
}

// The P's next goroutine, unless something calls for FindRunnable.
[[gnu::always_inline]] inline Goroutine* TakeIfRoutine(ThreadState& thread,
                                                       Processor& processor) {
  const Nanos timer = processor.timers.next();
  const Nanos coarse_now = sched.coarse_now.load(std::memory_order_relaxed);
  if (--processor.until_review <= 0 ||
      NeedsAttention(thread, kYieldRequested) ||
      Hinted(kUrgentWork | kCrowded) ||
      (timer <= coarse_now + kTimerHorizon && timer <= RealNow()))
      [[unlikely]] {
    return nullptr;
  }
  return TakeLocal(processor);
}

// On g0: looks everywhere, and sleeps if there is nothing. Returns a goroutine,
// with a P to run it on, or null if the thread should end.
Goroutine* FindRunnable(ThreadState& thread);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_SEARCH_H_
