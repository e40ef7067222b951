#include "gort/net/internal/poll_descriptor.h"

#include <sys/epoll.h>

#include <cerrno>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "gort/internal/base/chaos.h"
#include "gort/internal/sched/wait/park.h"

namespace gort::net::internal {
namespace {

using gort::internal::kNever;
using gort::internal::SpinLockHolder;
using gort::internal::Waiter;

constexpr uint32_t kBroken = EPOLLHUP | EPOLLERR;
constexpr uint32_t kIrregular = kBroken | EPOLLRDHUP | EPOLLPRI;
constexpr uint32_t kReadable = kIrregular | EPOLLIN;
constexpr uint32_t kWritable = kBroken | EPOLLOUT;

void Wake(Waiter* waiter) {
  if (waiter != nullptr) gort::internal::Ready(*waiter);
}

}  // namespace

PollDescriptor* PollDescriptor::Open(int fd) {
  PollDescriptor& poll = Take();
  poll.Reset();
  if (const int error = PollerAdd(fd, kReadable | kWritable, poll)) {
    poll.Recycle();
    errno = error;
    return nullptr;
  }
  return &poll;
}

void PollDescriptor::Reset() {
  SpinLockHolder hold(lock_);
  read_ = write_ = Side{};
  evicted_ = irregular_ = false;
}

void PollDescriptor::Release(int fd) {
  // Closing is not enough: epoll watches on while any duplicate is open.
  gort::internal::PollerRemove(fd);
  Recycle();
}

Verdict PollDescriptor::Await(Direction direction, Outcome last) {
  Side& side = SideOf(direction);
  lock_.Lock();
  std::optional<Verdict> verdict = Judge(side, last);
  while (!verdict) {
    const bool expired = !ParkAndUnlock(side);
    lock_.Lock();
    // An event beats a deadline that passed while we were runnable. And a read
    // that skipped its call makes it before it times out: the data may have
    // been there all along, with nobody polling.
    if (!evicted_ && (side.ready || (expired && last == Outcome::kDrained))) {
      side.ready = false;
      verdict = Verdict::kProceed;
    } else {
      verdict = Judge(side, last);
    }
  }
  lock_.Unlock();
  return *verdict;
}

// Returns nothing if the caller must wait.
std::optional<Verdict> PollDescriptor::Judge(Side& side, Outcome last) {
  if (evicted_) return Verdict::kClosed;
  if (side.deadline != kNever && side.deadline <= gort::internal::RealNow()) {
    return Verdict::kTimedOut;
  }
  if (std::exchange(side.ready, false) || last == Outcome::kDone ||
      (last == Outcome::kDrained && irregular_)) {
    return Verdict::kProceed;
  }
  return std::nullopt;
}

// Returns false if the deadline ended the wait. The timer lives on the parked
// stack, so a deadline costs none unless its operation blocks.
bool PollDescriptor::ParkAndUnlock(Side& side) {
  side.waiter =
      &gort::internal::PrepareToPark(gort::internal::WaitReason::kIoWait, this);
  const Nanos deadline = side.deadline;
  lock_.Unlock();
  gort::internal::ChaosPoint();

  gort::internal::AdjustPollWaiters(1);
  const absl::Cleanup uncount = [] { gort::internal::AdjustPollWaiters(-1); };
  const auto withdraw = [&] {
    SpinLockHolder hold(lock_);
    return std::exchange(side.waiter, nullptr) != nullptr;
  };
  return gort::internal::ParkUntilRealTime(deadline, withdraw);
}

void PollDescriptor::SetDeadline(Direction direction, Nanos deadline) {
  Side& side = SideOf(direction);
  lock_.Lock();
  const bool changed = std::exchange(side.deadline, deadline) != deadline;
  // The waiter judges again, and parks with a new timer.
  Waiter* const waiter =
      changed ? std::exchange(side.waiter, nullptr) : nullptr;
  lock_.Unlock();
  Wake(waiter);
}

void PollDescriptor::Evict() {
  lock_.Lock();
  evicted_ = true;
  Waiter* const reader = std::exchange(read_.waiter, nullptr);
  Waiter* const writer = std::exchange(write_.waiter, nullptr);
  lock_.Unlock();
  Wake(reader);
  Wake(writer);
}

void PollDescriptor::OnEvents(uint32_t events) noexcept {
  const auto signal = [events](Side& side, uint32_t mask) -> Waiter* {
    if ((events & mask) == 0) return nullptr;
    side.ready = true;
    return std::exchange(side.waiter, nullptr);
  };
  Waiter* reader = nullptr;
  Waiter* writer = nullptr;
  {
    SpinLockHolder hold(lock_);
    if ((events & kIrregular) != 0) irregular_ = true;
    reader = signal(read_, kReadable);
    writer = signal(write_, kWritable);
  }
  Wake(reader);
  Wake(writer);
}

}  // namespace gort::net::internal
