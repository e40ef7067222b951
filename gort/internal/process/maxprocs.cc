#include "gort/internal/process/maxprocs.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <optional>
#include <string>

#include "gort/internal/base/cpu_limit.h"
#include "gort/internal/process/lifecycle.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {
namespace {

// Under the scheduler's lock.
constinit bool procs_chosen = false;

std::string_view Environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// As strict as Go: a sign, digits, and nothing else.
std::optional<int> ParseNumber(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  int number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return number;
}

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

// The first call is at start-up, so sysmon's do not allocate.
int DebugSetting(std::string_view key, int fallback) {
  const RaceHidden hidden;
  static const auto* const godebug = new std::string(Environment("GODEBUG"));
  for (std::string_view rest = *godebug; !rest.empty();) {
    const std::string_view setting = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(rest.size(), setting.size() + 1));
    if (setting.starts_with(key) &&
        setting.substr(key.size()).starts_with('=')) {
      fallback = ParseNumber(setting.substr(key.size() + 1)).value_or(fallback);
    }
  }
  return fallback;
}

int CpuCount() {
  const RaceHidden hidden;
  static const int count = AffinityCpuCount();
  return count;
}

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
