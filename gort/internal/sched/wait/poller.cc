#include "gort/internal/sched/wait/poller.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstring>
#include <span>
#include <string>

#include "gort/internal/base/os.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/upcalls.h"

namespace gort::internal {
namespace {

// See `WaitUntil`.
constexpr Nanos kLongWait = 50 * kMillisecond;

constinit int epoll_fd = -1;
constinit int interrupt_fd = -1;
// Relaxed: it only paces sysmon.
alignas(kCacheLine) constinit std::atomic<Nanos> last_poll = 0;
constinit std::atomic<int> waiters = 0;

[[noreturn]] void FailForClosedDescriptor() {
  Fatal(
      "the program closed a descriptor of gort's poller: call closefrom and "
      "the like before the first use of gort");
}

// Moves a descriptor to a high number. If the program closes it by mistake, its
// next file must not get that number, or the poller would write to the file.
// The number stays below 64, since growing the kernel's table of descriptors
// takes milliseconds once there are threads.
int MoveOutOfTheWay(int fd) {
  constexpr int kRarelyReached = 62;
  const int moved = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, kRarelyReached);
  if (moved < 0) return MoveAboveStandardStreams(fd);
  close(fd);
  return moved;
}

// The interrupt's events have no Pollable.
int Control(int operation, int fd, uint32_t events, Pollable* pollable) {
  epoll_event event = {.events = events, .data = {.ptr = pollable}};
  return epoll_ctl(epoll_fd, operation, fd, &event) == 0 ? 0 : errno;
}

// The raw call is no cancellation point, and no sanitizer takes it for an edge.
int Wait(std::span<epoll_event> events, int milliseconds) {
  return static_cast<int>(syscall(SYS_epoll_pwait, epoll_fd, events.data(),
                                  events.size(), milliseconds, nullptr, 0L));
}

// epoll counts in milliseconds, and ppoll in nanoseconds, but after ppoll the
// events take a second call to fetch. So a long wait, which an event will most
// likely end, spends its whole milliseconds in epoll.
int WaitUntil(std::span<epoll_event> events, Nanos deadline) {
  if (deadline == kNever) return Wait(events, -1);
  for (;;) {
    const Nanos left = std::max<Nanos>(SaturatingAdd(deadline, -RealNow()), 0);
    if (left < kLongWait) {
      const timespec timeout = ToTimespec(left);
      pollfd readable = {.fd = epoll_fd, .events = POLLIN, .revents = 0};
      const int ready = ppoll(&readable, 1, &timeout, nullptr);
      if (ready == 0) return 0;
      // Under a limit of no open files, as in a sandbox, ppoll watches none.
      const bool refused = ready < 0 && errno == EINVAL;
      return Wait(events,
                  refused ? static_cast<int>(left / kMillisecond) + 1 : 0);
    }
    const Nanos milliseconds = std::min<Nanos>(left / kMillisecond, INT_MAX);
    const int count = Wait(events, static_cast<int>(milliseconds));
    if (count != 0) return count;
  }
}

}  // namespace

void InitPoller() {
  epoll_fd = MoveOutOfTheWay(epoll_create1(EPOLL_CLOEXEC));
  if (epoll_fd >= 0) {
    interrupt_fd = MoveOutOfTheWay(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  }
  // Level-triggered: a CollectNow that sees the interrupt must not use it up.
  if (interrupt_fd < 0 ||
      Control(EPOLL_CTL_ADD, interrupt_fd, EPOLLIN, nullptr) != 0) {
    Fatal((std::string("cannot create the poller: ") + std::strerror(errno) +
           " (it needs two descriptors: see ulimit -n)")
              .c_str());
  }
}

int PollerAdd(int fd, uint32_t events, Pollable& pollable) {
  EnsureStarted();
  const RaceHidden hidden;
  return Control(EPOLL_CTL_ADD, fd, events | EPOLLET, &pollable);
}

void PollerRemove(int fd) {
  if (ProcessIsForked()) return;  // The epoll instance is the parent's too.
  const RaceHidden hidden;
  Control(EPOLL_CTL_DEL, fd, 0, nullptr);
}

void AdjustPollWaiters(int delta) {
  const RaceHidden hidden;
  waiters += delta;
}

bool AnyPollWaiters() { return waiters > 0; }

void InterruptPoller() {
  const ErrnoSaver saver;
  if (eventfd_write(interrupt_fd, 1) != 0) FailForClosedDescriptor();
}

Nanos LastPollTime() { return last_poll.load(std::memory_order_relaxed); }

bool PollBatch::CollectNow() {
  return Finish(Wait(events_, 0), /*blocking=*/false);
}

bool PollBatch::CollectUntil(Nanos deadline) {
  return Finish(WaitUntil(events_, deadline), /*blocking=*/true);
}

bool PollBatch::Finish(int count, bool blocking) {
  if (count < 0 && errno != EINTR) FailForClosedDescriptor();
  last_poll.store(RealNow(), std::memory_order_relaxed);
  size_ = 0;
  for (int i = 0; i < count; ++i) {
    const epoll_event& event = events_[static_cast<size_t>(i)];
    if (event.data.ptr != nullptr) {
      events_[static_cast<size_t>(size_++)] = event;
    } else if (blocking) {
      eventfd_t ignored = 0;
      eventfd_read(interrupt_fd, &ignored);
    }
  }
  return size_ > 0;
}

void PollBatch::Deliver() {
  for (const epoll_event& event :
       std::span(events_).first(static_cast<size_t>(size_))) {
    static_cast<Pollable*>(event.data.ptr)->OnEvents(event.events);
  }
}

}  // namespace gort::internal
