#include "gort/internal/sched/wait/now.h"

#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/bubble.h"

namespace gort::internal {

Nanos Now() {
  Bubble* bubble = ThisThread().bubble;
  return bubble == nullptr ? RealNow() : bubble->Now();
}

}  // namespace gort::internal
