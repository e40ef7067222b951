#include "gort/time/time.h"

#include <ostream>
#include <string>

#include "absl/time/time.h"
#include "gort/chan/chan.h"
#include "gort/internal/base/ref_ptr.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/time/internal/alarm.h"

namespace gort::time {
namespace {

using ::gort::internal::Alarm;
using ::gort::internal::MakeFedChannel;
using ::gort::internal::RefPtr;
using ::gort::internal::SchedulePoint;
using ::gort::internal::ThrowPanic;

}  // namespace

std::string Time::String() const {
  if (IsZero()) return "0001-01-01 00:00:00 +0000 UTC";
  return absl::FormatTime("%Y-%m-%d %H:%M:%E*S %z %Z", absl::FromChrono(Wall()),
                          absl::LocalTimeZone());
}

std::ostream& operator<<(std::ostream& out, Time t) {
  return out << t.String();
}

void Sleep(AnyDuration d) {
  SchedulePoint(internal::Op::kTimeSleep, nullptr);
  if (d.nanos > 0) internal::SleepUntil(internal::ExpiryAfter(d.nanos));
}

bool Timer::Stop() const {
  SchedulePoint(internal::Op::kTimerStop, alarm_.get());
  if (!alarm_) ThrowPanic("time: Stop called on uninitialized Timer");
  return alarm_->Cancel();
}

bool Timer::Reset(AnyDuration d) const {
  SchedulePoint(internal::Op::kTimerReset, alarm_.get());
  if (!alarm_) ThrowPanic("time: Reset called on uninitialized Timer");
  return alarm_->Set(d.nanos, 0);
}

Timer NewTimer(AnyDuration d) {
  SchedulePoint(internal::Op::kTimeNewTimer, nullptr);
  Timer timer;
  timer.alarm_ = RefPtr<Alarm>::Share(MakeFedChannel(timer.C, d.nanos, 0));
  return timer;
}

RecvChan<Time> After(AnyDuration d) {
  SchedulePoint(internal::Op::kTimeAfter, nullptr);
  RecvChan<Time> channel;
  MakeFedChannel(channel, d.nanos, 0);
  return channel;
}

void Ticker::Stop() const {
  SchedulePoint(internal::Op::kTickerStop, alarm_.get());
  if (alarm_) alarm_->Cancel();
}

void Ticker::Reset(AnyDuration period) const {
  SchedulePoint(internal::Op::kTickerReset, alarm_.get());
  if (period.nanos <= 0) ThrowPanic("non-positive interval for Ticker.Reset");
  if (!alarm_) ThrowPanic("time: Reset called on uninitialized Ticker");
  alarm_->Set(period.nanos, period.nanos);
}

Ticker NewTicker(AnyDuration period) {
  SchedulePoint(internal::Op::kTimeNewTicker, nullptr);
  if (period.nanos <= 0) ThrowPanic("non-positive interval for NewTicker");
  Ticker ticker;
  ticker.alarm_ = RefPtr<Alarm>::Share(
      MakeFedChannel(ticker.C, period.nanos, period.nanos));
  return ticker;
}

RecvChan<Time> Tick(AnyDuration period) {
  if (period.nanos <= 0) return nullptr;
  return NewTicker(period).C;
}

}  // namespace gort::time
