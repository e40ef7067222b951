// The epoll instance. An idle M sleeps in it, so that the thread which learns
// of an event is the one that runs the goroutine.

#ifndef GORT_INTERNAL_SCHED_WAIT_POLLER_H_
#define GORT_INTERNAL_SCHED_WAIT_POLLER_H_

#include <sys/epoll.h>

#include <array>
#include <cstdint>

#include "gort/internal/base/clock.h"

namespace gort::internal {

// Events may still arrive after `PollerRemove`, so a Pollable is reused and
// never freed. An event is therefore only a hint: it may have been meant for
// the object's last descriptor.
class Pollable {
 public:
  // Runs under the rules of a timer callback. `events` are EPOLL* bits.
  virtual void OnEvents(uint32_t events) noexcept = 0;

 protected:
  ~Pollable() = default;
};

// Watches `fd` for `events`, errors and hang-ups, edge-triggered. Starts the
// runtime. Returns 0 or an errno.
int PollerAdd(int fd, uint32_t events, Pollable& pollable);
void PollerRemove(int fd);

// Counts the waiters that an event could wake. The scheduler polls, and holds
// back a deadlock report, while there are any. Raise it before parking.
void AdjustPollWaiters(int delta);

// The scheduler's side.

void InitPoller();
bool AnyPollWaiters();

// Makes the one blocking `Collect`, or the next, return.
void InterruptPoller();

// When the kernel was last asked for events.
Nanos LastPollTime();

class PollBatch {
 public:
  // Each returns whether there are events to deliver.
  bool CollectNow();
  bool CollectUntil(Nanos deadline);

  void Deliver();

 private:
  bool Finish(int count, bool blocking);

  std::array<epoll_event, 128> events_;
  int size_ = 0;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_WAIT_POLLER_H_
