// Starting the runtime, and what it takes from its process.

#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <thread>
#include <utility>

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/process/test_program.h"
#include "gort/sync/sync.h"
#include "gort/test_support.h"
#include "gort/testing/support/helpers.h"
#include "gort/time/time.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using namespace std::chrono_literals;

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

void PinToOneCpu(pid_t thread) {
  cpu_set_t one = {};
  CPU_SET(static_cast<size_t>(sched_getcpu()), &one);
  sched_setaffinity(thread, sizeof one, &one);
}

void ConfineAllThreadsToOneCpu() {
  for (const auto& task :
       std::filesystem::directory_iterator("/proc/self/task")) {
    PinToOneCpu(std::stoi(task.path().filename()));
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

TEST(StartTest, RuntimeTakesTheProcessAffinityAndPriorityNotTheStarters) {
  EXPECT_EQ(RunProgram([] {
              bool may_raise = false;
              std::thread([&] {
                const int usual = getpriority(PRIO_PROCESS, 0);
                setpriority(PRIO_PROCESS, 0, 19);
                may_raise = setpriority(PRIO_PROCESS, 0, usual) == 0;
              }).join();
              const auto describe = [&] {
                cpu_set_t cpus = {};
                sched_getaffinity(0, sizeof cpus, &cpus);
                return std::pair(CPU_COUNT(&cpus),
                                 may_raise ? getpriority(PRIO_PROCESS, 0) : 0);
              };
              const auto process = describe();
              std::thread([] {
                PinToOneCpu(0);
                setpriority(PRIO_PROCESS, 0, 19);
                Go([] {});
              }).join();
              // Each holds an M, so the first and the spawner's are both seen.
              std::atomic<int> arrived = 0;
              std::atomic<int> wrong = int{NumCPU() != process.first};
              sync::WaitGroup group;
              for (int i = 0; i < 6; ++i) {
                group.Go([&] {
                  const LockedOSThread locked;
                  wrong += int{describe() != process};
                  ++arrived;
                  Await([&] { return arrived == 6; });
                });
              }
              group.Wait();
              return wrong.load();
            }),
            "[0]");
}

TEST(StartTest, ClosedStandardStreamsStayFree) {
  EXPECT_EQ(RunProgram([] {
              for (int fd = 0; fd < 3; ++fd) close(fd);
              OnGoroutine([] { time::Sleep(1ms); });
              // A file that the runtime reads has a low number for a moment.
              for (int fd = 0; fd < 3; ++fd) {
                Await([=] { return fcntl(fd, F_GETFD) < 0; });
              }
              return 0;
            }),
            "[0]");
}

TEST(StartTest, HookRunsOnEveryThreadBeforeItsGoroutines) {
  EXPECT_EQ(RunProgram([] {
              static thread_local bool prepared = false;
              StartRuntime(
                  {.on_thread_start = [] { prepared = GoroutineId() == 0; }});
              std::atomic<int> arrived = 0;
              std::atomic<int> ready = 0;
              sync::WaitGroup group;
              for (int i = 0; i < 6; ++i) {
                group.Go([&] {
                  const LockedOSThread locked;
                  ready += int{prepared};
                  ++arrived;
                  Await([&] { return arrived == 6; });
                });
              }
              group.Wait();
              std::printf("%s", PanicOf([] { StartRuntime(); }).c_str());
              return ready.load();
            }),
            "gort: StartRuntime after the runtime has started[6]");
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
              for (int i = 0; i < 100; ++i) Go([] { Select(); });
              Await(internal::AllOthersBlocked);
              const int64_t before = SleepsOfAllThreads();
              time::Sleep(300ms);
              return SleepsOfAllThreads() - before < 30 ? 0 : 1;
            }),
            "[0]");
}

}  // namespace
}  // namespace gort
