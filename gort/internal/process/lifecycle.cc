#include "gort/internal/process/lifecycle.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <functional>

#include "absl/cleanup/cleanup.h"
#include "gort/internal/base/fence.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/signals.h"
#include "gort/internal/base/thread_locks.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/process/exit.h"
#include "gort/internal/process/maxprocs.h"
#include "gort/internal/report/report.h"
#include "gort/internal/sched/pin.h"
#include "gort/internal/sched/preempt.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/poller.h"

namespace gort::internal {
namespace {

// Whatever uses gort links this file, and so these.
[[maybe_unused]] const bool loaded =
    (CheckSingleCopy(), WatchMainThread(), true);

// Set before the handlers are installed, so that ResumeHandling misses no race.
constinit std::atomic<bool> handles_signals = false;

Nanos OnSysmonTick(Nanos now, bool quiet) {
  static SchedTrace schedtrace;
  schedtrace.PrintIfDue(now);
  if (quiet) CheckForDeadlock();
  return std::min(schedtrace.next(), WatchExit(now));
}

void Start(bool handle_signals, const std::function<void()>& on_thread_start) {
  const ErrnoSaver saver;
  if (!handle_signals) ForbidSignalHandlers();
  if (!EnableMembarrier()) ResumptionBarrier::RequireFence();
  sched.coarse_now = RealNow();
  InitThreadLocks();
  InitPoller();
  InitProcs();
  ChooseDefaultStackClass();
  handles_signals = handle_signals;
  CatchStackOverflows();
  ReportOnQuitSignal();
  PublishLayout();
  pthread_atfork(nullptr, nullptr, &MarkForked);
  StartMachines(on_thread_start, /*each_second=*/&RefreshDefaultProcs);
  StartSysmon(&OnSysmonTick);
  StopGoroutinesAtExit();
}

}  // namespace

bool StartWith(bool handle_signals,
               const std::function<void()>& on_thread_start) {
  const RaceHidden hidden;
  CheckNotForked();
  bool first = false;
  [[maybe_unused]] static const bool started =
      (Start(handle_signals, on_thread_start), first = true);
  return first;
}

void EnsureStarted() { StartWith(/*handle_signals=*/true, nullptr); }

void ResumeHandling(int signal) {
  const RaceHidden hidden;
  if (!handles_signals) return;
  if (signal == SIGSEGV) CatchStackOverflows();
  if (signal == SIGQUIT) ReportOnQuitSignal();
}

int RunMain(absl::FunctionRef<int()> fn) {
  if (const RaceHidden hidden;
      ThisThread().goroutine != nullptr ||
      main_state.exchange(MainState::kRunning) != MainState::kUnused) {
    Fatal("Main may be called only once, and not from a goroutine");
  }
  EnsureStarted();
  int result = 0;
  // With no reason, dumps leave this thread out.
  Waiter& caller = PrepareToPark(WaitReason::kNone, &result);
  const SpawnOptions options = {.main = true};
  Spawn(
      [&] {
        const absl::Cleanup note_goexit = [] {
          if (const RaceHidden hidden; InGoexit()) {
            main_state = MainState::kGoexited;
          }
        };
        result = fn();
        Locals::Current().DestroyAll();
        const Pinned pinned;
        EndMain();
        RaceRelease(&kEndOfMain);
        Ready(caller);
      },
      &options);
  Park([] { return false; });
  ExitFromMain();
  return result;
}

}  // namespace gort::internal
