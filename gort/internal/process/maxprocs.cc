#include "gort/internal/process/maxprocs.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <optional>

#include "gort/internal/base/environment.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/scheduler.h"

namespace gort::internal {
namespace {

// Written under the scheduler's lock. An exit zeroes `sched.procs`, but not the
// setting.
constinit std::atomic<int> procs_setting = 0;
constinit bool procs_chosen = false;  // By the program, or its environment.

// The quota as it was last read. It still holds while it cannot be read, as
// when no descriptor is free.
constinit std::atomic<int> last_cgroup_limit = 0;

// The thread whose affinity decides the default. At first it is the main
// thread, and then the spawner, since the program may go on to pin its main
// thread.
constinit std::atomic<pid_t> reference_thread = 0;

int DefaultProcs() {
  const RaceHidden hidden;
  if (DebugSetting("containermaxprocs", 1) != 0) {
    if (const std::optional<int> limit = CgroupCpuLimit())
      last_cgroup_limit = *limit;
  }
  return LimitedProcs(AffinityCpuCount(reference_thread), last_cgroup_limit);
}

int Apply(int procs, bool chosen) {
  SchedulerLock lock;
  procs_chosen = chosen;
  const int previous = procs_setting.exchange(std::min(procs, kMaxProcessors));
  UpdateProcessors(lock);
  return previous;
}

bool SurplusStillRuns() {
  const SchedulerLock lock;
  return !sched.stopped &&
         std::ranges::any_of(AllProcessors(), [](const Processor& processor) {
           return IsSurplus(processor) &&
                  processor.status == ProcessorStatus::kRunning;
         });
}

int ApplyAndWait(int procs, bool chosen) {
  EnsureStarted();
  const int previous = Apply(procs, chosen);
  // If the caller is on a surplus P itself, sysmon takes that from it.
  for (Backoff backoff; SurplusStillRuns();) backoff.Wait();
  return previous;
}

}  // namespace

void InitProcs() {
  CpuCount();
  reference_thread = getpid();
  const int fallback = DefaultProcs();
  const int procs = ParseNumber(Environment("GOMAXPROCS")).value_or(0);
  Apply(procs > 0 ? procs : fallback, /*chosen=*/procs > 0);
}

int CurrentProcs() {
  EnsureStarted();
  const RaceHidden hidden;
  return procs_setting;
}

void UpdateProcessors(SchedulerLock& lock) {
  Resize(lock, sched.stopped ? 0 : procs_setting.load());
}

int SetProcs(int procs) { return ApplyAndWait(procs, /*chosen=*/true); }

void SetDefaultProcs() {
  EnsureStarted();
  ApplyAndWait(DefaultProcs(), /*chosen=*/false);
}

void RefreshDefaultProcs() {
  reference_thread = gettid();
  if (DebugSetting("updatemaxprocs", 1) == 0) return;
  if (const SchedulerLock lock; procs_chosen || sched.stopped) return;
  const int procs = std::min(DefaultProcs(), kMaxProcessors);
  SchedulerLock lock;
  if (!procs_chosen && procs_setting.exchange(procs) != procs) {
    UpdateProcessors(lock);
  }
}

}  // namespace gort::internal
