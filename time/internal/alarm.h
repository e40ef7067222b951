// Alarms: what stands behind a time::Timer or a time::Ticker. One kind feeds a
// channel, and the other starts a goroutine.

#ifndef GORT_TIME_INTERNAL_ALARM_H_
#define GORT_TIME_INTERNAL_ALARM_H_

#include <atomic>
#include <cstdint>
#include <optional>
#include <utility>

#include "gort/chan/handles.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/time/instant.h"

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

// Makes a timer's or a ticker's channel in `handle`, and returns the alarm that
// feeds it. The channel owns that alarm.
Alarm* MakeFedChannel(RecvChan<time::Time>& handle, Nanos delay, Nanos period);

// The alarm of AfterFunc, which starts a goroutine. While it is armed it holds
// a reference to itself, which passes to that goroutine.
class FuncAlarm : public Alarm, private Timer {
 public:
  void Ref() final;
  void Unref() final;

 protected:
  // Stopped, with one reference.
  explicit FuncAlarm(Creator creator) : creator_(creator) {}
  virtual ~FuncAlarm() = default;

 private:
  virtual void Run() = 0;

  bool Reschedule(Nanos when, Nanos period) final;
  Nanos Fire(Nanos now) noexcept final;
  void Dropped() noexcept final { Unref(); }
  void Launch();  // Starts a goroutine that calls `Run`.

  const Creator creator_;
  SpinLock lock_;  // Serializes Start and Stop.
  std::atomic<uint32_t> references_ = 1;
};

// `fn` takes the alarm.
template <typename Fn>
class FuncAlarmOf final : public FuncAlarm {
 public:
  FuncAlarmOf(Creator creator, Fn fn)
      : FuncAlarm(creator), fn_(std::move(fn)) {}

 private:
  void Run() override { fn_(*this); }

  Fn fn_;
};

}  // namespace gort::internal

#endif  // GORT_TIME_INTERNAL_ALARM_H_
