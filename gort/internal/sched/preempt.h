// How a P is taken from a goroutine that has not given it up.
//
// The goroutine pins with a plain store and then reads `attention`. Sysmon sets
// kRetaking, issues a HeavyFence, and then reads `pins`. So at least one sees
// the other. If both do, one atomic update of `attention` settles it: sysmon's
// turns kRetaking into kDetached, and the goroutine's clears it.
// verification/models/ownership.pml checks this, with store buffers.

#ifndef GORT_INTERNAL_SCHED_PREEMPT_H_
#define GORT_INTERNAL_SCHED_PREEMPT_H_

#include <csignal>

#include "gort/internal/base/clock.h"
#include "gort/internal/sched/machine.h"
#include "gort/internal/sched/processor.h"
#include "gort/internal/sched/scheduler.h"

namespace gort::internal {

// For sysmon: ends the slice that it has observed, if that still runs.
void RequestYield(Processor& processor);

// For sysmon: takes every P that has a verdict, unless its thread is pinned.
// One fence serves them all. Returns whether any was blocked.
bool RetakeProcessors();

// For a pinned goroutine without a P: takes an idle one, if there is any.
bool Reattach(ThreadState& thread);
// Records that such a goroutine has a P again.
void MarkAttached(ThreadState& thread);

// Says whether the caller is inside `Blocking`, and returns whether it was. It
// keeps its P until sysmon finds it in the same call twice.
bool SetInBlockingCall(bool inside);

// For a call that is likely to be long. Just after a hand-off sysmon looks so
// often that it would take the P anyway, so this gives it up at once. A caller
// that then waits long for a P finds hand-offs rare again, and keeps the next.
void HandOffIfFrequent();

// Stopping a goroutine that computes on after its P was taken.
//
// C++ cannot move to another thread at an arbitrary instruction, so the
// goroutine waits for a P where it is, inside a signal handler. It may hold any
// lock but the runtime's, malloc's included; that is why pinned code and sysmon
// never allocate.
//
// The signal comes from a timer on the thread's own CPU clock. That fires only
// on the way back to user code, so it interrupts no system call.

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

// The monitor thread. It has no P, and never allocates or waits for a
// goroutine, so it keeps going whatever they do. It ends slices, takes Ps from
// goroutines that block or compute, stands in for Ps that neglect their timers
// and sockets, and does the housekeeping. It sleeps while the program does.

// The upper layers' share of each tick, under sysmon's rules. `quiet` says that
// no P has run since the last tick. Returns the latest time for the next call.
using SysmonHook = Nanos (*)(Nanos now, bool quiet);

void StartSysmon(SysmonHook hook);

// Sysmon's judgement of a running P: whether its goroutine should be asked to
// yield, or lose the P.

// Returns whether a blocked goroutine lost its P to waiting work, in which case
// more are likely to block soon.
bool SuperviseProcessors(Nanos now);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_PREEMPT_H_
