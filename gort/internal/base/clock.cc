#include "gort/internal/base/clock.h"

#include "gort/internal/base/os.h"

namespace gort::internal {

Nanos RealNow() { return ReadClock(CLOCK_MONOTONIC); }

}  // namespace gort::internal
