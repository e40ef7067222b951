#include "gort/internal/sched/stats.h"

#include "gort/internal/sched/scheduler.h"

namespace gort::internal {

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
