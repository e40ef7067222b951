// The clock that the packages read.

#ifndef GORT_INTERNAL_SCHED_WAIT_NOW_H_
#define GORT_INTERNAL_SCHED_WAIT_NOW_H_

#include <chrono>

#include "gort/internal/base/clock.h"

namespace gort::internal {

// What a bubble's clock reads at its start, and the date that this stands for:
// midnight UTC on 1 January 2000, as in Go. It starts 30 years before the real
// clock's zero, so as in Go any real instant lies in its future.
inline constexpr Nanos kBubbleEpoch = -946'684'800 * kSecond;
inline constexpr Nanos kBubbleEpochDate = 946'684'800 * kSecond;

// The caller's clock: virtual inside a bubble, otherwise `RealNow`. It may be
// negative.
Nanos Now();

// The moment `delay` from now, on the caller's clock.
inline Nanos DeadlineAfter(Nanos delay) { return SaturatingAdd(Now(), delay); }

// Like DeadlineAfter, but never in the past, and never kNever, which stands for
// no timer at all: as in Go, even the longest wait holds back a deadlock
// report.
Nanos ExpiryAfter(Nanos delay);

// Between the caller's clock and nanoseconds since 1970. The two ends of the
// range stand for infinities, and stay as they are.
Nanos ToUnixTime(Nanos instant);
Nanos FromUnixTime(Nanos date);

// An instant of std::chrono's steady or system clock, or an absl::Time, on the
// caller's clock. Saturates.
template <typename D>
constexpr Nanos ToInstant(
    std::chrono::time_point<std::chrono::steady_clock, D> t) {
  return ToNanos(t.time_since_epoch());
}
template <typename D>
Nanos ToInstant(std::chrono::time_point<std::chrono::system_clock, D> t) {
  return FromUnixTime(ToNanos(t.time_since_epoch()));
}
template <typename T>
  requires requires(T t) { ToUnixNanos(t); }
Nanos ToInstant(T t) {
  return FromUnixTime(ToUnixNanos(t));
}

template <typename T>
concept InstantLike = requires(T t) { internal::ToInstant(t); };

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_WAIT_NOW_H_
