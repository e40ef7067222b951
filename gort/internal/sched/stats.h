// The scheduler as an observer sees it.

#ifndef GORT_INTERNAL_SCHED_STATS_H_
#define GORT_INTERNAL_SCHED_STATS_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "gort/internal/base/thread_state.h"

namespace gort::internal {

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

#endif  // GORT_INTERNAL_SCHED_STATS_H_
