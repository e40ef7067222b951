// The clock that the packages read.

#ifndef GORT_INTERNAL_SCHED_WAIT_NOW_H_
#define GORT_INTERNAL_SCHED_WAIT_NOW_H_

#include "gort/internal/base/clock.h"

namespace gort::internal {

// The caller's clock: virtual inside a bubble, otherwise `RealNow`.
Nanos Now();

// The moment `delay` from now, on the caller's clock.
inline Nanos DeadlineAfter(Nanos delay) { return SaturatingAdd(Now(), delay); }

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_WAIT_NOW_H_
