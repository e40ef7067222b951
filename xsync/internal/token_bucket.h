// The arithmetic of rate::Limiter.

#ifndef GORT_XSYNC_INTERNAL_TOKEN_BUCKET_H_
#define GORT_XSYNC_INTERNAL_TOKEN_BUCKET_H_

#include <cstdint>
#include <optional>

#include "gort/sync/sync.h"
#include "gort/time/time.h"

namespace gort::internal {

struct TokenLoan {
  time::Time due;  // When its tokens will have come.
  double limit;    // As it was then.
  int64_t tokens;  // 0 once it is canceled. Guarded by the bucket's lock.
};

// A time that is not given is read under the lock. One that was read before
// could precede `updated_`, and the span between would refill the bucket twice.
class TokenBucket {
 public:
  using When = std::optional<time::Time>;

  TokenBucket(double limit, int64_t burst);

  // Nothing if `n` exceeds the burst, or would be due after `latest`, by
  // default now.
  std::optional<TokenLoan> Borrow(When when, int64_t n, When latest);
  void Cancel(When when, TokenLoan& loan);

  void SetLimit(When when, double limit);
  void SetBurst(When when, int64_t burst);

  double limit();
  int64_t burst();
  double Level(When when);

 private:
  double LevelAt(time::Time now) const;
  void Refill(time::Time now);

  sync::Mutex mu_;  // Guards what follows.
  double limit_;
  int64_t burst_;
  double level_;  // As of `updated_`. Negative while loans are not yet due.
  time::Time updated_;
  time::Time last_due_;  // Of the latest loan.
};

}  // namespace gort::internal

#endif  // GORT_XSYNC_INTERNAL_TOKEN_BUCKET_H_
