#include "gort/internal/sched/counts.h"

#include <algorithm>

#include "gort/internal/sched/scheduler.h"

namespace gort::internal {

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

}  // namespace gort::internal
