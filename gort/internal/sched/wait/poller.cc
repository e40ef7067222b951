#include "gort/internal/sched/wait/poller.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <span>
#include <string>

#include "gort/internal/base/fatal.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/upcalls.h"

namespace gort::internal {
namespace {

// An event carries its Pollable's address, and the generation above it.
constexpr int kAddressBits = 48;
constexpr uint64_t kInterruptTag = 0;
constexpr long kEpollPwait2 = 441;  // Linux 5.11, on every architecture.

constinit int epoll_fd = -1;
constinit int interrupt_fd = -1;
constinit std::atomic<bool> interrupt_pending = false;
constinit std::atomic<bool> pwait2_refused = false;
// Relaxed: it only paces sysmon.
alignas(kCacheLine) constinit std::atomic<Nanos> last_poll = 0;
constinit std::atomic<int> waiters = 0;

int Control(int operation, int fd, uint32_t events, uint64_t tag) {
  epoll_event event = {.events = events, .data = {.u64 = tag}};
  return epoll_ctl(epoll_fd, operation, fd, &event) == 0 ? 0 : errno;
}

// The raw call is no cancellation point, and no sanitizer takes it for an edge.
int Wait(std::span<epoll_event> events, int milliseconds) {
  return static_cast<int>(syscall(SYS_epoll_pwait, epoll_fd, events.data(),
                                  events.size(), milliseconds, nullptr, 0));
}

// epoll_wait alone would round the time-out up to milliseconds.
int WaitFor(std::span<epoll_event> events, Nanos delay) {
  const timespec timeout = ToTimespec(delay);
  if (!pwait2_refused) {
    const long count = syscall(kEpollPwait2, epoll_fd, events.data(),
                               events.size(), &timeout, nullptr, 0);
    if (count >= 0 || errno == EINTR) return static_cast<int>(count);
    pwait2_refused = true;
  }
  pollfd readable = {.fd = epoll_fd, .events = POLLIN, .revents = 0};
  ppoll(&readable, 1, &timeout, nullptr);
  return Wait(events, 0);
}

}  // namespace

void InitPoller() {
  epoll_fd = epoll_create1(EPOLL_CLOEXEC);
  if (epoll_fd >= 0) interrupt_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  // Level-triggered: a CollectNow that sees the interrupt must not use it up.
  if (interrupt_fd < 0 ||
      Control(EPOLL_CTL_ADD, interrupt_fd, EPOLLIN, kInterruptTag) != 0) {
    Fatal((std::string("cannot create the poller: ") + std::strerror(errno) +
           " (it needs two descriptors: see ulimit -n)")
              .c_str());
  }
}

int PollerAdd(int fd, Pollable& pollable, uint16_t generation) {
  EnsureStarted();
  const RaceHidden hidden;
  return Control(EPOLL_CTL_ADD, fd,
                 EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLPRI | EPOLLET,
                 reinterpret_cast<uintptr_t>(&pollable) |
                     (uint64_t{generation} << kAddressBits));
}

void PollerRemove(int fd) {
  CheckNotForked();  // The epoll instance is the parent's too.
  const RaceHidden hidden;
  Control(EPOLL_CTL_DEL, fd, 0, 0);
}

void AdjustPollWaiters(int delta) {
  const RaceHidden hidden;
  waiters += delta;
}

bool AnyPollWaiters() { return waiters > 0; }

void InterruptPoller() {
  if (interrupt_pending.exchange(true)) return;
  const ErrnoSaver saver;
  eventfd_write(interrupt_fd, 1);
}

Nanos LastPollTime() { return last_poll.load(std::memory_order_relaxed); }

bool PollBatch::CollectNow() {
  return Finish(Wait(events_, 0), /*blocking=*/false);
}

bool PollBatch::CollectUntil(Nanos deadline) {
  const Nanos now = RealNow();
  const int count = deadline == kNever
                        ? Wait(events_, -1)
                        : WaitFor(events_, std::max(deadline, now) - now);
  return Finish(count, /*blocking=*/true);
}

bool PollBatch::Finish(int count, bool blocking) {
  if (count < 0 && errno != EINTR) {
    Fatal("the poller's descriptor was closed by the program");
  }
  last_poll.store(RealNow(), std::memory_order_relaxed);
  size_ = 0;
  for (int i = 0; i < count; ++i) {
    const epoll_event& event = events_[static_cast<size_t>(i)];
    if (event.data.u64 != kInterruptTag) {
      events_[static_cast<size_t>(size_++)] = event;
    } else if (blocking) {
      // An interrupt that finds the flag still set is answered by this return.
      eventfd_t ignored = 0;
      eventfd_read(interrupt_fd, &ignored);
      interrupt_pending = false;
    }
  }
  return size_ > 0;
}

void PollBatch::Deliver() {
  constexpr uint64_t kAddressMask = (uint64_t{1} << kAddressBits) - 1;
  for (const epoll_event& event :
       std::span(events_).first(static_cast<size_t>(size_))) {
    const uint64_t tag = event.data.u64;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    reinterpret_cast<Pollable*>(tag & kAddressMask)
        ->OnEvents(event.events, static_cast<uint16_t>(tag >> kAddressBits));
  }
}

}  // namespace gort::internal
