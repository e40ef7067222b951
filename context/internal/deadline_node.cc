#include "gort/context/internal/deadline_node.h"

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "gort/context/internal/cancel_node.h"
#include "gort/context/internal/node.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/ref_ptr.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/time/instant.h"

namespace gort::internal {

DeadlineNode::DeadlineNode(RefPtr<ContextNode> parent, time::Time deadline,
                           absl::Status cause)
    : CancelNode(std::move(parent), /*references=*/2, /*triggers=*/2),
      deadline_(deadline),
      cause_(std::move(cause)) {
  BecomeDeadlineSource();
}

void DeadlineNode::Arm(time::Time now) {
  // So short a time may have run out since `now` was read.
  if (deadline_ - now < time::Microsecond && deadline_ <= time::Now()) {
    return Expire();
  }
  RaceRelease(&deadline_);
  SpinLockHolder hold(lock_);
  if (!canceled()) Start(deadline_.time_since_epoch().count());
}

// Cancellation may free values and run a custom context's code, so it takes a
// goroutine.
Nanos DeadlineNode::Fire(Nanos /*now*/) noexcept {
  Spawn([self = RefPtr<DeadlineNode>::Share(this)] {
    RaceAcquire(&self->deadline_);
    self->Expire();
  });
  return kNever;
}

void DeadlineNode::Dropped() noexcept {
  Ref();
  static_cast<void>(Trigger::Adopt(*this));
}

void DeadlineNode::Expire() {
  Cancel({.kind = CancelReason::Kind::kDeadlineExceeded, .cause = cause_});
}

std::string DeadlineNode::Describe() const {
  return ".WithDeadline([" +
         absl::FormatDuration(absl::FromChrono(time::Until(deadline_))) + "])";
}

}  // namespace gort::internal
