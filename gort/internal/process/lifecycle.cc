// The life of the process up to its exit: what happens when gort is loaded, the
// runtime's start, the number of Ps, Main, and the verdict of deadlock that
// ends it early.

#include "gort/internal/process/lifecycle.h"

#include <dlfcn.h>
#include <elf.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "gort/internal/base/environment.h"
#include "gort/internal/base/fence.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/signals.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/report/report.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/pin.h"
#include "gort/internal/sched/preempt.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/plain_thread.h"
#include "gort/internal/sched/wait/poller.h"

namespace gort::internal {
namespace {

enum class MainState { kUnused, kRunning, kGoexited };
constinit std::atomic<MainState> main_state = MainState::kUnused;

// Set before the handlers are installed, so that a ResumeHandling which races
// with the start installs them too.
constinit std::atomic<bool> handles_signals = false;

// A process holds one copy of gort. Two would each take the other's goroutines
// for plain threads, and wake waiters in the wrong tables. A later copy does no
// harm if the loader has bound its symbols to the first, which is found by the
// note in base/process_state.cc.
void CheckSingleCopy() {
  using std::string_view_literals::operator""sv;
  const char* first = nullptr;
  ForEachSegment([&](const LoadedSegment& segment) {
    const std::string_view bytes(segment.begin, segment.size);
    if (first == nullptr && segment.type == PT_NOTE &&
        bytes.find("\1\0\0\0gort\0"sv) != bytes.npos) {
      first = segment.object;
    }
  });
  const char* const in_use = ObjectAt(&process_state);
  if (first != nullptr && first != in_use) {
    const auto name = [](std::string s) {
      return s.empty() ? "the program" : s;
    };
    Fatal(("the process has two copies of gort, in " + name(first) +
           " and in " + name(in_use) +
           ": link both to the shared library (BUILD_SHARED_LIBS in CMake, "
           "linkstatic = False in Bazel)")
              .c_str());
  }
  // dlclose must not unmap the code that the runtime's threads run.
  if (*in_use != '\0') dlopen(in_use, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

// Whatever uses gort links this file, and so runs this.
[[gnu::constructor]] void OnLoad() {
  CheckSingleCopy();
  if (gettid() == getpid()) WatchThreadForExit();
}

// The number of Ps that the program has chosen, or else that follows the CPUs
// which the process may use. Written under the scheduler's lock. An exit zeroes
// `sched.procs`, but not the setting.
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
    last_cgroup_limit = CgroupCpuLimit().value_or(last_cgroup_limit);
  }
  return LimitedProcs(AffinityCpuCount(reference_thread), last_cgroup_limit);
}

int ApplyProcs(int procs, bool chosen) {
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

// Takes the number from GOMAXPROCS in the environment, or else the default.
void InitProcs() {
  CpuCount();
  reference_thread = getpid();
  const int fallback = DefaultProcs();
  const int procs = ParseNumber(Environment("GOMAXPROCS")).value_or(0);
  ApplyProcs(procs > 0 ? procs : fallback, /*chosen=*/procs > 0);
}

// The spawner calls this each second. It follows changes of the affinity mask
// and of the cgroup's quota, unless the program has chosen a number.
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

// A moment at which no goroutine runs, is runnable, or waits for a timer or a
// socket.
struct Standstill {
  uint64_t wake_ups;
  int runtime_threads;
  PlainThread::Census parked;
  bool operator==(const Standstill&) const = default;
};

std::optional<Standstill> ObserveStandstill() {
  const SchedulerLock lock;
  if (sched.stopped || sched.awake > 0 || EarliestTimer() != kNever ||
      sched.HasSharedWork() || AnyPollWaiters()) {
    return std::nullopt;
  }
  return Standstill{sched.wake_ups, sched.threads + sched.service_threads,
                    PlainThread::TakeCensus()};
}

// Any thread that is neither the runtime's nor parked in gort might yet wake a
// goroutine. A thread that is starting or ending counts as such, which errs on
// the safe side. The kernel's count cannot be taken under the lock, so it is
// taken between two observations. If those are equal, no P was taken and no
// thread parked or woke in between, so all three describe one state.
bool IsDeadlocked() {
  constexpr int kSanitizerThreads = kRaceDetector ? 1 : 0;
  const std::optional<Standstill> before = ObserveStandstill();
  return before.has_value() &&
         ProcessThreadCount() == before->runtime_threads +
                                     before->parked.count + kSanitizerThreads &&
         ObserveStandstill() == before;
}

Nanos OnSysmonTick(Nanos now, bool quiet) {
  if (quiet && main_state != MainState::kUnused && IsDeadlocked()) {
    ReportDeadlock(
        main_state == MainState::kGoexited && CountGoroutines() == 0
            ? "no goroutines (main called runtime.Goexit) - deadlock!"
            : "all goroutines are asleep - deadlock!");
  }
  WatchForStuckExit(now);
  return PrintSchedTraceIfDue(now);
}

void Start(bool handle_signals, const std::function<void()>& on_thread_start) {
  const ErrnoSaver saver;
  if (!handle_signals) ForbidSignalHandlers();
  if (!EnableMembarrier()) ResumptionBarrier::RequireFence();
  sched.coarse_now = RealNow();
  FindSystemCode();
  if (&StartLibcLocks != nullptr) StartLibcLocks();
  InitPoller();
  InitProcs();
  ChooseDefaultStackClass();
  handles_signals = handle_signals;
  CatchStackOverflows();
  ReportOnQuitSignal();
  PublishLayout();
  pthread_atfork(nullptr, nullptr, [] {
    process_state.forked = true;
    process_state.exiting = false;
    ThisThread().attention |= kForked;
  });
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

int CurrentProcs() {
  EnsureStarted();
  const RaceHidden hidden;
  return procs_setting;
}

void UpdateProcessors(SchedulerLock& lock) {
  Resize(lock, sched.stopped ? 0 : procs_setting.load());
}

int SetProcs(int procs) {
  EnsureStarted();
  const int previous =
      ApplyProcs(procs > 0 ? procs : DefaultProcs(), procs > 0);
  // If the caller is on a surplus P itself, sysmon takes that from it.
  for (Backoff backoff; SurplusStillRuns();) backoff.Wait();
  return previous;
}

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
  // Dumps leave out a thread that waits with no reason.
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
        StopProcessorsAfterMain();
        RaceRelease(&kEndOfMain);
        Ready(caller);
      },
      &options);
  Park([] { return false; });
  BeginExitAfterMain();
  return result;
}

}  // namespace gort::internal
