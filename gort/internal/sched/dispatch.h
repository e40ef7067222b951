// Passing a thread from goroutine to goroutine. The switch is direct whenever
// the P's own queue has one that can run here at once, and otherwise goes by
// way of g0. Whoever switches is pinned once, and whoever resumes inherits that
// pin.

#ifndef GORT_INTERNAL_SCHED_DISPATCH_H_
#define GORT_INTERNAL_SCHED_DISPATCH_H_

#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/goroutine.h"

namespace gort::internal {

// Suspends the calling goroutine, which is already waiting or on a run queue.
// Returns when it is resumed, perhaps on another thread, and unpinned.
void SwitchAway(ThreadState& thread, Goroutine& self);

// An M's life, on g0. Returns, without a P, when its thread should end.
void RunScheduler(ThreadState& thread);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_DISPATCH_H_
