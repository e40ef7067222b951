// An alarm that sends the time on a channel.
//
// It is lazy: it is in a timer heap only while a receiver waits, and any other
// receive first looks at the clock. So nothing but the channel refers to it,
// and it is freed with the channel.
//
// While the timer is armed, `Fire` owns the schedule. Everyone else holds
// `lock_` and stops the timer before changing it, so no value of an old
// schedule can be in flight when a new one begins.

#ifndef GORT_TIME_INTERNAL_CHANNEL_ALARM_H_
#define GORT_TIME_INTERNAL_CHANNEL_ALARM_H_

#include <atomic>

#include "gort/chan/internal/channel.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/time/internal/alarm.h"

namespace gort::internal {

class ChannelAlarm final : public Alarm, public ChannelSource, private Timer {
 public:
  // `channel` is new, has room for one time::Time, and owns the result.
  static ChannelAlarm* Feed(Channel& channel, Nanos delay, Nanos period);

  ~ChannelAlarm() override;

  void Ref() override { channel_.Ref(); }
  void Unref() override { channel_.Unref(); }

 private:
  ChannelAlarm(Channel& channel, Nanos when, Nanos period)
      : channel_(channel), when_(when), period_(period) {}

  bool Reschedule(Nanos when, Nanos period) override;
  void Refresh() override;
  void BeginWait() override;
  void EndWait() override;
  void TakeBack(Box value) override;
  Nanos Fire(Nanos now) noexcept override;

  // Acquire: pairs with the release in `Fire`.
  Nanos when() const { return when_.load(std::memory_order_acquire); }
  void OfferValue(Nanos due);
  void ArmIfAwaited();

  Channel& channel_;
  SpinLock lock_;
  std::atomic<Nanos> when_;  // Of the next value, or kNever.
  Nanos period_;
  Nanos last_offered_ = kNever;  // The latest value of this schedule.
  int receivers_ = 0;            // Guarded by `lock_`.
};

}  // namespace gort::internal

#endif  // GORT_TIME_INTERNAL_CHANNEL_ALARM_H_
