#include "gort/xsync/internal/token_bucket.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <limits>
#include <mutex>
#include <optional>
#include <utility>

#include "gort/panic.h"
#include "gort/time/time.h"

namespace gort::internal {
namespace {

double Checked(double limit) {
  if (std::isnan(limit)) throw Panic("rate: the limit is not a number");
  return std::min(limit, std::numeric_limits<double>::max());
}

bool IsUnlimited(double limit) {
  return limit == std::numeric_limits<double>::max();
}

time::Time Resolve(TokenBucket::When when) {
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

TokenBucket::TokenBucket(double limit, int64_t burst)
    : limit_(Checked(limit)),
      burst_(burst),
      level_(static_cast<double>(burst)) {}

std::optional<TokenLoan> TokenBucket::Borrow(When when, int64_t n,
                                             When latest) {
  const std::lock_guard hold(mu_);
  const time::Time now = Resolve(when);
  if (IsUnlimited(limit_)) return TokenLoan{now, limit_, 0};
  const double level = LevelAt(now) - static_cast<double>(n);
  const time::Time due = now + TimeFor(-level, limit_);
  if (n > burst_ || due.After(latest.value_or(now))) return std::nullopt;
  level_ = level;
  updated_ = now;
  last_due_ = due;
  return TokenLoan{due, limit_, n};
}

void TokenBucket::Cancel(When when, TokenLoan& loan) {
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

void TokenBucket::SetLimit(When when, double limit) {
  const std::lock_guard hold(mu_);
  Refill(Resolve(when));
  limit_ = Checked(limit);
}

void TokenBucket::SetBurst(When when, int64_t burst) {
  const std::lock_guard hold(mu_);
  Refill(Resolve(when));
  burst_ = burst;
}

double TokenBucket::limit() {
  const std::lock_guard hold(mu_);
  return limit_;
}

int64_t TokenBucket::burst() {
  const std::lock_guard hold(mu_);
  return burst_;
}

double TokenBucket::Level(When when) {
  const std::lock_guard hold(mu_);
  return LevelAt(Resolve(when));
}

double TokenBucket::LevelAt(time::Time now) const {
  const time::Duration idle = std::max(now - updated_, time::Duration::zero());
  return std::min(level_ + TokensIn(idle, limit_), static_cast<double>(burst_));
}

void TokenBucket::Refill(time::Time now) {
  level_ = LevelAt(now);
  updated_ = now;
}

}  // namespace gort::internal
