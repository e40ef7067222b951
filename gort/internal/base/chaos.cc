#include "gort/internal/base/chaos.h"

#include <sched.h>

#include <cstdint>

#include "gort/internal/base/clock.h"
#include "gort/internal/base/os.h"

namespace gort::internal {

// The clock's low bits are the dice: a bubble's seeded stream must not be used.
void DelayAtRandom() {
  const uint64_t dice =
      (static_cast<uint64_t>(RealNow()) * 0x9e3779b97f4a7c15) >> 52;
  if (dice == 0) {
    Note().SleepUntil(RealNow() + 100 * kMicrosecond);
  } else if (dice < 16) {
    sched_yield();
  } else if (dice < 256) {
    for (uint64_t i = 0; i < dice / 4; ++i) CpuRelax();
  }
}

}  // namespace gort::internal
