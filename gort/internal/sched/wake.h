// Making goroutines runnable. The caller is pinned.

#ifndef GORT_INTERNAL_SCHED_WAKE_H_
#define GORT_INTERNAL_SCHED_WAKE_H_

#include "gort/internal/base/clock.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/idle.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/wait/poller.h"

namespace gort::internal {

[[gnu::always_inline]] inline void PushNext(Processor& processor,
                                            Goroutine& goroutine) {
  if (Goroutine* displaced = processor.queue.SetNext(goroutine)) {
    PushLocal(processor, *displaced);
  }
}

void MakeRunnableSlow(ThreadState& thread, Goroutine& goroutine);

[[gnu::always_inline]] inline void MakeRunnable(ThreadState& thread,
                                                Goroutine& goroutine) {
  goroutine.set_status(GoroutineStatus::kRunnable);
  if (thread.processor == nullptr || thread.delivery != Delivery::kDirect)
      [[unlikely]] {
    MakeRunnableSlow(thread, goroutine);
    return;
  }
  PushNext(*thread.processor, goroutine);
  WakeThief();
}

// For g0 and sysmon. `timers` may be any P's.
void FireDueTimers(ThreadState& thread, TimerHeap& timers);
void DeliverEvents(ThreadState& thread, PollBatch& events);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_WAKE_H_
