// An alarm that starts a goroutine. While armed it holds a reference to itself,
// which passes to that goroutine.

#ifndef GORT_TIME_INTERNAL_FUNC_ALARM_H_
#define GORT_TIME_INTERNAL_FUNC_ALARM_H_

#include <atomic>
#include <cstdint>
#include <utility>

#include "gort/internal/base/clock.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/time/internal/alarm.h"

namespace gort::internal {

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

#endif  // GORT_TIME_INTERNAL_FUNC_ALARM_H_
