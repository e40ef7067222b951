// Time as the runtime counts it: nanoseconds on the monotonic clock.

#ifndef GORT_INTERNAL_BASE_CLOCK_H_
#define GORT_INTERNAL_BASE_CLOCK_H_

#include <chrono>
#include <concepts>
#include <cstdint>
#include <limits>
#include <ratio>
#include <type_traits>

#include "gort/internal/base/arch.h"

namespace gort::internal {

using Nanos = int64_t;

inline constexpr Nanos kMicrosecond = 1'000;
inline constexpr Nanos kMillisecond = 1'000'000;
inline constexpr Nanos kSecond = 1'000'000'000;
inline constexpr Nanos kNever = std::numeric_limits<Nanos>::max();

// kNever stands for no timer at all. As in Go, even the longest wait has a
// timer, which holds back a report of deadlock. So the moment of every wait
// passes through here.
constexpr Nanos ShortOfNever(Nanos when) {
  return when == kNever ? kNever - 1 : when;
}

// The kernel's clock, which std::chrono::steady_clock reads too. Positive.
Nanos RealNow();

// What to add to `RealNow` to get the nanoseconds since 1970. It errs only on
// the low side, settles after a few calls, and then changes only when the
// system's date is set.
Nanos RealWallOffset();

constexpr Nanos SaturatingAdd(Nanos a, Nanos b) {
  Nanos sum = 0;
  if (!__builtin_add_overflow(a, b, &sum)) return sum;
  return b > 0 ? kNever : std::numeric_limits<Nanos>::min();
}

constexpr Nanos SaturatingSubtract(Nanos a, Nanos b) {
  Nanos difference = 0;
  if (!__builtin_sub_overflow(a, b, &difference)) return difference;
  return b < 0 ? kNever : std::numeric_limits<Nanos>::min();
}

// Saturates, and rounds up so that no wait is short. NaN counts as zero.
template <typename Rep, typename Period>
constexpr Nanos ToNanos(std::chrono::duration<Rep, Period> duration) {
  using Exact = std::chrono::duration<long double, std::nano>;
  constexpr Nanos kMin = std::numeric_limits<Nanos>::min();
  if constexpr (std::is_integral_v<Rep> &&
                std::ratio_divide<Period, std::nano>::den == 1) {
    Nanos nanos = 0;
    if (!__builtin_mul_overflow(duration.count(),
                                std::ratio_divide<Period, std::nano>::num,
                                &nanos)) {
      return nanos;
    }
    return duration.count() > 0 ? kNever : kMin;
  } else {
    const long double exact = Exact(duration).count();
    if (exact >= static_cast<long double>(kNever)) return kNever;
    if (exact <= static_cast<long double>(kMin)) return kMin;
    if (__builtin_isnan(exact)) return 0;
    const auto whole = static_cast<Nanos>(exact);
    return static_cast<long double>(whole) < exact ? whole + 1 : whole;
  }
}

// An absl::Duration. Argument-dependent lookup finds Abseil's function, so only
// those who use the type pay for its header.
template <typename D>
  requires requires(D duration) { ToInt64Nanoseconds(duration); }
constexpr Nanos ToNanos(D duration) {
  return ToInt64Nanoseconds(duration);
}

// Any std::chrono::duration, or an absl::Duration.
template <typename D>
concept DurationLike = requires(D duration) { internal::ToNanos(duration); };

}  // namespace gort::internal

namespace gort {

// The type of every parameter that takes a duration. It is rounded up to whole
// nanoseconds, and saturates at about 292 years either way.
struct AnyDuration {
  template <internal::DurationLike D>
  constexpr AnyDuration(D duration)  // NOLINT(google-explicit-constructor)
      : nanos(internal::ToNanos(duration)) {}

  int64_t nanos;
};

// The same for a public field, which reads as std::chrono::nanoseconds.
struct DurationField : std::chrono::nanoseconds {
  constexpr DurationField() : std::chrono::nanoseconds(0) {}
  template <internal::DurationLike D>
  constexpr DurationField(D value)  // NOLINT(google-explicit-constructor)
      : std::chrono::nanoseconds(internal::ToNanos(value)) {}
};

}  // namespace gort

#endif  // GORT_INTERNAL_BASE_CLOCK_H_
