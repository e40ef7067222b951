#include "gort/internal/base/clock.h"

#include "gort/internal/base/os.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/bubble.h"

namespace gort::internal {

Nanos RealNow() { return ReadClock(CLOCK_MONOTONIC); }

Nanos Now() {
  Bubble* bubble = ThisThread().bubble;
  return bubble == nullptr ? RealNow() : bubble->Now();
}

}  // namespace gort::internal
