#include "gort/internal/process/maxprocs.h"

#include <algorithm>

#include "gort/internal/base/cpu_limit.h"
#include "gort/internal/base/godebug.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {
namespace {

// Under the scheduler's lock.
constinit bool procs_chosen = false;

int DefaultProcs() {
  return DefaultMaxProcs(DebugSetting("containermaxprocs", 1) != 0);
}

int Apply(int procs, bool chosen) {
  SchedulerLock lock;
  const int previous = sched.procs;
  procs_chosen = chosen;
  if (!sched.stopped) Resize(lock, std::min(procs, kMaxProcessors));
  return previous;
}

bool SurplusStillRuns() {
  const SchedulerLock lock;
  return std::ranges::any_of(AllProcessors(), [](const Processor& processor) {
    return IsSurplus(processor) &&
           processor.status == ProcessorStatus::kRunning;
  });
}

int ApplyAndWait(int procs, bool chosen) {
  EnsureStarted();
  const int previous = Apply(procs, chosen);
  for (Backoff backoff; SurplusStillRuns(); backoff.Wait()) GiveWayIfDue();
  return previous;
}

}  // namespace

void InitProcs() {
  CpuCount();
  const int fallback = DefaultProcs();
  const int procs = ParseNumber(Environment("GOMAXPROCS")).value_or(0);
  Apply(procs > 0 ? procs : fallback, /*chosen=*/procs > 0);
}

int SetProcs(int procs) { return ApplyAndWait(procs, /*chosen=*/true); }

void SetDefaultProcs() { ApplyAndWait(DefaultProcs(), /*chosen=*/false); }

void RefreshDefaultProcs() {
  if (DebugSetting("updatemaxprocs", 1) == 0) return;
  if (const SchedulerLock lock; procs_chosen) return;
  const int procs = std::min(DefaultProcs(), kMaxProcessors);
  SchedulerLock lock;
  if (!procs_chosen && !sched.stopped && procs != sched.procs) {
    Resize(lock, procs);
  }
}

}  // namespace gort::internal
