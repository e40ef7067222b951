#include "gort/time/internal/alarm.h"

#include <atomic>

#include "gort/chan/internal/channel.h"
#include "gort/internal/base/chaos.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/ref_ptr.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/time/instant.h"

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

namespace {

constexpr char kForeignReceive[] =
    "synctest timer accessed from outside bubble";

// The first tick after `now`, in step with the one at `due`.
Nanos NextTick(Nanos due, Nanos period, Nanos now) {
  return period == 0 ? kNever
                     : SaturatingAdd(
                           now - SaturatingSubtract(now, due) % period, period);
}

// An alarm that sends the time on a channel.
//
// It is lazy. Its timer is in a heap only while a receiver waits, and every
// other receive first looks at the clock. So nothing but the channel refers to
// the alarm, and it is freed with the channel.
//
// While the timer is armed, only `Fire` changes the schedule. Everyone else
// holds `lock_` and stops the timer first, so no value of an old schedule can
// be in flight when a new one begins.
class ChannelAlarm final : public Alarm, public ChannelSource, private Timer {
 public:
  ChannelAlarm(Channel& channel, Nanos when, Nanos period)
      : channel_(channel), ticks_(period != 0), when_(when), period_(period) {}

  ~ChannelAlarm() override {
    // The Reschedule and Fire that woke the last receiver may not have
    // returned.
    SpinLockHolder hold(lock_);
    Stop();
  }

  void Ref() override { channel_.Ref(); }
  void Unref() override { channel_.Unref(); }

 private:
  // Acquire: pairs with the release in `Fire`.
  Nanos when() const { return when_.load(std::memory_order_acquire); }

  bool Reschedule(Nanos when, Nanos period) override {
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

  bool IsTimeOut() const override { return !ticks_; }

  void Refresh() override {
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

  void BeginWait() override {
    const OnOwnClock clock(*this, kForeignReceive);
    SpinLockHolder hold(lock_);
    if (++receivers_ == 1) ArmIfAwaited();
  }

  void EndWait() override {
    SpinLockHolder hold(lock_);
    if (--receivers_ == 0) Stop();
  }

  // A later tick, a Stop or a Reset makes a value stale.
  void TakeBack(Box value) override {
    const OnOwnClock clock(*this, kForeignReceive);
    const Nanos due = value.value<time::Time>().time_since_epoch().count();
    SpinLockHolder hold(lock_);
    Stop();
    if (due == last_offered_) OfferValue(due);
    ArmIfAwaited();
  }

  Nanos Fire(Nanos now) noexcept override {
    const Nanos due = when();
    OfferValue(due);
    ChaosPoint();
    const Nanos next = NextTick(due, period_, now);
    // Release: a `Refresh` that finds nothing due will find the value.
    when_.store(next, std::memory_order_release);
    return next;
  }

  void OfferValue(Nanos due) {
    time::Time value{time::Duration(due)};
    last_offered_ = due;
    // If the last tick is still in the buffer, this one is dropped.
    channel_.Offer(&value, &Emplace<time::Time, time::Time&>);
  }

  void ArmIfAwaited() {
    if (receivers_ > 0 && when() != kNever) Start(when());
  }

  Channel& channel_;
  const bool ticks_;
  SpinLock lock_;
  std::atomic<Nanos> when_;  // Of the next value, or kNever.
  Nanos period_;
  Nanos last_offered_ = kNever;  // The latest value of this schedule.
  int receivers_ = 0;            // Guarded by `lock_`.
};

}  // namespace

Alarm* MakeFedChannel(RecvChan<time::Time>& handle, Nanos delay, Nanos period) {
  handle = MakeChan<time::Time>(1);
  Channel& channel = *ChannelOf(handle);
  auto* alarm = new ChannelAlarm(channel, ExpiryAfter(delay), period);
  channel.AdoptSource(alarm);
  return alarm;
}

// Relaxed: the caller's own reference keeps the count positive.
void FuncAlarm::Ref() { references_.fetch_add(1, std::memory_order_relaxed); }

void FuncAlarm::Unref() {
  // Each drop releases to the last one, which acquires.
  if (references_.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
  {
    // The Reschedule and Fire that led to this call may not have returned.
    SpinLockHolder hold(lock_);
    Stop();
  }
  delete this;
}

bool FuncAlarm::Reschedule(Nanos when, Nanos /*period*/) {
  // A bubble fires timers only when all its goroutines are blocked, and as in
  // Go a function that is already due does not wait for that.
  const bool at_once = InBubble() && when <= Now();
  lock_.Lock();
  const bool pending = Stop();
  ChaosPoint();
  if (when != kNever) {
    if (!pending) Ref();
    RaceRelease(this);
    if (!at_once) Start(when);
  } else if (pending) {
    Unref();  // Not the last: the caller has a handle.
  }
  lock_.Unlock();
  if (at_once) Launch();
  return pending;
}

Nanos FuncAlarm::Fire(Nanos /*now*/) noexcept {
  NoteTimeOut();
  Launch();
  return kNever;
}

void FuncAlarm::Launch() {
  const SpawnOptions options = {.creator = creator_};
  Spawn(
      [self = RefPtr<FuncAlarm>::Adopt(this)] {
        RaceAcquire(self.get());
        self->Run();
      },
      &options);
}

}  // namespace gort::internal
