// Dumps, and the settings of crash reports. The profiles are in
// internal/profile.cc, and traces in internal/trace.cc.

#include "gort/debug/debug.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "gort/internal/base/upcalls.h"
#include "gort/internal/report/dump.h"
#include "gort/internal/report/report.h"
#include "gort/internal/sched/events.h"
#include "gort/panic.h"

namespace gort::debug {
using gort::internal::Printer;
using gort::internal::PrintToString;
using gort::internal::Snapshot;

std::string Stack() { return Describe(gort::internal::SnapshotOfCaller()); }

void PrintStack() { gort::internal::WriteToStderr(Stack()); }

std::string AllStacks() {
  std::string text;
  const auto add = [&](const Snapshot& snapshot) {
    text += (text.empty() ? "" : "\n") + Describe(snapshot);
  };
  gort::internal::VisitSnapshots(add);
  gort::internal::VisitThreadSnapshots(add);
  return text + PrintToString(gort::internal::PrintLockFindings);
}

void SetTraceback(std::string_view level) {
  if (gort::internal::SetTracebackLevel(level)) return;
  throw Panic(PrintToString([&](Printer& out) {
    out << "debug: the traceback level " << gort::internal::Quoted{level}
        << " is not none, single, all, system or crash";
  }));
}

absl::Status SetCrashOutput(int fd) {
  const int copy =
      fd == -1 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (copy < 0 && fd != -1) {
    return absl::ErrnoToStatus(errno,
                               "debug: cannot duplicate the crash output");
  }
  gort::internal::ReplaceCrashOutput(copy);
  return absl::OkStatus();
}

SchedulerStats ReadSchedulerStats() {
  gort::internal::EnsureStarted();
  const auto counts = gort::internal::ReadSchedulerCounts();
  return {.goroutines = gort::internal::CountGoroutines(),
          .runnable = counts.runnable,
          .procs = counts.procs,
          .idle_procs = counts.idle_procs,
          .threads = counts.threads,
          .idle_threads = counts.idle_threads,
          .spinning_threads = counts.spinning_threads,
          .paused_threads = counts.paused_threads,
          .goroutines_created = counts.goroutines_created,
          .switches = counts.switches,
          .steals = counts.steals,
          .handoffs = counts.handoffs,
          .preemptions = counts.preemptions};
}

}  // namespace gort::debug
