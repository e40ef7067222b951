// WhenReadable and WhenWritable.
//
// Every receive polls the descriptor first. While receivers are parked, the
// channel also gives the poller one duplicate to watch. The original would not
// do, for two reasons. epoll takes each number only once, and several channels
// may watch one descriptor. And the program may close and reuse the original,
// after which it could not be removed from epoll safely.

#include "gort/net/ready.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <utility>

#include "gort/chan/internal/channel.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/wait/poller.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/net/internal/descriptor.h"

namespace gort::net {
namespace {

using gort::internal::BubbleScope;
using gort::internal::Channel;
using gort::internal::Nanos;
using gort::internal::RaceHidden;
using gort::internal::SpinLock;
using gort::internal::SpinLockHolder;

static_assert(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT);

// How often to poll a descriptor that the poller cannot take.
constexpr Nanos kRetryPeriod = 5 * gort::internal::kMillisecond;

// Tells files apart. Empty for a descriptor that is not open.
using FileId = std::optional<std::pair<dev_t, ino_t>>;

FileId Identify(int fd) {
  struct stat status;
  if (::fstat(fd, &status) != 0) return std::nullopt;
  return std::pair(status.st_dev, status.st_ino);
}

// Closing any duplicate would release the process's record locks on the file.
// F_GETLK does not report a process's own locks, but F_OFD_GETLK does.
bool HasRecordLock(int fd) {
  struct flock lock = {};
  lock.l_type = F_WRLCK;
  return ::fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

// What a channel waits for.
struct Condition {
  bool Holds() const {
    const RaceHidden hidden;  // It is no race to close `fd` meanwhile.
    pollfd probe = {.fd = fd, .events = event, .revents = 0};
    const int ready =
        internal::Uninterrupted([&] { return ::poll(&probe, 1, 0); });
    // If poll is refused, a false alarm is better than waiting for ever.
    return ready != 0 || !file || Identify(fd) != file;
  }

  int fd = -1;
  short event = 0;
  FileId file = {};  // What `fd` was at first.
};

// Closes a channel once a condition holds, for as long as any receiver is
// parked. If it cannot have a duplicate, or epoll has no room, it polls the
// descriptor at intervals.
class Watch final : public gort::internal::Pollable,
                    public internal::Recycled<Watch>,
                    private gort::internal::Timer {
 public:
  static Watch& Begin(Condition condition, Channel& channel) {
    Watch& watch = Take();
    const RaceHidden hidden;
    if (!HasRecordLock(condition.fd)) {
      watch.copy_ = internal::Duplicate(condition.fd);
    }
    if (watch.copy_.valid()) condition.fd = watch.copy_.get();
    {
      const SpinLockHolder hold(watch.lock_);
      watch.condition_ = condition;
      watch.channel_ = &channel;
    }
    gort::internal::AdjustPollWaiters(1);
    if (!watch.copy_.valid() ||
        PollerAdd(condition.fd, condition.event, watch) != 0) {
      const BubbleScope real_time(nullptr);
      watch.Start(gort::internal::RealNow());
    }
    return watch;
  }

  void End() {
    const RaceHidden hidden;
    Stop();
    {
      const SpinLockHolder hold(lock_);  // Waits out an event's delivery.
      channel_ = nullptr;
    }
    if (copy_.valid()) gort::internal::PollerRemove(copy_.get());
    copy_ = internal::OwnedFd(-1);
    gort::internal::AdjustPollWaiters(-1);
    Recycle();
  }

 private:
  // An event is only a hint, so this looks for itself. If someone has read the
  // data first, the next data brings another event.
  void OnEvents(uint32_t /*events*/) noexcept override {
    const SpinLockHolder hold(lock_);
    if (channel_ != nullptr && condition_.Holds()) channel_->CloseOpen();
  }

  Nanos Fire(Nanos now) noexcept override {
    OnEvents(0);
    return now + kRetryPeriod;
  }

  internal::OwnedFd copy_{-1};
  SpinLock lock_;  // Guards these two, and comes before the channel's lock.
  Condition condition_;
  Channel* channel_ = nullptr;
};

class ReadinessSource final : public gort::internal::ChannelSource {
 public:
  ReadinessSource(Condition condition, Channel& channel)
      : condition_(condition), channel_(channel) {}

  // A goroutine that its bubble abandons never ends its wait.
  ~ReadinessSource() override {
    const RaceHidden hidden;
    if (watch_ != nullptr) watch_->End();
  }

  void Refresh() override {
    if (condition_.Holds()) channel_.CloseOpen();
  }

  // The first receiver begins the watch, and the last ends it. Others need not
  // wait until it has begun: epoll reports a condition that holds already. And
  // none of them can be the last meanwhile, since the first still counts.
  void BeginWait() override {
    if (const SpinLockHolder hold(lock_); receivers_++ > 0) return;
    Watch& watch = Watch::Begin(condition_, channel_);
    const SpinLockHolder hold(lock_);
    watch_ = &watch;
  }

  void EndWait() override {
    lock_.Lock();
    Watch* const watch =
        --receivers_ == 0 ? std::exchange(watch_, nullptr) : nullptr;
    lock_.Unlock();
    if (watch != nullptr) watch->End();
  }

 private:
  const Condition condition_;
  Channel& channel_;
  SpinLock lock_;  // Guards these two.
  int receivers_ = 0;
  Watch* watch_ = nullptr;
};

RecvChan<Unit> When(int fd, short event) {
  // The world outside ends the wait, so it must not pass for a durable one.
  const BubbleScope outside(nullptr);
  const Chan<Unit> ready = MakeChan<Unit>();
  Channel& channel = *ChannelOf(ready);
  channel.AdoptSource(new ReadinessSource({fd, event, Identify(fd)}, channel));
  return ready;
}

}  // namespace

RecvChan<Unit> WhenReadable(int fd) { return When(fd, POLLIN); }

RecvChan<Unit> WhenWritable(int fd) { return When(fd, POLLOUT); }

}  // namespace gort::net
