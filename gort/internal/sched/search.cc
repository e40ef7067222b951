// An M looks in this order: where policy.h says; at sockets and other Ps'
// timers; in other Ps' queues.

#include "gort/internal/sched/search.h"

#include <atomic>

#include "gort/internal/sched/idle.h"
#include "gort/internal/sched/policy.h"
#include "gort/internal/sched/steal.h"
#include "gort/internal/sched/wait/poller.h"
#include "gort/internal/sched/wake.h"

namespace gort::internal {
namespace {

// About what it costs to put a thread to sleep and wake it again.
constexpr Nanos kSpinTime = 30 * kMicrosecond;

// Set while a searching M is in epoll, where others would only contend for the
// kernel's lock. Relaxed: an M that skips its look still polls when it sleeps.
constinit std::atomic<bool> polling = false;

Goroutine* TakeWoken(ThreadState& thread) {
  RunQueue& queue = thread.processor->queue;
  for (Processor& processor : AllProcessors())
    FireDueTimers(thread, processor.timers);
  if (queue.empty() && AnyPollWaiters() && !Hinted(kPollerAsleep) &&
      !polling.exchange(true, std::memory_order_relaxed)) {
    PollBatch events;
    const bool any = events.CollectNow();
    polling.store(false, std::memory_order_relaxed);
    if (any) DeliverEvents(thread, events);
  }
  Goroutine* next = queue.TakeNext();
  return next != nullptr ? next : queue.PopFront();
}

// Looks until it finds a goroutine, or knows how to rest.
Goroutine* Search(ThreadState& thread, Rest& rest) {
  Machine& machine = *thread.machine;
  Thief thief(machine, *thread.processor);
  if (thief.ShouldRetreat()) {
    rest = {.nap = thief.Nap(), .leave_global = true};
    return nullptr;
  }
  Nanos give_up = 0;
  for (;;) {
    if (Goroutine* next = Choose(thread);
        next != nullptr || thread.processor == nullptr) {
      return next;
    }
    if (thief.EndMigrationAtALoss()) {
      rest = {.nap = thief.Nap(), .leave_global = true};
      return nullptr;
    }
    if (Goroutine* next = ChooseShared(thread);
        next != nullptr || thread.processor == nullptr) {
      if (next != nullptr && machine.spinning) thief.BeginMigration();
      return next;
    }
    if (Goroutine* next = TakeWoken(thread)) return next;
    if (!Hinted(kOthersRunning) || !BeginSpinning(machine)) return nullptr;
    if (Goroutine* next = thief.Steal()) return next;
    if (give_up == 0) give_up = RealNow() + kSpinTime;
    if (thief.discouraged() || RealNow() >= give_up) {
      if (thief.saw_work()) rest.nap = thief.Nap();
      return nullptr;
    }
  }
}

}  // namespace

Goroutine* FindRunnable(ThreadState& thread) {
  for (;;) {
    Rest rest;
    if (thread.processor != nullptr && !IsSurplus(*thread.processor)) {
      if (Goroutine* next = Search(thread, rest)) {
        if (thread.machine->spinning) EndSpinning(*thread.machine);
        return next;
      }
    }
    Sleep(thread, rest);
  }
}

}  // namespace gort::internal
