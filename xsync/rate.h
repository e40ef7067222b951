// A token bucket, as in golang.org/x/time/rate.
//
//   const auto limiter = rate::NewLimiter(rate::Every(100ms), /*burst=*/5);
//
//   if (!limiter.Allow()) return TooManyRequests();
//   if (absl::Status err = limiter.Wait(ctx); !err.ok()) return err;
//
// The bucket starts full, holds `burst` tokens, and gains `limit` of them a
// second. An event takes a token. Calls that take a time act as if it were now.
//
// Calls that can wait: Wait, WaitN and Sometimes::Do.

#ifndef GORT_XSYNC_RATE_H_
#define GORT_XSYNC_RATE_H_

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "gort/context/context.h"
#include "gort/sync/mutex.h"
#include "gort/time/time.h"

namespace gort::internal {
class TokenBucket;
struct TokenLoan;
}  // namespace gort::internal

namespace gort::rate {

// Events a second. At 0 or less the bucket never refills. NaN panics.
using Limit = double;

// Allows every event, whatever the burst.
inline constexpr Limit Inf = std::numeric_limits<Limit>::max();

inline constexpr time::Duration InfDuration = time::Duration::max();

// One event in each `interval`; Inf unless that is positive.
constexpr Limit Every(AnyDuration interval) {
  return interval.nanos > 0 ? 1e9 / static_cast<Limit>(interval.nanos) : Inf;
}

// Tokens that were taken ahead of their time. A copyable handle.
class [[nodiscard]] Reservation {
 public:
  Reservation() = default;

  // False if it asked for more than the burst, and so took nothing.
  [[nodiscard]] bool OK() const { return loan_ != nullptr; }

  // How long to wait before acting; InfDuration unless OK.
  time::Duration Delay() const { return DelayFrom(time::Now()); }
  time::Duration DelayFrom(time::Time now) const;

  // If its time has not passed, gives back the tokens that later reservations
  // do not count on. Only the first call does anything.
  void Cancel() const;
  void CancelAt(time::Time now) const;

 private:
  friend class Limiter;

  Reservation(std::shared_ptr<internal::TokenBucket> bucket,
              std::shared_ptr<internal::TokenLoan> loan)
      : bucket_(std::move(bucket)), loan_(std::move(loan)) {}

  std::shared_ptr<internal::TokenBucket> bucket_;
  std::shared_ptr<internal::TokenLoan> loan_;
};

// A copyable handle, null by default, that is safe for concurrent use.
class Limiter {
 public:
  Limiter() = default;
  Limiter(std::nullptr_t) {}  // NOLINT(google-explicit-constructor)
  Limiter(rate::Limit limit, int64_t burst);

  // Takes the tokens if they are there now.
  [[nodiscard]] bool Allow() const;
  [[nodiscard]] bool AllowN(time::Time now, int64_t n) const;

  // Takes the tokens, though they may have yet to come.
  Reservation Reserve() const;
  Reservation ReserveN(time::Time now, int64_t n) const;

  // Takes the tokens, and blocks until they have come. Fails at once, and takes
  // none, if `n` exceeds the burst, if `ctx` is done, or if its deadline is too
  // soon. If `ctx` ends the wait, it cancels the reservation.
  absl::Status Wait(const context::Context& ctx) const { return WaitN(ctx, 1); }
  absl::Status WaitN(const context::Context& ctx, int64_t n) const;

  // Reservations and waits that exist keep their times.
  void SetLimit(rate::Limit limit) const;
  void SetLimitAt(time::Time now, rate::Limit limit) const;
  void SetBurst(int64_t burst) const;
  void SetBurstAt(time::Time now, int64_t burst) const;

  rate::Limit Limit() const;
  int64_t Burst() const;
  // Negative while reservations wait.
  double Tokens() const;
  double TokensAt(time::Time now) const;

  explicit operator bool() const { return bucket_ != nullptr; }
  bool operator==(const Limiter&) const = default;

 private:
  internal::TokenBucket& bucket() const;

  std::shared_ptr<internal::TokenBucket> bucket_;
};

[[nodiscard]] inline Limiter NewLimiter(Limit limit, int64_t burst) {
  return Limiter(limit, burst);
}

// Does something now and then, such as logging a frequent event.
//
//   static rate::Sometimes sometimes = {.First = 3, .Interval = 10s};
//   sometimes.Do([&] { LOG(WARNING) << "dropped a message"; });
//
// The first Do always runs its function. A later one does if any of the three
// fields allows it, so with none set the function runs exactly once.
struct Sometimes {
  int64_t First = 0;  // Allows the first so many calls.
  int64_t Every = 0;  // Allows one call in so many, starting with the first.
  // Allows a call so long after the last run ended.
  DurationField Interval = {};

  // Calls take turns, so `fn` must not call Do of the same Sometimes.
  void Do(absl::FunctionRef<void()> fn);

  // Do's own. It is a public field only so that the others can be set by name.
  class History {
    friend struct Sometimes;

    sync::Mutex mu_;  // Guards the rest.
    int64_t calls_ = 0;
    time::Time last_run_;
  } history = {};
};

}  // namespace gort::rate

#endif  // GORT_XSYNC_RATE_H_
