#include "gort/xsync/rate.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/errors/errors.h"
#include "gort/time/time.h"
#include "gort/time/timeout.h"
#include "gort/xsync/internal/token_bucket.h"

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
  const Limiter self = *this;  // The handle may be reassigned during the wait.
  const auto refusal = [n](absl::StatusCode code, const auto&... reason) {
    return errors::New(code, absl::StrCat("rate: Wait(n=", n, ") ", reason...));
  };
  if (const int64_t burst = Burst(); n > burst && Limit() != Inf) {
    return refusal(absl::StatusCode::kInvalidArgument,
                   "exceeds limiter's burst ", burst);
  }
  if (absl::Status err = ctx.Err(); !err.ok()) return err;
  std::optional<TokenLoan> loan = self.bucket().Borrow(
      std::nullopt, n, ctx.Deadline().value_or(kEndOfTime));
  if (!loan) {
    return refusal(absl::StatusCode::kDeadlineExceeded,
                   "would exceed context deadline");
  }
  if (!loan->due.After(time::Now()) ||
      Select(time::Deadline(loan->due), Recv(ctx.Done())) == 0) {
    return absl::OkStatus();
  }
  self.bucket().Cancel(std::nullopt, *loan);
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

}  // namespace gort::rate
