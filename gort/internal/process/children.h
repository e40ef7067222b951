// Programs, threads and signals that start on a goroutine.
//
// A child process or thread inherits its creator's signal mask, and an M blocks
// nearly all signals: see base/signal_mask.h. Left alone, the child could not
// be interrupted or terminated, and a signal from `raise` would never arrive.
// So `fork` gets a handler, and the other functions are interposed, to lift the
// extra signals.

#ifndef GORT_INTERNAL_PROCESS_CHILDREN_H_
#define GORT_INTERNAL_PROCESS_CHILDREN_H_

namespace gort::internal {

// At start-up.
void WatchForChildren();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_PROCESS_CHILDREN_H_
