// An M's search for work, when its P has none at hand.

#ifndef GORT_INTERNAL_SCHED_SEARCH_H_
#define GORT_INTERNAL_SCHED_SEARCH_H_

#include "gort/internal/base/thread_state.h"

namespace gort::internal {

// On g0: looks everywhere, and sleeps if there is nothing. Returns a goroutine,
// with a P to run it on.
Goroutine* FindRunnable(ThreadState& thread);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_SEARCH_H_
