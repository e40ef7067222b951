// Questions about all goroutines at once.

#ifndef GORT_INTERNAL_SCHED_COUNTS_H_
#define GORT_INTERNAL_SCHED_COUNTS_H_

#include <cstdint>

namespace gort::internal {

// Started and not ended, without the runtime's own.
int64_t CountGoroutines();

// Whether, at one moment, every goroutine but the caller was parked. It may say
// no while another M is merely looking for work.
bool AllOthersBlocked();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_COUNTS_H_
