#include "gort/net/internal/descriptor.h"

#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/internal/base/chaos.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/net/errors.h"

namespace gort::net::internal {
namespace {

using gort::internal::kNever;
using gort::internal::Op;
using gort::internal::SpinLockHolder;
using gort::internal::Waiter;

constexpr uint32_t kBroken = EPOLLHUP | EPOLLERR;
constexpr uint32_t kIrregular = kBroken | EPOLLRDHUP | EPOLLPRI;
constexpr uint32_t kReadable = kIrregular | EPOLLIN;
constexpr uint32_t kWritable = kBroken | EPOLLOUT;

constexpr int kPollMilliseconds = 5;

void Wake(Waiter* waiter) {
  if (waiter != nullptr) gort::internal::Ready(*waiter);
}

Nanos RealTime(time::Time deadline) {
  if (deadline.IsZero()) return kNever;
  if (!gort::internal::InBubble()) return deadline.time_since_epoch().count();
  return gort::internal::SaturatingAdd(gort::internal::RealNow(),
                                       time::Until(deadline).count());
}

}  // namespace

PollDescriptor& PollDescriptor::New() {
  PollDescriptor& poll = Take();
  const SpinLockHolder hold(poll.lock_);
  poll.read_ = poll.write_ = Side{};
  poll.irregular_ = false;
  return poll;
}

int PollDescriptor::Watch(int fd) {
  return PollerAdd(fd, kReadable | kWritable, *this);
}

bool PollDescriptor::Await(Direction direction, Attempt last) {
  Side& side = SideOf(direction);
  const auto has_time = [&] {
    return side.deadline == kNever || side.deadline > gort::internal::RealNow();
  };
  lock_.Lock();
  bool proceeds = has_time();
  while (proceeds && !side.ready && last != Attempt::kDone &&
         !(last == Attempt::kDrained && irregular_)) {
    const bool expired = !ParkAndUnlock(side);
    lock_.Lock();
    // A read that skipped its system call makes it before it times out: the
    // data may have been there all along, while the scheduler was too busy to
    // poll.
    if (expired && last == Attempt::kDrained) break;
    // An event wins over a deadline that passed while this goroutine waited for
    // a P.
    proceeds = side.ready || has_time();
  }
  if (proceeds) side.ready = false;
  lock_.Unlock();
  return proceeds;
}

// Returns false if the deadline ended the wait. The timer lives on the parked
// stack, so a deadline costs no timer unless an operation blocks.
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
  // The waiter looks again, and parks with a new timer.
  Waiter* const waiter =
      changed ? std::exchange(side.waiter, nullptr) : nullptr;
  lock_.Unlock();
  Wake(waiter);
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

Descriptor::~Descriptor() {
  if ((state_.load() & kClosing) == 0) Dispose().IgnoreError();
  poll_.Recycle();
}

template <typename Use>
bool Descriptor::WhileOpen(Use use) {
  {
    const gort::internal::RaceHidden hidden;
    uint32_t state = state_.load();
    do {
      if ((state & kClosing) != 0) return false;
    } while (!state_.compare_exchange_weak(state, state + 1));
  }
  const absl::Cleanup leave = [this] { Leave(); };
  use();
  return true;
}

void Descriptor::Leave() {
  gort::internal::RaceRelease(&state_);
  const gort::internal::RaceHidden hidden;
  if (state_.fetch_sub(1) == (kClosing | 1)) gort::internal::Ready(*closer_);
}

// A duplicate of a descriptor, which is in epoll for as long as this lives.
class Descriptor::WatchedCopy {
 public:
  explicit WatchedCopy(int fd) : copy_(Duplicate(fd)) {}
  ~WatchedCopy() {
    if (copy_.valid()) gort::internal::PollerRemove(copy_.get());
  }

  int get() const { return copy_.get(); }

 private:
  const OwnedFd copy_;
};

// epoll watches a file, not a number, and takes each number only once. A
// program may put another file in a standard stream's place at any time, with
// dup2, or give the stream a second Descriptor. So each wait for one of those
// three watches a `copy` of its own.
absl::Status Descriptor::WatchWhileInUse(std::optional<WatchedCopy>& copy) {
  if (watched_.load(std::memory_order_relaxed)) return absl::OkStatus();
  const int fd = fd_ <= STDERR_FILENO ? copy.emplace(fd_).get() : fd_;
  if (fd < 0) return errors::FromErrno(errno, "dup");
  const int error = poll_.Watch(fd);
  // EEXIST here means that the other direction has just done the same.
  if (error != 0 && error != EEXIST) {
    return errors::FromErrno(error, "epoll_ctl");
  }
  // Relaxed: a stale value costs a system call, and `state_` orders Dispose.
  watched_.store(fd == fd_, std::memory_order_relaxed);
  return absl::OkStatus();
}

absl::Status Descriptor::Watch() {
  std::optional<WatchedCopy> copy;
  absl::Status err;
  return WhileOpen([&] { err = WatchWhileInUse(copy); }) ? err : ErrClosed;
}

absl::Status Descriptor::Perform(Direction direction,
                                 absl::FunctionRef<Attempt(int fd)> attempt,
                                 bool eager) {
  const bool reading = direction == Direction::kRead;
  gort::internal::SchedulePoint(reading ? Op::kNetRead : Op::kNetWrite, this);
  Lane& lane = reading ? read_ : write_;
  const std::lock_guard hold(lane.turn);
  // `Await` may consume an event and then fail. So kDrained is forgotten here,
  // and only a completed operation records it again.
  Attempt last = std::exchange(lane.last, Attempt::kDone);
  if (eager) last = Attempt::kDone;
  std::optional<WatchedCopy> copy;
  absl::Status err;
  do {
    const bool in_time = poll_.Await(direction, last);
    gort::internal::ChaosPoint();
    const bool open = WhileOpen([&] {
      if (!in_time) return;
      last = attempt(fd_);
      if (last != Attempt::kBlocked) return;
      err = WatchWhileInUse(copy);
      if (!copy || copy->get() >= 0) return;
      // A standard stream must work even when no descriptor is free for a copy.
      // This thread waits for it then, briefly so as to notice a deadline.
      const short event = reading ? POLLIN : POLLOUT;
      pollfd probe = {.fd = fd_, .events = event, .revents = 0};
      Blocking([&] { ::poll(&probe, 1, kPollMilliseconds); });
      poll_.OnEvents(reading ? EPOLLIN : EPOLLOUT);
      err = absl::OkStatus();
    });
    if (!open) return ErrClosed;
    if (!in_time) return ErrDeadlineExceeded;
  } while (last == Attempt::kBlocked && err.ok());
  if (!err.ok()) return err;
  // No event would come for a descriptor that the poller does not keep.
  if (watched_.load(std::memory_order_relaxed)) lane.last = last;
  return absl::OkStatus();
}

absl::Status Descriptor::Control(absl::FunctionRef<void(int fd)> use) {
  gort::internal::SchedulePoint(Op::kNetControl, this);
  return WhileOpen([&] { use(fd_); }) ? absl::OkStatus() : ErrClosed;
}

absl::Status Descriptor::SetDeadline(Direction direction, time::Time deadline) {
  return Control(
      [&](int) { poll_.SetDeadline(direction, RealTime(deadline)); });
}

absl::Status Descriptor::Close() {
  gort::internal::SchedulePoint(Op::kNetClose, this);
  const uint32_t before = state_.fetch_or(kClosing);
  if ((before & kClosing) != 0) return ErrClosed;
  // To whoever waits, or is about to, this is a hang-up. Its next attempt then
  // finds kClosing.
  poll_.OnEvents(kBroken);
  if (before > 1) {
    // Others are in the middle of a system call or a callback. The last of them
    // owes this goroutine a wake-up, so there is nothing to withdraw from.
    const gort::internal::KeepThread same_thread;
    gort::internal::ChaosPoint();
    closer_ = &gort::internal::PrepareToPark(
        gort::internal::WaitReason::kSemacquire, this);
    Leave();
    gort::internal::Park([] { return false; });
  }
  gort::internal::RaceAcquire(&state_);
  return Dispose();
}

absl::Status Descriptor::Dispose() {
  // Closing is not enough: epoll watches on while any duplicate is open.
  if (watched_) gort::internal::PollerRemove(fd_);
  // Linux frees the number even when it reports EINTR, so never try again.
  if (::close(fd_) == 0 || errno == EINTR) return absl::OkStatus();
  return errors::FromErrno(errno);
}

}  // namespace gort::net::internal
