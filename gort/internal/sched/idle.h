// Idle Ps and sleeping Ms, and how they are paired when work appears.
//
// An M with nothing to do gives up its P and sleeps. One sleeper is the poller,
// which waits in epoll for sockets and the earliest timer. One may be the
// watcher, which wakes by itself after a nap; while it does, goroutines that
// ready each other wake no thread.

#ifndef GORT_INTERNAL_SCHED_IDLE_H_
#define GORT_INTERNAL_SCHED_IDLE_H_

#include "gort/internal/base/clock.h"
#include "gort/internal/sched/scheduler.h"

namespace gort::internal {

// Puts a P that has no M on the idle list, or marks it dead if it is surplus.
void MakeProcessorIdle(SchedulerLock& lock, Processor& processor);

// Makes an idle P the calling M's. Returns false if there is none.
bool AcquireIdleProcessor(SchedulerLock& lock, ThreadState& thread);

// Takes the calling M's P from it, for `HandOff` or `Give`.
Processor& Detach(ThreadState& thread);

// Finds an M for a P that has just lost its own, or else makes it idle.
void HandOff(SchedulerLock& lock, Processor& processor);

// Hands a P to an M that is in `AwaitProcessor`, or will be.
void Give(SchedulerLock& lock, Processor& processor, Machine& machine);
void AwaitProcessor(ThreadState& thread);
// Like AwaitProcessor, but returns false if none has been given yet.
bool AdoptGiven(ThreadState& thread);

// Gives the P to the M of a bound goroutine that has been taken off its queue.
void GiveToBound(SchedulerLock& lock, Processor& processor, Machine& machine);

// For sysmon. When no thread can be had, all may be blocked on the lock of a
// goroutine that is runnable and has a thread, but nobody to pick it.
void ResumeLockHolderIfStarved();

// Sends an M to look for work, if a P is idle and none is looking.
void StartSpinner(SchedulerLock& lock);
// The same, if any queue has work.
void StartSpinnerIfWork(SchedulerLock& lock);

// After adding to the caller's own queue. No fence: a thief that is missed
// costs parallelism until sysmon's next tick, but the owner runs the work.
void WakeThiefSlow();
inline void WakeThief() {
  if (Hinted(kThiefWanted)) [[unlikely]] {
    WakeThiefSlow();
  }
}

// Makes sure that, while a P is idle, an M polls, and wakes by `timer`.
void EnsurePoller(SchedulerLock& lock, Nanos timer);

// Returns false if enough Ms are spinning already.
bool BeginSpinning(Machine& machine);
// For a spinner that has found work: passes the search on if there is more.
void EndSpinning(Machine& machine);

struct Rest {
  Nanos nap = 0;  // If positive, offers to be the watcher for this long.
  bool leave_global = false;  // Lets a running P have the global queue.
};

// Gives up the P, if any, and sleeps until the M has one again.
void Sleep(ThreadState& thread, Rest rest);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_IDLE_H_
