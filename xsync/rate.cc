#include "gort/xsync/rate.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/errors/errors.h"
#include "gort/internal/base/upcalls.h"
#include "gort/panic.h"
#include "gort/time/time.h"
#include "gort/time/timeout.h"
#include "gort/xsync/internal/brief_lock.h"

namespace gort::internal {

// Tokens that were taken from a bucket, perhaps before they were there.
struct TokenLoan {
  time::Time due;  // When its tokens will have come.
  double limit;    // As it was then.
  bool early;      // Whether they had yet to come.
  int64_t tokens;  // 0 once it is canceled. Guarded by the bucket's lock.
};

namespace {

double Checked(double limit) {
  if (std::isnan(limit)) throw Panic("rate: the limit is not a number");
  return std::min(limit, std::numeric_limits<double>::max());
}

bool IsUnlimited(double limit) {
  return limit == std::numeric_limits<double>::max();
}

time::Time Resolve(std::optional<time::Time> when) {
  return when ? *when : time::Now();
}

double TokensIn(time::Duration span, double limit) {
  return limit > 0 ? std::chrono::duration<double>(span).count() * limit : 0;
}

// Rounded down, so that an error in the last bit of `tokens` delays nobody.
time::Duration TimeFor(double tokens, double limit) {
  if (tokens <= 0) return time::Duration::zero();
  if (limit <= 0) return time::Duration::max();
  return time::Duration(ToNanos(std::chrono::duration<double, std::nano>(
      std::floor(tokens / limit * 1e9))));
}

}  // namespace

// The arithmetic of a Limiter. If a call is given no time, it reads the clock
// under the lock. A reading from before the lock could precede `updated_`, and
// the span between the two would refill the bucket twice.
class TokenBucket {
 public:
  using When = std::optional<time::Time>;

  TokenBucket(double limit, int64_t burst)
      : limit_(Checked(limit)),
        burst_(burst),
        level_(static_cast<double>(burst)) {}

  // Nothing if `n` exceeds the burst, or would be due after `latest`, by
  // default now.
  std::optional<TokenLoan> Borrow(When when, int64_t n, When latest) {
    const std::lock_guard hold(mu_);
    const time::Time now = Resolve(when);
    if (IsUnlimited(limit_)) return TokenLoan{now, limit_, false, 0};
    const double level = LevelAt(now) - static_cast<double>(n);
    const time::Time due = now + TimeFor(-level, limit_);
    if (n > burst_ || due.After(latest.value_or(now))) return std::nullopt;
    level_ = level;
    updated_ = now;
    last_due_ = due;
    return TokenLoan{due, limit_, due.After(now), n};
  }

  void Cancel(When when, TokenLoan& loan) {
    const std::lock_guard hold(mu_);
    const time::Time now = Resolve(when);
    const auto tokens = static_cast<double>(std::exchange(loan.tokens, 0));
    if (tokens == 0 || IsUnlimited(limit_) || loan.due.Before(now)) return;
    // Later loans keep their times, which already spend this much of it.
    const double refund = tokens - TokensIn(last_due_ - loan.due, loan.limit);
    if (refund <= 0) return;
    Refill(now);
    level_ = std::min(level_ + refund, static_cast<double>(burst_));
    const time::Time previous = loan.due - TimeFor(tokens, loan.limit);
    if (loan.due == last_due_ && !previous.Before(now)) last_due_ = previous;
  }

  void SetLimit(When when, double limit) {
    limit = Checked(limit);
    const std::lock_guard hold(mu_);
    Refill(Resolve(when));
    limit_ = limit;
  }

  void SetBurst(When when, int64_t burst) {
    const std::lock_guard hold(mu_);
    Refill(Resolve(when));
    burst_ = burst;
  }

  double limit() {
    const std::lock_guard hold(mu_);
    return limit_;
  }

  int64_t burst() {
    const std::lock_guard hold(mu_);
    return burst_;
  }

  double Level(When when) {
    const std::lock_guard hold(mu_);
    return LevelAt(Resolve(when));
  }

 private:
  double LevelAt(time::Time now) const {
    const time::Duration idle =
        std::max(now - updated_, time::Duration::zero());
    return std::min(level_ + TokensIn(idle, limit_),
                    static_cast<double>(burst_));
  }

  void Refill(time::Time now) {
    level_ = LevelAt(now);
    updated_ = now;
  }

  BriefLock mu_;  // Guards what follows.
  double limit_;
  int64_t burst_;
  double level_;  // As of `updated_`. Negative while loans are not yet due.
  time::Time updated_;
  time::Time last_due_;  // Of the latest loan.
};

}  // namespace gort::internal

namespace gort::rate {
namespace {

using ::gort::internal::TokenBucket;
using ::gort::internal::TokenLoan;

constexpr time::Time kEndOfTime(InfDuration);

std::shared_ptr<TokenLoan> Shared(std::optional<TokenLoan> loan) {
  return loan ? std::make_shared<TokenLoan>(*loan) : nullptr;
}

}  // namespace

time::Duration Reservation::DelayFrom(time::Time now) const {
  if (!OK()) return InfDuration;
  return std::max(loan_->due - now, time::Duration::zero());
}

void Reservation::Cancel() const {
  if (OK()) bucket_->Cancel(std::nullopt, *loan_);
}

void Reservation::CancelAt(time::Time now) const {
  if (OK()) bucket_->Cancel(now, *loan_);
}

Limiter::Limiter(rate::Limit limit, int64_t burst)
    : bucket_(std::make_shared<TokenBucket>(limit, burst)) {}

TokenBucket& Limiter::bucket() const { return *internal::NotNil(bucket_); }

bool Limiter::Allow() const {
  return bucket().Borrow(std::nullopt, 1, std::nullopt).has_value();
}

bool Limiter::AllowN(time::Time now, int64_t n) const {
  return bucket().Borrow(now, n, now).has_value();
}

Reservation Limiter::Reserve() const {
  return {bucket_, Shared(bucket().Borrow(std::nullopt, 1, kEndOfTime))};
}

Reservation Limiter::ReserveN(time::Time now, int64_t n) const {
  return {bucket_, Shared(bucket().Borrow(now, n, kEndOfTime))};
}

absl::Status Limiter::WaitN(const context::Context& ctx, int64_t n) const {
  const absl::Status done = ctx.Err();
  std::optional<TokenLoan> loan;
  if (done.ok()) {
    loan =
        bucket().Borrow(std::nullopt, n, ctx.Deadline().value_or(kEndOfTime));
  }
  if (!loan) {
    const auto refusal = [n](absl::StatusCode code, const auto&... reason) {
      return errors::New(code,
                         absl::StrCat("rate: Wait(n=", n, ") ", reason...));
    };
    if (const int64_t burst = Burst(); n > burst && Limit() != Inf) {
      return refusal(absl::StatusCode::kInvalidArgument,
                     "exceeds limiter's burst ", burst);
    }
    if (!done.ok()) return done;
    return refusal(absl::StatusCode::kDeadlineExceeded,
                   "would exceed context deadline");
  }
  if (!loan->early) return absl::OkStatus();
  const std::shared_ptr<TokenBucket> held = internal::Retain(bucket_);
  if (Select(time::Deadline(loan->due), Recv(ctx.Done())) == 0) {
    return absl::OkStatus();
  }
  held->Cancel(std::nullopt, *loan);
  return ctx.Err();
}

void Limiter::SetLimit(rate::Limit limit) const {
  bucket().SetLimit(std::nullopt, limit);
}

void Limiter::SetLimitAt(time::Time now, rate::Limit limit) const {
  bucket().SetLimit(now, limit);
}

void Limiter::SetBurst(int64_t burst) const {
  bucket().SetBurst(std::nullopt, burst);
}

void Limiter::SetBurstAt(time::Time now, int64_t burst) const {
  bucket().SetBurst(now, burst);
}

Limit Limiter::Limit() const { return bucket().limit(); }
int64_t Limiter::Burst() const { return bucket().burst(); }
double Limiter::Tokens() const { return bucket().Level(std::nullopt); }
double Limiter::TokensAt(time::Time now) const { return bucket().Level(now); }

void Sometimes::Do(absl::FunctionRef<void()> fn) {
  const std::lock_guard hold(history.mu_);
  const int64_t earlier = history.calls_;
  if (earlier < std::max<int64_t>(First, 1) ||
      (Every > 0 && earlier % Every == 0) ||
      (Interval.count() > 0 && time::Since(history.last_run_) >= Interval)) {
    fn();
    history.last_run_ = time::Now();
  }
  ++history.calls_;
}

}  // namespace gort::rate
