// What needs a process of its own: start-up, limits, and kernels
// that refuse things. This process itself never starts the runtime.

#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/process/test_program.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/stack/context.h"
#include "gort/sync/sync.h"
#include "gort/test_support.h"
#include "gort/testing/support/helpers.h"
#include "gort/time/time.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using namespace std::chrono_literals;
using internal::kRaceDetector;
using internal::kSanitized;

// Returns once `count` goroutines have stacks, and are waiting on the result.
Chan<Unit> ParkMany(int count, int64_t stack_use = 0) {
  const auto release = MakeChan<Unit>();
  for (int i = 0; i < count; ++i) {
    Go([=] { UseStack(stack_use, [&] { release.Recv(); }); });
  }
  Await(internal::AllOthersBlocked);
  return release;
}

// Goroutines that spin, block and sleep must all let this finish.
int BusyProgram() {
  return Main([] {
    for (int i = 0; i < 3; ++i) Go(Spin);
    for (int i = 0; i < 3; ++i) Go([] { pause(); });
    for (int i = 0; i < 5; ++i) OnGoroutine([] { time::Sleep(300us); });
    std::printf("served");
  });
}

TEST(StartTest, NothingStartsBeforeFirstUse) {
  EXPECT_EQ(RunProgram([] {
              const int64_t threads = ProcessStatus("Threads");
              const auto channel = MakeChan<int>(1);
              channel.Send(NumCPU() + NumGoroutine());
              channel.Recv();
              return static_cast<int>(ProcessStatus("Threads") - threads);
            }),
            "[0]");
}

TEST(StartTest, OnlyAPositiveNumberSetsProcs) {
  const auto procs = [](const char* setting) {
    return RunProgram([=] {
      setenv("GOMAXPROCS", setting, 1);
      return std::printf("%d", GOMAXPROCS(0)), 0;
    });
  };
  EXPECT_EQ(procs("77"), "77[0]");
  EXPECT_EQ(procs("+077"), "77[0]");
  for (const char* bad : {"0", "-77", "77x", " 77", "77.0", "99999999999"}) {
    EXPECT_EQ(procs(bad), procs("")) << bad;
  }
}

void ConfineAllThreadsToOneCpu() {
  cpu_set_t one = {};
  CPU_SET(static_cast<size_t>(sched_getcpu()), &one);
  for (const auto& task :
       std::filesystem::directory_iterator("/proc/self/task")) {
    sched_setaffinity(std::stoi(task.path().filename()), sizeof one, &one);
  }
}

TEST(StartTest, DefaultProcsFollowAffinityUnlessChosen) {
  EXPECT_EQ(
      RunProgram([] {
        unsetenv("GOMAXPROCS");
        GOMAXPROCS(0);
        Await([] { return ConfineAllThreadsToOneCpu(), GOMAXPROCS(0) == 1; });
        GOMAXPROCS(3);
        std::printf("%d", GOMAXPROCS(0));
        SetDefaultGOMAXPROCS();
        return GOMAXPROCS(0);
      }),
      "3[1]");
}

int64_t SleepsOfAllThreads() {
  int64_t sum = 0;
  for (const auto& task :
       std::filesystem::directory_iterator("/proc/self/task")) {
    sum += ProcessStatus("voluntary_ctxt_switches", task.path() / "status");
  }
  return sum;
}

// A busy machine can only lower the count. A sysmon that ticked would make 300.
TEST(IdleTest, ThreadsSleepWhileEverythingIsParked) {
  EXPECT_EQ(RunProgram([] {
              time::AfterFunc(1h, [] {});
              ParkMany(100);
              const int64_t before = SleepsOfAllThreads();
              time::Sleep(300ms);
              return SleepsOfAllThreads() - before < 30 ? 0 : 1;
            }),
            "[0]");
}

int SleepInManyThreads() {
  sync::WaitGroup group;
  for (int i = 0; i < 12; ++i) {
    group.Go([] { Blocking([] { usleep(20'000); }); });
  }
  group.Wait();
  const internal::SchedulerLock lock;
  return internal::sched.threads;
}

TEST(LimitTest, WorkWaitsAtTheThreadLimit) {
  EXPECT_TRUE(Has(RunProgram([] {
                    SetMaxThreads(1);
                    return SleepInManyThreads();
                  }),
                  {"waiting at the 1-thread limit", "[1]"}));
  EXPECT_EQ(PanicOf([] { SetMaxThreads(0); }),
            "gort: the thread limit must be positive");
}

TEST(LimitTest, LockingEveryThreadIsNamed) {
  const auto lock_one_of = [](int threads) {
    return RunProgram([=] {
      SetMaxThreads(threads);
      return Main([] { LockOSThread(), Gosched(); });
    });
  };
  EXPECT_TRUE(Has(lock_one_of(1), {"fatal error: thread exhaustion", "[2]"}));
  EXPECT_TRUE(Has(lock_one_of(2), {"[0]"}));
}

void RefuseThreads() {
  Refuse(SYS_clone3, EAGAIN);
  Refuse(SYS_clone, EAGAIN);
}

TEST(LimitTest, RefusedThreadsSlowWorkOrAreNamed) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need threads of their own";
  EXPECT_TRUE(Has(RunProgram([] {
                    OnGoroutine(RefuseThreads);
                    return SleepInManyThreads(), 0;
                  }),
                  {"cannot create a thread", "ulimit -u", "[0]"}));
  EXPECT_TRUE(Has(RunProgram([] { return RefuseThreads(), Main([] {}); }),
                  {"fatal error: cannot create", "ulimit -u", "[2]"}));
}

TEST(FallbackTest, EachOptionalSystemCallMayBeRefused) {
  constexpr uint32_t kEpollPwait2 = 441;
  for (const uint32_t call : std::to_array<uint32_t>(
           {SYS_membarrier, kEpollPwait2, SYS_timer_create, SYS_madvise})) {
    if (kSanitized && call == SYS_madvise) continue;
    EXPECT_EQ(RunProgram([=] { return Refuse(call, ENOSYS), BusyProgram(); }),
              "served[0]")
        << call;
  }
}

TEST(FallbackTest, ProcfsMayBeMissing) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need procfs";
  EXPECT_EQ(
      RunProgram([] { return Refuse(SYS_openat, ENOENT), BusyProgram(); }),
      "served[0]");
}

TEST(SettingTest, PauseSignalIsUsedUnlessTurnedOff) {
  const auto uses_signal = [](const char* godebug) {
    return RunProgram([=] {
      setenv("GODEBUG", godebug, 1);
      for (int i = 0; i < 3; ++i) Go(Spin);
      Await([] {
        const internal::SchedulerLock lock;
        return internal::sched.preemptions > 0;
      });
      return std::signal(SIGURG, SIG_IGN) == SIG_DFL ? 0 : 1;
    });
  };
  EXPECT_EQ(uses_signal("gctrace=1"), kRaceDetector ? "[0]" : "[1]");
  EXPECT_EQ(uses_signal("asyncpreemptoff=0,x,asyncpreemptoff=1"), "[0]");
}

}  // namespace
}  // namespace gort
