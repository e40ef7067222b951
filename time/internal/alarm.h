// What stands behind a time::Timer or time::Ticker.

#ifndef GORT_TIME_INTERNAL_ALARM_H_
#define GORT_TIME_INTERNAL_ALARM_H_

#include <cstdint>
#include <optional>

#include "gort/internal/base/clock.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {

// An alarm keeps the clock that it was made on: a bubble's, or the real one.
class Alarm {
 public:
  virtual void Ref() = 0;
  virtual void Unref() = 0;

  // Both return whether it was pending. A `period` of 0 rings once.
  bool Cancel();
  bool Set(Nanos delay, Nanos period);

 protected:
  // While one lives, `Now` and `Timer::Start` use the alarm's clock. Fatal,
  // with the text `misuse`, if that belongs to another bubble.
  class OnOwnClock {
   public:
    OnOwnClock(const Alarm& alarm, const char* misuse) {
      if (alarm.bubble_ != 0 || InBubble()) [[unlikely]] {
        Enter(alarm, misuse);
      }
    }

   private:
    void Enter(const Alarm& alarm, const char* misuse);

    std::optional<BubbleScope> outside_;
  };

  Alarm() {
    if (bubble_ != 0) NoteObject(ObjectEvent::kMade, this);
  }
  ~Alarm() = default;

  // Replaces the schedule, with none if `when` is kNever. Returns whether the
  // old one was pending.
  virtual bool Reschedule(Nanos when, Nanos period) = 0;

 private:
  const uint32_t bubble_ = InBubble() ? CurrentBubbleId() : 0;
};

}  // namespace gort::internal

#endif  // GORT_TIME_INTERNAL_ALARM_H_
