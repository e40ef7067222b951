// Durations, and instants on the monotonic clock.
//
// No call here can wait.

#ifndef GORT_TIME_INSTANT_H_
#define GORT_TIME_INSTANT_H_

#include <chrono>
#include <concepts>
#include <iosfwd>
#include <limits>
#include <string>

#include "gort/internal/base/clock.h"
#include "gort/internal/sched/wait/timer.h"

namespace gort::time {

using Duration = std::chrono::nanoseconds;

// `5 * time::Second`, `5s` and `absl::Seconds(5)` are equally good everywhere.
inline constexpr Duration Nanosecond = std::chrono::nanoseconds(1);
inline constexpr Duration Microsecond = std::chrono::microseconds(1);
inline constexpr Duration Millisecond = std::chrono::milliseconds(1);
inline constexpr Duration Second = std::chrono::seconds(1);
inline constexpr Duration Minute = std::chrono::minutes(1);
inline constexpr Duration Hour = std::chrono::hours(1);

// A std::chrono::steady_clock::time_point with Go's methods, and arithmetic
// that saturates: `Now() + Duration::max()` is in the far future. It has no
// calendar; see Wall.
//
// `Time{}` is Go's zero time. It precedes every reading of a clock, by more
// than a Duration can hold, and sockets and `Deadline` take it for "never".
class Time : public std::chrono::steady_clock::time_point {
 public:
  constexpr Time() : Time(Duration(kZero)) {}
  constexpr explicit Time(Duration since_epoch) : time_point(since_epoch) {}
  // From a time point of the steady or the system clock, or an absl::Time. A
  // date is converted now, so setting the system's clock later does not move
  // it. A default-constructed steady_clock::time_point gives the zero time.
  template <internal::InstantLike T>
  constexpr Time(T instant) : Time(Duration(internal::ToInstant(instant))) {}
  constexpr Time(time_point instant)
      : Time(instant == time_point() ? Duration(kZero)
                                     : Duration(internal::ToInstant(instant))) {
  }

  // The date and time of day. In a synctest bubble it follows the virtual
  // clock, which starts at midnight UTC on 1 January 2000.
  std::chrono::system_clock::time_point Wall() const {
    using Date = std::chrono::system_clock::time_point;
    if (nanos() <= kZero) return Date::min();
    return Date(std::chrono::floor<Date::duration>(
        Duration(internal::ToUnixTime(nanos()))));
  }

  // Wall, in the local zone and Go's form: "2009-11-10 23:00:00.25 +0000 UTC".
  // `<<` prints the same, and so does absl::StrCat in Abseil 20230125 or later.
  std::string String() const;
  template <typename Sink>
  friend void AbslStringify(Sink& sink, Time t) {
    sink.Append(t.String());
  }

  constexpr bool IsZero() const { return nanos() == kZero; }
  constexpr bool Before(Time other) const { return nanos() < other.nanos(); }
  constexpr bool After(Time other) const { return other.Before(*this); }
  constexpr bool Equal(Time other) const { return nanos() == other.nanos(); }
  // -1, 0 or 1.
  constexpr int Compare(Time other) const {
    return int{After(other)} - int{Before(other)};
  }

  [[nodiscard]] constexpr Time Add(AnyDuration d) const {
    return Time(Duration(internal::SaturatingAdd(nanos(), d.nanos)));
  }
  constexpr Duration Sub(Time other) const {
    // A bubble's clock reads less than 0, and so is within reach of `kZero`.
    if (other.IsZero() && nanos() > kZero / 2) return Duration::max();
    if (IsZero() && other.nanos() > kZero / 2) return Duration::min();
    return Duration(internal::SaturatingSubtract(nanos(), other.nanos()));
  }

  constexpr Time& operator+=(AnyDuration d) { return *this = Add(d); }
  constexpr Time& operator-=(AnyDuration d) {
    return *this =
               Time(Duration(internal::SaturatingSubtract(nanos(), d.nanos)));
  }

  // Templates, so that they match better than those of std::chrono.
  template <std::same_as<Time> T, internal::DurationLike D>
  friend constexpr Time operator+(T t, D d) {
    return t += d;
  }
  template <std::same_as<Time> T, internal::DurationLike D>
  friend constexpr Time operator+(D d, T t) {
    return t += d;
  }
  template <std::same_as<Time> T, internal::DurationLike D>
  friend constexpr Time operator-(T t, D d) {
    return t -= d;
  }
  template <std::convertible_to<time_point> A,
            std::convertible_to<time_point> B>
    requires std::same_as<A, Time> || std::same_as<B, Time>
  friend constexpr Duration operator-(A a, B b) {
    return Time(Duration(a.time_since_epoch()))
        .Sub(Time(Duration(b.time_since_epoch())));
  }

 private:
  // Not the least value, which a time in the far past saturates to: that one
  // is a deadline that has passed.
  static constexpr internal::Nanos kZero =
      std::numeric_limits<internal::Nanos>::min() + 1;

  constexpr internal::Nanos nanos() const { return time_since_epoch().count(); }
};

std::ostream& operator<<(std::ostream& out, Time t);

// Never `Time{}`. Inside a synctest bubble it reads the virtual clock.
inline Time Now() { return Time(Duration(internal::Now())); }

inline Duration Since(Time t) { return Now().Sub(t); }
inline Duration Until(Time t) { return t.Sub(Now()); }

}  // namespace gort::time

#endif  // GORT_TIME_INSTANT_H_
