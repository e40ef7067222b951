#include "gort/time/internal/channel_alarm.h"

#include <atomic>

#include "gort/chan/internal/channel.h"
#include "gort/internal/base/chaos.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/time/instant.h"
#include "gort/time/internal/alarm.h"

namespace gort::internal {
namespace {

constexpr char kForeignReceive[] =
    "synctest timer accessed from outside bubble";

// The first tick after `now`, in step with the one at `due`.
Nanos NextTick(Nanos due, Nanos period, Nanos now) {
  return period == 0 ? kNever
                     : SaturatingAdd(
                           now - SaturatingSubtract(now, due) % period, period);
}

}  // namespace

ChannelAlarm* ChannelAlarm::Feed(Channel& channel, Nanos delay, Nanos period) {
  auto* alarm = new ChannelAlarm(channel, ExpiryAfter(delay), period);
  channel.AdoptSource(alarm);
  return alarm;
}

ChannelAlarm::~ChannelAlarm() {
  // The Reschedule and Fire that woke the last receiver may not have returned.
  SpinLockHolder hold(lock_);
  Stop();
}

bool ChannelAlarm::Reschedule(Nanos when, Nanos period) {
  SpinLockHolder hold(lock_);
  Stop();
  ChaosPoint();
  const bool unreceived = channel_.Discard();
  const bool unsent = this->when() != kNever;
  period_ = period;
  last_offered_ = kNever;
  // Relaxed: a receive that is ordered after this call sees it anyway.
  when_.store(when, std::memory_order_relaxed);
  ChaosPoint();
  ArmIfAwaited();
  return unreceived || unsent;
}

void ChannelAlarm::Refresh() {
  const OnOwnClock clock(*this, kForeignReceive);
  const RaceHidden hidden;
  const Nanos due = when();
  if (due == kNever) return;
  const Nanos now = Now();
  if (now < due) return;
  ChaosPoint();
  SpinLockHolder hold(lock_);
  Stop();
  if (when() <= now) Fire(now);
  ArmIfAwaited();
}

void ChannelAlarm::BeginWait() {
  const OnOwnClock clock(*this, kForeignReceive);
  SpinLockHolder hold(lock_);
  if (++receivers_ == 1) ArmIfAwaited();
}

void ChannelAlarm::EndWait() {
  SpinLockHolder hold(lock_);
  if (--receivers_ == 0) Stop();
}

// A later tick, a Stop or a Reset makes a value stale.
void ChannelAlarm::TakeBack(Box value) {
  const OnOwnClock clock(*this, kForeignReceive);
  const Nanos due = value.value<time::Time>().time_since_epoch().count();
  SpinLockHolder hold(lock_);
  Stop();
  if (due == last_offered_) OfferValue(due);
  ArmIfAwaited();
}

Nanos ChannelAlarm::Fire(Nanos now) noexcept {
  const Nanos due = when();
  OfferValue(due);
  ChaosPoint();
  const Nanos next = NextTick(due, period_, now);
  // Release: a `Refresh` that finds nothing due will find the value.
  when_.store(next, std::memory_order_release);
  return next;
}

void ChannelAlarm::OfferValue(Nanos due) {
  time::Time value{time::Duration(due)};
  last_offered_ = due;
  // If the last tick is still in the buffer, this one is dropped.
  channel_.Offer(&value, &Emplace<time::Time, time::Time&>);
}

void ChannelAlarm::ArmIfAwaited() {
  if (receivers_ > 0 && when() != kNever) Start(when());
}

}  // namespace gort::internal
