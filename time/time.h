// Sleeping, timers and tickers, as in Go's package time since Go 1.23.
//
//   auto idle = time::NewTimer(5s);
//   for (;;) {
//     Job job;
//     if (Select(Recv(jobs, &job), Recv(idle.C)) == 1) return;
//     Handle(job);
//     idle.Reset(5s);  // No need to stop or drain it first.
//   }
//
// Every duration parameter takes any std::chrono::duration or an
// absl::Duration, and saturates. Nothing happens early. All of it works on
// plain threads too.
//
// In a synctest bubble time is virtual, and a timer made there must not be used
// from outside: that is a fatal error.
//
// Calls that can wait: Sleep, and of course a receive from a timer's channel.

#ifndef GORT_TIME_TIME_H_
#define GORT_TIME_TIME_H_

#include <cstddef>
#include <functional>
#include <type_traits>
#include <utility>

#include "gort/chan/chan.h"
#include "gort/internal/base/ref_ptr.h"
#include "gort/time/instant.h"  // IWYU pragma: export
#include "gort/time/internal/alarm.h"
#include "gort/time/timeout.h"  // IWYU pragma: export

namespace gort::time {

// Blocks for at least `d`. Returns at once if `d` is not positive.
void Sleep(AnyDuration d);

// One event in the future. A copyable handle, null by default. Dropping it
// stops nothing: the timer is freed once nobody could notice it any more.
class Timer {
 public:
  Timer() = default;
  Timer(std::nullptr_t) {}

  // Prevents the event, and returns whether that was still possible: whether
  // the value had not been received, or the function not started. No value from
  // before the call can be received after it. It does not wait for a function
  // that has started. Panics on a null timer.
  bool Stop() const;

  // Like Stop, and then schedules the event for `d` from now.
  bool Reset(AnyDuration d) const;

  explicit operator bool() const { return static_cast<bool>(alarm_); }
  bool operator==(const Timer& other) const { return alarm_ == other.alarm_; }

  // Yields the time at which the event was due. Nil for AfterFunc.
  RecvChan<Time> C;

 private:
  friend Timer NewTimer(AnyDuration d);
  template <typename Fn>
  friend Timer AfterFunc(AnyDuration d, Fn fn);

  internal::RefPtr<internal::Alarm> alarm_;
};

// A timer that is due after `d`, or at once if `d` is not positive.
[[nodiscard]] Timer NewTimer(AnyDuration d);

// `NewTimer(d).C`. It is fine in a loop: the timer is freed with the channel.
[[nodiscard]] RecvChan<Time> After(AnyDuration d);

// Calls `fn()` on a new goroutine after `d`, whether or not the result is kept.
// Each Reset of an expired timer calls the same `fn` again, even while an
// earlier call is running.
//
// `fn` may take its own Timer as a parameter. One that captures it instead is a
// cycle, as with a shared_ptr.
//
//   time::AfterFunc(1s, [](time::Timer self) { if (Poll()) self.Reset(1s); });
template <typename Fn>
[[gnu::always_inline]] inline Timer AfterFunc(AnyDuration d, Fn fn) {
  auto run =
      [fn = std::move(fn)]([[maybe_unused]] internal::Alarm& alarm) mutable {
        if constexpr (std::is_invocable_v<Fn&>) {
          static_cast<void>(std::invoke(fn));
        } else {
          static_assert(
              std::is_invocable_v<Fn&, Timer>,
              "time::AfterFunc needs a function that takes () or (Timer)");
          Timer self;
          self.alarm_ = internal::RefPtr<internal::Alarm>::Share(&alarm);
          static_cast<void>(fn(std::move(self)));
        }
      };
  Timer timer;
  timer.alarm_ = internal::RefPtr<internal::Alarm>::Adopt(
      new internal::FuncAlarmOf<decltype(run)>(internal::Creator::Here(),
                                               std::move(run)));
  timer.Reset(d);
  return timer;
}

// An event that repeats. A handle, like Timer. A slow receiver gets the first
// tick that it missed and loses the rest; later ticks stay in step.
class Ticker {
 public:
  Ticker() = default;
  Ticker(std::nullptr_t) {}

  // No tick can be received afterwards; `C` is not closed. Does nothing on a
  // null ticker.
  void Stop() const;

  // Like Stop, and then ticks every `period` from now. Panics if `period` is
  // not positive, or on a null ticker.
  void Reset(AnyDuration period) const;

  explicit operator bool() const { return static_cast<bool>(alarm_); }
  bool operator==(const Ticker& other) const { return alarm_ == other.alarm_; }

  // Yields the time at which each tick was due.
  RecvChan<Time> C;

 private:
  friend Ticker NewTicker(AnyDuration period);

  internal::RefPtr<internal::Alarm> alarm_;
};

// Panics if `period` is not positive.
[[nodiscard]] Ticker NewTicker(AnyDuration period);

// `NewTicker(period).C`, or a nil channel if `period` is not positive.
[[nodiscard]] RecvChan<Time> Tick(AnyDuration period);

}  // namespace gort::time

#endif  // GORT_TIME_TIME_H_
