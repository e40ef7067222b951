#include "gort/internal/process/lifecycle.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <iostream>

#include "absl/cleanup/cleanup.h"
#include "gort/internal/base/fatal.h"
#include "gort/internal/base/fence.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/thread_locks.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/process/deadlock.h"
#include "gort/internal/process/maxprocs.h"
#include "gort/internal/report/debuggers.h"
#include "gort/internal/report/overflow.h"
#include "gort/internal/report/report.h"
#include "gort/internal/report/schedtrace.h"
#include "gort/internal/sched/preempt/pause.h"
#include "gort/internal/sched/preempt/sysmon.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/poller.h"

namespace gort::internal {
namespace {

// After Main, how long a goroutine may go on computing, or stay in the kernel.
constexpr Nanos kGrace = 20 * kMillisecond;
// The limit on a machine that is too busy to run it at all.
constexpr Nanos kLongestGrace = 5 * kSecond;

void OnExit() {
  YieldToReport();
  const RaceHidden hidden;
  MarkExiting();
  if (!kAddressSanitizer || ProcessIsForked()) return;
  // The leak checker, which runs next, knows only the stacks that are in use.
  ForEachGoroutine([](Goroutine& goroutine) {
    const auto* sp = static_cast<const std::byte*>(goroutine.context.sp.load());
    const Stack* stack = goroutine.stack;
    if (stack != nullptr && sp >= stack->base && sp < stack->start) {
      AddLeakRoot(sp, static_cast<size_t>(stack->start - sp));
    }
  });
}

Nanos OnSysmonTick(Nanos now, bool quiet) {
  static SchedTrace schedtrace;
  static Nanos next_refresh = now + kSecond;
  if (now >= next_refresh) {
    next_refresh = now + kSecond;
    RefreshDefaultProcs();
  }
  schedtrace.PrintIfDue(now);
  if (quiet) CheckForDeadlock();
  return std::min(next_refresh, schedtrace.next());
}

void Start() {
  const ErrnoSaver saver;
  if (!EnableMembarrier()) ResumptionBarrier::RequireFence();
  sched.coarse_now = RealNow();
  InitThreadLocks();
  InitPoller();
  InitProcs();
  ChooseDefaultStackClass();
  CatchStackOverflows();
  ReportOnQuitSignal();
  PublishLayout();
  pthread_atfork(nullptr, nullptr, &MarkForked);
  std::atexit(&OnExit);
  StartMachines();
  StartSysmon(&OnSysmonTick);
}

void StopScheduling() {
  SchedulerLock lock;
  MarkExiting();
  main_state = MainState::kReturned;
  sched.stopped = true;
  Resize(lock, 0);
  ReleasePaused(lock);
  lock.WakeSysmon();
}

// Whether some goroutine has blocked in the kernel.
bool AnyGoroutineIsBlocked() {
  const SchedulerLock lock;
  for (Machine* m = sched.all_machines; m != nullptr; m = m->next_of_all) {
    if (m->alive && m->running != nullptr && m->thread->pins.IsZeroFromAfar() &&
        ThreadIsAsleep(m->tid)) {
      return true;
    }
  }
  return false;
}

// Returns false if a goroutine is still on a thread after the grace.
bool AwaitStandstill() {
  const Nanos began = RealNow();
  const Nanos cpu_began = ReadClock(CLOCK_PROCESS_CPUTIME_ID);
  for (Nanos delay = 20 * kMicrosecond;; delay += delay / 2) {
    if (const SchedulerLock lock; sched.awake == 0) return true;
    const Nanos waited = RealNow() - began;
    if (waited >= kGrace &&
        (ReadClock(CLOCK_PROCESS_CPUTIME_ID) - cpu_began >= 2 * kGrace ||
         AnyGoroutineIsBlocked() || waited >= kLongestGrace)) {
      return false;
    }
    Note().SleepUntil(RealNow() + std::min(delay, 2 * kMillisecond));
  }
}

// Flushing every stream would wait for a goroutine that is reading one.
[[noreturn]] void FlushAndExit(int code) {
  std::cout.flush();
  std::clog.flush();
  std::wcout.flush();
  std::fflush(stdout);
  std::fflush(stderr);
  _exit(code);
}

}  // namespace

void EnsureStarted() {
  const RaceHidden hidden;
  CheckNotForked();
  [[maybe_unused]] static const bool started = (Start(), true);
}

int RunMain(absl::FunctionRef<int()> fn) {
  if (const RaceHidden hidden;
      ThisThread().goroutine != nullptr ||
      main_state.exchange(MainState::kRunning) != MainState::kUnused) {
    Fatal("Main may be called only once, and not from a goroutine");
  }
  EnsureStarted();
  int result = 0;
  Waiter& caller = PrepareToPark(WaitReason::kSemacquire, &result);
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
        StopScheduling();
        RaceRelease(&kEndOfMain);
        Ready(caller);
      },
      &options);
  Park([] { return false; });
  const bool still = AwaitStandstill();
  YieldToReport();
  RaceAcquire(&kEndOfMain);
  if (!still) FlushAndExit(result);
  return result;
}

}  // namespace gort::internal
