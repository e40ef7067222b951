// Stopping a goroutine that computes on after its P was taken.
//
// C++ cannot move to another thread at an arbitrary instruction, so the
// goroutine waits for a P where it is, inside a signal handler. It may hold any
// lock but the runtime's, malloc's included; that is why pinned code and sysmon
// never allocate.
//
// The signal comes from a timer on the thread's own CPU clock. That fires only
// on the way back to user code, so it interrupts no system call.

#ifndef GORT_INTERNAL_SCHED_PREEMPT_PAUSE_H_
#define GORT_INTERNAL_SCHED_PREEMPT_PAUSE_H_

#include <csignal>

#include "gort/internal/sched/machine.h"
#include "gort/internal/sched/scheduler.h"

namespace gort::internal {

inline constexpr int kPauseSignal = SIGURG;

// Whether the code that the signal interrupted may hold a lock.
bool MayHoldLock(const ThreadState& thread, const ucontext_t& interrupted);

// On the M's own thread. An M that gets no timer is never paused.
void CreatePauseTimer(Machine& machine);
void DeletePauseTimer(Machine& machine);

// Harmless for an M that has a P again, or whose thread has ended.
void ArmPauseTimer(Machine& machine);

// Gives the P, for a `turn`, to the thread that has been paused longest.
// Returns false if there is none.
bool ResumePaused(SchedulerLock& lock, Processor& processor, Turn turn);

// Without the timer, so it may interrupt a system call. Under the scheduler's
// lock.
void SendPauseSignal(Machine& machine);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_PREEMPT_PAUSE_H_
