// A straggler is a goroutine that is still on a thread when an exit has taken
// all Ps away: it computes, or is in a system call. Unless it soon reaches a
// gort call, the pause signal stops it where it is, and its thread waits in the
// handler.
//
// A thread that is stopped with a lock, such as malloc's, would block the exit
// handlers. So one that may have a lock is given some time to let go of it. If
// it does not, and a handler does need that lock, exit.h's rules release it.

#ifndef GORT_INTERNAL_PROCESS_STRAGGLERS_H_
#define GORT_INTERNAL_PROCESS_STRAGGLERS_H_

#include <ucontext.h>

#include "absl/functional/function_ref.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/sched/scheduler.h"

namespace gort::internal {

enum class Stragglers { kNone, kAllAsleep, kSomeRunning };

// Signals those that have yet to stop, and says what they were doing. Does
// nothing unless `sched.stopped`, which was set at `stopped_at`.
Stragglers SignalStragglers(Nanos stopped_at);

// Returns once all have stopped, apart from any that the signal cannot reach.
void AwaitStragglers(Nanos stopped_at);

// A paused thread may have a lock too, so it must go by the rule above.
void WakePausedStragglers(SchedulerLock& lock);

void ReleaseStragglers(SchedulerLock& lock);

// Visits the registers of each that has stopped.
void ForEachStragglerContext(absl::FunctionRef<void(const ucontext_t&)> visit);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_PROCESS_STRAGGLERS_H_
