#include "gort/internal/sched/events.h"

#include <algorithm>

#include "gort/internal/base/spin_lock.h"
#include "gort/internal/sched/scheduler.h"

namespace gort::internal {
namespace {

// Guards writes to `the_sink`, `block_observer` and `any_subscriber`.
constinit SpinLock lock;
constinit std::atomic<EventSink> the_sink = nullptr;

template <typename Function>
void Set(std::atomic<Function>& subscriber, Function function) {
  const SpinLockHolder hold(lock);
  subscriber = function;
  any_subscriber = the_sink != nullptr || block_observer != nullptr;
}

}  // namespace

constinit std::atomic<bool> any_subscriber = false;
constinit std::atomic<DelayObserver> block_observer = nullptr;
constinit std::atomic<DelayObserver> lock_observer = nullptr;

void Subscribe(EventSink sink) { Set(the_sink, sink); }

void ObserveBlocking(DelayObserver observer) { Set(block_observer, observer); }

void EmitToSubscribers(Event event, const Processor* processor,
                       const Goroutine& goroutine, int detail) {
  if (const EventSink sink = the_sink)
    sink(event, processor, goroutine, detail);
}

int64_t CountGoroutines() {
  const RaceHidden hidden;
  // Ends first: a goroutine that comes and goes meanwhile cannot lower the sum.
  int64_t count = -shared_goroutine_cache.cache.ended();
  for (const Processor& p : AllProcessors()) count -= p.goroutines.ended();
  count += shared_goroutine_cache.cache.started();
  for (const Processor& p : AllProcessors()) count += p.goroutines.started();
  return std::max<int64_t>(count, 0);
}

bool AllOthersBlocked() {
  const SchedulerLock lock;
  const int self = ThisThread().machine == nullptr ? 0 : 1;
  return sched.awake == self && !sched.HasSharedWork() && !AnyLocalWork();
}

SchedulerCounts ReadSchedulerCounts() {
  const SchedulerLock lock;
  SchedulerCounts stats = {
      .runnable =
          sched.global.size() + sched.urgent.size() + sched.paused_count,
      .procs = sched.procs,
      .procs_ever = static_cast<int>(AllProcessors().size()),
      .threads = sched.threads,
      .idle_threads = sched.idle_machine_count,
      .spinning_threads = sched.spinning,
      .paused_threads = sched.paused_count,
      .goroutines_created = shared_goroutine_cache.cache.started(),
      .handoffs = sched.handoffs,
      .preemptions = sched.preemptions};
  for (const Processor& p : AllProcessors()) {
    stats.runnable += p.queue.size();
    stats.idle_procs += p.status == ProcessorStatus::kIdle;
    stats.goroutines_created += p.goroutines.started();
    stats.switches += p.switches.get();
    stats.steals += p.steals.get();
    stats.preemptions += p.yields_on_request.get();
  }
  return stats;
}

int IdOf(const Processor& processor) { return processor.id; }

void ForEachRunning(
    absl::FunctionRef<void(const Processor*, const Goroutine*)> visit) {
  const SchedulerLock lock;
  for (const Processor& processor : AllProcessors()) {
    if (processor.machine == nullptr) continue;
    if (const Goroutine* running = processor.machine.load()->running)
      visit(&processor, running);
  }
}

}  // namespace gort::internal
