// Taking a P from a goroutine that has not given it up, because it blocks in
// the kernel or computes. Sysmon takes the P (sysmon.cc). If the goroutine
// computes on, a signal then pauses it until it gets a P again (pause.cc).

#ifndef GORT_INTERNAL_SCHED_PREEMPT_H_
#define GORT_INTERNAL_SCHED_PREEMPT_H_

#include <csignal>

#include "gort/internal/sched/scheduler.h"

namespace gort::internal {

// For a pinned goroutine without a P: takes an idle one, if there is any.
bool Reattach(ThreadState& thread);
// Records that such a goroutine has a P again.
void MarkAttached(ThreadState& thread);

// Says whether the caller is inside `Blocking`, and returns whether it was. It
// keeps its P until sysmon finds it in the same call twice.
bool SetInBlockingCall(bool inside);

// For a call of `Blocking` that is likely to be long: gives up the P at once,
// if another goroutine has just lost one. Sysmon then looks so often that it
// would take the P anyway. Where hand-offs are rare, the caller keeps its P.
void HandOffIfFrequent();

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

// Sends the signal at once. Unlike the timer's, it may interrupt a system call.
// The caller holds the scheduler's lock.
void SendPauseSignal(Machine& machine);

// What the upper layers do at each tick. It must not allocate or wait. `quiet`
// says that no P has run since the last tick. Returns the latest time for the
// next call.
using SysmonHook = Nanos (*)(Nanos now, bool quiet);

void StartSysmon(SysmonHook hook);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_PREEMPT_H_
