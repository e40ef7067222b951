#include "gort/internal/sched/counts.h"

#include <algorithm>
#include <optional>

#include "gort/internal/process/lifecycle.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/wait/plain_thread.h"
#include "gort/internal/sched/wait/poller.h"

namespace gort::internal {
namespace {

// TSan has one of its own.
constexpr int kForeignHelperThreads = kRaceDetector ? 1 : 0;

struct Standstill {
  uint64_t wake_ups;
  int runtime_threads;
  PlainThread::Census parked;
  bool operator==(const Standstill&) const = default;
};

// After Main, goroutines that are or become runnable can wake nobody.
std::optional<Standstill> ObserveStandstill() {
  const SchedulerLock lock;
  if (sched.awake > 0 || EarliestTimer() != kNever ||
      (!sched.stopped && (sched.HasSharedWork() || AnyPollWaiters()))) {
    return std::nullopt;
  }
  return Standstill{sched.wake_ups, sched.threads + sched.service_threads,
                    PlainThread::TakeCensus()};
}

}  // namespace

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

// Any thread that is neither the runtime's nor parked might yet wake someone.
// One that is starting or ending counts as such, which errs on the safe side.
bool IsDeadlocked() {
  if (CurrentMainState() == MainState::kUnused) return false;
  const std::optional<Standstill> before = ObserveStandstill();
  return before.has_value() &&
         ProcessThreadCount() == before->runtime_threads +
                                     before->parked.count +
                                     kForeignHelperThreads &&
         ObserveStandstill() == before;
}

}  // namespace gort::internal
