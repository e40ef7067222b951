#include "gort/time/internal/alarm.h"

#include "gort/internal/base/clock.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/timer.h"

namespace gort::internal {

bool Alarm::Cancel() {
  const OnOwnClock clock(*this, "stop of synctest timer from outside bubble");
  return Reschedule(kNever, 0);
}

bool Alarm::Set(Nanos delay, Nanos period) {
  const OnOwnClock clock(*this, "reset of synctest timer from outside bubble");
  return Reschedule(ExpiryAfter(delay), period);
}

void Alarm::OnOwnClock::Enter(const Alarm& alarm, const char* misuse) {
  if (alarm.bubble_ == 0) {
    outside_.emplace(nullptr);
  } else if (alarm.bubble_ != CurrentBubbleId()) {
    Fatal(misuse);
  }
}

}  // namespace gort::internal
