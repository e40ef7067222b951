// Sysmon's judgement of a running P: whether its goroutine should be asked to
// yield, or lose the P.

#ifndef GORT_INTERNAL_SCHED_PREEMPT_PREEMPT_H_
#define GORT_INTERNAL_SCHED_PREEMPT_PREEMPT_H_

#include "gort/internal/base/clock.h"

namespace gort::internal {

// Returns whether a blocked goroutine lost its P to waiting work, in which case
// more are likely to block soon.
bool SuperviseProcessors(Nanos now);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_PREEMPT_PREEMPT_H_
