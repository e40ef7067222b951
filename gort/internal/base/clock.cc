#include "gort/internal/base/clock.h"

#include <atomic>
#include <ctime>

#include "gort/internal/base/os.h"

namespace gort::internal {

Nanos RealNow() { return ReadClock(CLOCK_MONOTONIC); }

// The two clocks cannot be read at one moment, so a reading only bounds their
// difference. Keeping the last answer while it is within those bounds makes an
// instant convert to the same date each time.
Nanos RealWallOffset() {
  // Relaxed: any value that was once within bounds will do.
  static constinit std::atomic<Nanos> last = 0;
  const Nanos before = RealNow();
  const Nanos wall = ReadClock(CLOCK_REALTIME);
  const Nanos least = wall - RealNow();
  const Nanos offset = last.load(std::memory_order_relaxed);
  if (least <= offset && offset <= wall - before) return offset;
  last.store(least, std::memory_order_relaxed);
  return least;
}

}  // namespace gort::internal
