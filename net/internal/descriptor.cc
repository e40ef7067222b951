#include "gort/net/internal/descriptor.h"

#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <utility>

#include "gort/internal/base/chaos.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/net/internal/failure.h"

namespace gort::net::internal {
namespace {

Nanos RealTime(time::Time deadline) {
  if (deadline.IsZero()) return gort::internal::kNever;
  if (!gort::internal::InBubble()) return deadline.time_since_epoch().count();
  return gort::internal::SaturatingAdd(gort::internal::RealNow(),
                                       time::Until(deadline).count());
}

}  // namespace

class [[nodiscard]] Descriptor::Use {
 public:
  Use(Descriptor& descriptor, gort::internal::Op operation)
      : descriptor_(descriptor) {
    gort::internal::SchedulePoint(operation, &descriptor);
    admitted_ = descriptor.Enter();
  }
  Use(const Use&) = delete;
  Use& operator=(const Use&) = delete;
  ~Use() {
    if (admitted_) descriptor_.Leave();
  }

  bool admitted() const { return admitted_; }

 private:
  Descriptor& descriptor_;
  bool admitted_;
};

Descriptor::~Descriptor() {
  if ((state_.load() & kClosing) == 0) Dispose().IgnoreError();
}

bool Descriptor::Enter() {
  const gort::internal::RaceHidden hidden;
  uint32_t state = state_.load();
  while ((state & kClosing) == 0) {
    if (state_.compare_exchange_weak(state, state + 1)) return true;
  }
  return false;
}

void Descriptor::Leave() {
  gort::internal::RaceRelease(&state_);
  const gort::internal::RaceHidden hidden;
  if (state_.fetch_sub(1) == (kClosing | 1)) gort::internal::Ready(*closer_);
}

absl::Status Descriptor::Perform(Direction direction,
                                 absl::FunctionRef<Outcome(int fd)> attempt,
                                 bool eager) {
  const bool reading = direction == Direction::kRead;
  const Use use(*this, reading ? gort::internal::Op::kNetRead
                               : gort::internal::Op::kNetWrite);
  if (!use.admitted()) return ErrClosed;
  Lane& lane = reading ? read_ : write_;
  const std::lock_guard hold(lane.turn);
  // `Await` may consume an event, so the knowledge must not outlive a failure.
  Outcome outcome = std::exchange(lane.last, Outcome::kDone);
  if (eager) outcome = Outcome::kDone;
  do {
    const Verdict verdict = poll_.Await(direction, outcome);
    if (verdict == Verdict::kClosed) return ErrClosed;
    if (verdict == Verdict::kTimedOut) return ErrDeadlineExceeded;
    gort::internal::ChaosPoint();
    outcome = attempt(fd_);
  } while (outcome == Outcome::kBlocked);
  lane.last = outcome;
  return absl::OkStatus();
}

absl::Status Descriptor::Control(absl::FunctionRef<void(int fd)> use) {
  const Use held(*this, gort::internal::Op::kNetControl);
  if (!held.admitted()) return ErrClosed;
  use(fd_);
  return absl::OkStatus();
}

absl::Status Descriptor::SetDeadline(Direction direction, time::Time deadline) {
  return Control(
      [&](int) { poll_.SetDeadline(direction, RealTime(deadline)); });
}

absl::Status Descriptor::Close() {
  gort::internal::SchedulePoint(gort::internal::Op::kNetClose, this);
  const uint32_t before = state_.fetch_or(kClosing);
  if ((before & kClosing) != 0) return ErrClosed;
  if (before > 1) WaitForUsers();
  gort::internal::RaceAcquire(&state_);
  return Dispose();
}

// The users are runnable once evicted, so the wait is short, and there is
// nothing to withdraw from: the last of them owes the wake-up.
void Descriptor::WaitForUsers() {
  poll_.Evict();
  gort::internal::ChaosPoint();
  closer_ = &gort::internal::PrepareToPark(
      gort::internal::WaitReason::kSemacquire, this);
  Leave();
  gort::internal::Park([] { return false; });
}

absl::Status Descriptor::Dispose() {
  poll_.Release(fd_);
  // Linux frees the number even when it reports EINTR, so never try again.
  if (::close(fd_) == 0 || errno == EINTR) return absl::OkStatus();
  return SystemError("close", errno);
}

}  // namespace gort::net::internal
