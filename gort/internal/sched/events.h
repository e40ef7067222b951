// The scheduler as an observer sees it: the events that the tracer subscribes
// to, the waits that the profiles sample, and counts.

#ifndef GORT_INTERNAL_SCHED_EVENTS_H_
#define GORT_INTERNAL_SCHED_EVENTS_H_

#include <atomic>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/thread_state.h"

namespace gort::internal {

enum class Event : uint8_t {
  kSpawn,    // The calling goroutine, if any, has created `goroutine`.
  kReady,    // The calling goroutine, if any, has woken it.
  kRun,      // It starts or resumes on `processor`, or gets one again.
  kPark,     // It leaves its M, for its `wait_reason`.
  kYield,    // It leaves its M and stays runnable.
  kExit,     // It has ended.
  kSteal,    // `processor` has taken it from the P numbered `detail`.
  kHandOff,  // It has lost `processor` while blocked in the kernel.
  kPreempt,  // Its slice on `processor` was ended for it.
};

// Called pinned, perhaps under runtime locks or in a signal handler.
// `processor` is null where the goroutine or the caller has none.
using EventSink = void (*)(Event event, const Processor* processor,
                           const Goroutine& goroutine, int detail);

// Makes `sink` the one that gets events, or with null none. A sink may still be
// called just after it was replaced, so it guards its own state.
void Subscribe(EventSink sink);

// Called unpinned and with no runtime lock, so it may allocate, and walk the
// caller's stack. It must not park.
using DelayObserver = void (*)(Nanos delay);

// `observer`, unless null, is called by whoever has just waited for a channel
// or for one of package sync's objects. It counts as a subscriber.
void ObserveBlocking(DelayObserver observer);
extern std::atomic<DelayObserver> block_observer;

// Unless null, it is called by whoever has just woken a lock's waiters, with
// the sum of their waits.
extern std::atomic<DelayObserver> lock_observer;

// Relaxed: a hint. An event that races with Subscribe may be missed.
extern std::atomic<bool> any_subscriber;

void EmitToSubscribers(Event event, const Processor* processor,
                       const Goroutine& goroutine, int detail);

[[gnu::always_inline]] inline void Emit(Event event, const Processor* processor,
                                        const Goroutine& goroutine,
                                        int detail = 0) {
  if (any_subscriber.load(std::memory_order_relaxed)) [[unlikely]] {
    EmitToSubscribers(event, processor, goroutine, detail);
  }
}

// The goroutines that have started and not ended, apart from the runtime's own.
int64_t CountGoroutines();

// Whether, at one moment, every goroutine but the caller was parked. It may say
// no while another M is merely looking for work.
bool AllOthersBlocked();

// One moment's counts; debug::SchedulerStats explains them.
struct SchedulerCounts {
  int64_t runnable = 0;
  int procs = 0;
  int procs_ever = 0;  // Every P's id is below this.
  int idle_procs = 0;
  int threads = 0;
  int idle_threads = 0;
  int spinning_threads = 0;
  int paused_threads = 0;
  int64_t goroutines_created = 0;
  int64_t switches = 0;
  int64_t steals = 0;
  int64_t handoffs = 0;
  int64_t preemptions = 0;
};
SchedulerCounts ReadSchedulerCounts();

int IdOf(const Processor& processor);

// Visits each goroutine that has a P, under the scheduler's lock.
void ForEachRunning(
    absl::FunctionRef<void(const Processor*, const Goroutine*)> visit);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_EVENTS_H_
