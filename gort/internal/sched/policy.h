// The scheduling policy: which goroutine a P runs next, and for how long.
//
// A *slice* begins when a P takes a goroutine from a queue. Whatever that
// goroutine wakes or starts goes to `runnext`, and continues the slice. So does
// the goroutine of a timer or a socket, but only four times, as there may be no
// end of those. While others wait, a slice ends after 10 ms: S, below.
//
// The baseline is Go's, which is close to first in, first out. A P takes from
// its ring, and from the global queue when the ring is empty and at every 61st
// slice. A goroutine that is preempted, or is back from a system call, goes to
// the end of the global queue; so does a paused thread. A goroutine with n
// ahead of it thus waits for at most 61(n + 1) slices in the global queue. That
// turn comes sooner than in Go where slices are slow to end: after 8 that run
// out, or 8 timers in `runnext`. But it never comes twice while the ring stands
// still, so the wait there is about n slices, and at most 2(n + 1).
//
// One thing is added. Behind goroutines that use whole slices that wait is
// long, so the *urgent* queue takes what a busy P could not see to in time: the
// goroutines of ready sockets and of overdue timers, and the `runnext` of a
// slice that ran out. It comes first, but on credit. A P counts the time that
// it gives to urgent work as a debt, which time given to other work repays, and
// it takes urgent work only while the debt is small or there is nothing else.
//
// The bound. A debt never exceeds S, and grows only while urgent work runs. So
// over any period in which both kinds of work wait, each gets half of the P,
// give or take S. Each kind is served in order. Hence a goroutine waits for at
// most twice the work of its own kind that is ahead of it, plus 2S.
//
// The exception. A preempted goroutine that makes no waiting call keeps its
// thread, and nobody can know beforehand which will. So the paused threads have
// a limit, at first 128. A goroutine that is preempted beyond it goes *on
// trial*: it runs ahead of the other paused threads, and its kind of work,
// queued or urgent, is *barred* from the Ps meanwhile.
//
//  - If it finishes, the bar is lifted, and no thread was added.
//  - If it is still computing after half the time that a round of all paused
//    threads would take, the limit doubles. The goroutines may be endless, or
//    may be spinning for one that has yet to start.
//
// So tasks that end cost threads in proportion to their length, however many
// there are, and the trials at most double the time until all have started.

#ifndef GORT_INTERNAL_SCHED_POLICY_H_
#define GORT_INTERNAL_SCHED_POLICY_H_

#include "gort/internal/base/chaos.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/sched/processor.h"
#include "gort/internal/sched/scheduler.h"

namespace gort::internal {

inline constexpr Nanos kSlice = kChaos ? 200 * kMicrosecond : 10 * kMillisecond;
// How late a timer may be before a busy P counts as neglecting it.
inline constexpr Nanos kTimerNeglect = 200 * kMicrosecond;

// How long sysmon may sleep while a P runs.
inline constexpr Nanos kLongestPeriod =
    kChaos ? 100 * kMicrosecond : kMillisecond;

// Reading the clock costs more than a switch, so it is read only for a timer
// this close to `coarse_now`.
inline constexpr Nanos kTimerHorizon = 2 * kMillisecond;

// Whether sysmon has asked for the present slice to end. A request names its
// slice, so one that comes late cannot end the next. Relaxed: sysmon repeats a
// request that was missed.
inline bool SliceHasExpired(const Processor& processor) {
  return processor.expired_slice.load(std::memory_order_relaxed) ==
         processor.slices.get();
}

// The switch's fast path: the P's next goroutine, or null if the choice needs
// `Choose`.
[[gnu::always_inline]] inline Goroutine* TakeIfRoutine(ThreadState& thread,
                                                       Processor& processor) {
  const Nanos timer = processor.timers.next();
  const Nanos coarse_now = sched.coarse_now.load(std::memory_order_relaxed);
  if (NeedsAttention(thread, kYieldRequested) || Hinted(kLastFreeThread) ||
      processor.ReviewIsDue() ||
      (timer <= coarse_now + kTimerHorizon && timer <= RealNow()))
      [[unlikely]] {
    return nullptr;
  }
  if (Goroutine* next = processor.queue.TakeNext()) return next;
  if (processor.until_global <= 0 || processor.turn() != Turn::kQueued ||
      Hinted(kUrgentWork | kAtPausedLimit)) [[unlikely]] {
    return nullptr;
  }
  --processor.until_global;
  processor.slices.Add();
  return processor.queue.PopFront();
}

// On g0. Each returns a goroutine; or null, if there is none or the P has gone
// to a paused thread. `ChooseShared` is for a P that `Choose` left idle.
Goroutine* Choose(ThreadState& thread);
Goroutine* ChooseShared(ThreadState& thread);

// Queues a goroutine that a timer or a socket has woken.
void PlaceWoken(ThreadState& thread, Goroutine& goroutine);

// For sysmon: whether the P's slice, which has lasted `used`, should end.
bool SliceShouldEnd(const Processor& processor, Nanos used, Nanos now);

// For sysmon: the P was taken from `machine`, whose goroutine computes on.
void NotePreemption(SchedulerLock& lock, const Processor& processor,
                    Machine& machine);

// The goroutine on `machine` has stopped computing. Harmless without a trial.
void EndTrial(SchedulerLock& lock, Machine& machine);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_POLICY_H_
