// Durations, and instants on the monotonic clock.

#ifndef GORT_TIME_INSTANT_H_
#define GORT_TIME_INSTANT_H_

#include <chrono>
#include <concepts>
#include <limits>

#include "gort/internal/base/clock.h"
#include "gort/internal/sched/wait/now.h"

namespace gort::internal {

// A parameter that takes any std::chrono::duration. It is rounded up to whole
// nanoseconds, and saturates at about 292 years either way.
struct AnyDuration {
  template <typename Rep, typename Period>
  constexpr AnyDuration(std::chrono::duration<Rep, Period> duration)
      : nanos(ToNanos(duration)) {}

  Nanos nanos;
};

constexpr Nanos SaturatingSubtract(Nanos a, Nanos b) {
  Nanos difference = 0;
  if (!__builtin_sub_overflow(a, b, &difference)) return difference;
  return b < 0 ? kNever : std::numeric_limits<Nanos>::min();
}

}  // namespace gort::internal

namespace gort::time {

using Duration = std::chrono::nanoseconds;

// `5 * time::Second` and `5s` are equally good everywhere.
inline constexpr Duration Nanosecond = std::chrono::nanoseconds(1);
inline constexpr Duration Microsecond = std::chrono::microseconds(1);
inline constexpr Duration Millisecond = std::chrono::milliseconds(1);
inline constexpr Duration Second = std::chrono::seconds(1);
inline constexpr Duration Minute = std::chrono::minutes(1);
inline constexpr Duration Hour = std::chrono::hours(1);

// A std::chrono::steady_clock::time_point with Go's methods, and arithmetic
// that saturates: `Now() + Duration::max()` is in the far future. It has no
// calendar; use absl::Time for dates. `Time{}` stands for "no deadline".
class Time : public std::chrono::steady_clock::time_point {
 public:
  constexpr Time() = default;
  constexpr Time(time_point point) : time_point(point) {}
  constexpr explicit Time(Duration since_epoch) : time_point(since_epoch) {}

  constexpr bool IsZero() const { return nanos() == 0; }
  constexpr bool Before(Time other) const { return nanos() < other.nanos(); }
  constexpr bool After(Time other) const { return other.Before(*this); }
  constexpr bool Equal(Time other) const { return nanos() == other.nanos(); }
  // -1, 0 or 1.
  constexpr int Compare(Time other) const {
    return int{After(other)} - int{Before(other)};
  }

  [[nodiscard]] constexpr Time Add(internal::AnyDuration d) const {
    return Time(Duration(internal::SaturatingAdd(nanos(), d.nanos)));
  }
  constexpr Duration Sub(Time other) const {
    return Duration(internal::SaturatingSubtract(nanos(), other.nanos()));
  }

  constexpr Time& operator+=(internal::AnyDuration d) { return *this = Add(d); }
  constexpr Time& operator-=(internal::AnyDuration d) {
    return *this =
               Time(Duration(internal::SaturatingSubtract(nanos(), d.nanos)));
  }

  // Templates, so that they match better than those of std::chrono.
  template <std::same_as<Time> T, typename Rep, typename Period>
  friend constexpr Time operator+(T t, std::chrono::duration<Rep, Period> d) {
    return t += d;
  }
  template <std::same_as<Time> T, typename Rep, typename Period>
  friend constexpr Time operator+(std::chrono::duration<Rep, Period> d, T t) {
    return t += d;
  }
  template <std::same_as<Time> T, typename Rep, typename Period>
  friend constexpr Time operator-(T t, std::chrono::duration<Rep, Period> d) {
    return t -= d;
  }
  template <std::same_as<Time> T>
  friend constexpr Duration operator-(T a, T b) {
    return a.Sub(b);
  }

 private:
  constexpr internal::Nanos nanos() const { return time_since_epoch().count(); }
};

// Never `Time{}`. Inside a synctest bubble it reads the virtual clock.
inline Time Now() { return Time(Duration(internal::Now())); }

inline Duration Since(Time t) { return Now().Sub(t); }
inline Duration Until(Time t) { return t.Sub(Now()); }

}  // namespace gort::time

#endif  // GORT_TIME_INSTANT_H_
