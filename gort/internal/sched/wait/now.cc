#include "gort/internal/sched/wait/now.h"

#include <algorithm>
#include <limits>

#include "gort/internal/base/clock.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/bubble.h"

namespace gort::internal {
namespace {

Nanos WallOffset() {
  return ThisThread().bubble == nullptr ? RealWallOffset()
                                        : kBubbleEpochDate - kBubbleEpoch;
}

Nanos ShiftUnlessInfinite(Nanos time, Nanos offset) {
  const bool infinite =
      time == kNever || time == std::numeric_limits<Nanos>::min();
  return infinite ? time : SaturatingAdd(time, offset);
}

}  // namespace

Nanos Now() {
  Bubble* bubble = ThisThread().bubble;
  return bubble == nullptr ? RealNow() : bubble->Now();
}

Nanos ExpiryAfter(Nanos delay) {
  return std::min(DeadlineAfter(std::max<Nanos>(delay, 0)), kNever - 1);
}

Nanos ToUnixTime(Nanos instant) {
  return ShiftUnlessInfinite(instant, WallOffset());
}

Nanos FromUnixTime(Nanos date) {
  return ShiftUnlessInfinite(date, -WallOffset());
}

}  // namespace gort::internal
