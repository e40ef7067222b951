// Processes and kernels that limit, hide or refuse what the runtime asks for.

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ostream>
#include <thread>
#include <tuple>

#include "gort/chan/chan.h"
#include "gort/debug/debug.h"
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

// Goroutines that spin, block and sleep must all let this finish.
int BusyProgram() {
  return Main([] {
    for (int i = 0; i < 3; ++i) Go(Spin);
    for (int i = 0; i < 3; ++i) Go([] { pause(); });
    for (int i = 0; i < 5; ++i) OnGoroutine([] { time::Sleep(300us); });
    std::printf("served");
  });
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

void RefuseThreads() {
  Refuse(SYS_clone3, EAGAIN);
  Refuse(SYS_clone, EAGAIN);
}

// Copies the warning to standard output.
void WorkUntilWarned() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_NONBLOCK) != 0) std::abort();
  dup2(ends[1], STDERR_FILENO);
  std::array<char, 512> warning{};
  while (read(ends[0], warning.data(), warning.size() - 1) <= 0) {
    SleepInManyThreads();
  }
  std::fputs(warning.data(), stdout);
}

TEST(LimitTest, RefusedThreadsSlowWorkOrAreNamed) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need threads of their own";
  EXPECT_TRUE(Has(RunProgram([] {
                    OnGoroutine(RefuseThreads);
                    return WorkUntilWarned(), 0;
                  }),
                  {"cannot create a thread", "ulimit -u", "[0]"}));
  EXPECT_TRUE(Has(RunProgram([] { return RefuseThreads(), Main([] {}); }),
                  {"fatal error: cannot create", "ulimit -u", "[2]"}));
}

void UseUpDescriptors() {
  const rlimit limit = {64, 64};
  setrlimit(RLIMIT_NOFILE, &limit);
  while (dup(STDERR_FILENO) >= 0) {
  }
}

TEST(LimitTest, StartingWithNoFreeDescriptorIsNamed) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need descriptors";
  EXPECT_TRUE(
      Has(RunProgram([] { return UseUpDescriptors(), Main([] {}); }),
          {"fatal error: cannot create the poller", "ulimit -n", "[2]"}));
}

TEST(LimitTest, ClosingThePollersDescriptorsIsNamed) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need descriptors";
  EXPECT_TRUE(
      Has(RunProgram([] {
            time::AfterFunc(1h, [] {});
            Await([] {
              const internal::Nanos until = internal::sched.poll_until;
              return until > internal::RealNow() && until != internal::kNever;
            });
            for (int fd = STDERR_FILENO + 1; fd < 128; ++fd) close(fd);
            for (int i = 0; i < 20; ++i) open("/dev/null", O_WRONLY);
            return time::After(1ms).Recv(), 0;
          }),
          {"fatal error: the program closed a descriptor of gort's", "[2]"}));
}

TEST(FallbackTest, EachOptionalSystemCallMayBeRefused) {
  for (const uint32_t call : std::to_array<uint32_t>(
           {SYS_membarrier, SYS_timer_create, SYS_madvise,
            SYS_sched_getaffinity, SYS_sigaltstack, SYS_prctl, SYS_tgkill})) {
    if (kSanitized && call != SYS_membarrier && call != SYS_timer_create) {
      continue;  // They make the other calls themselves.
    }
    EXPECT_EQ(RunProgram([=] { return Refuse(call, ENOSYS), BusyProgram(); }),
              "served[0]")
        << call;
  }
}

TEST(FallbackTest, MembarrierRefusedAfterTheStartIsNamed) {
  EXPECT_TRUE(
      Has(RunProgram([] {
            StartRuntime();
            return Refuse(SYS_membarrier, EPERM), BusyProgram();
          }),
          {"fatal error: membarrier worked and is now refused", "[2]"}));
}

// That limit refuses timers, and also strips a signal of its siginfo.
TEST(FallbackTest, NoSignalMayBeQueued) {
  EXPECT_EQ(RunProgram([] {
              const rlimit none = {0, 0};
              setrlimit(RLIMIT_SIGPENDING, &none);
              return BusyProgram();
            }),
            "served[0]");
}

TEST(FallbackTest, ThreadsMayHaveSmallStacks) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need larger ones";
  EXPECT_TRUE(Has(
      RunProgram([] {
        pthread_attr_t small;  // What `ulimit -s 64` does.
        pthread_attr_init(&small);
        pthread_attr_setstacksize(&small, 64 << 10);
        pthread_setattr_default_np(&small);
        return Main([] { Select(); });
      }),
      {"all goroutines are asleep", "goroutine 1 [", "gort::Select", "[2]"}));
}

void DropPrivileges() {
  std::ignore = setuid(65534);  // Refused, unless the caller is really root.
  prctl(PR_SET_DUMPABLE, 0);    // Which that implies, and which closes procfs.
}

void HideProcfs() {
  for (const uint32_t call : std::to_array<uint32_t>({
#ifdef SYS_readlink
           SYS_readlink,
#endif
           SYS_readlinkat, SYS_openat, SYS_newfstatat})) {
    Refuse(call, ENOENT);
  }
}

// Goes on in a child whose thread ids are not those of procfs. Where the kernel
// allows no such namespace, that is like having no procfs.
void EnterPidNamespace() {
  if (unshare(CLONE_NEWUSER | CLONE_NEWPID) != 0) return HideProcfs();
  if (const pid_t child = fork(); child != 0) {
    int status = 0;
    waitpid(child, &status, 0);
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 99);
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
}

struct Hardship {
  const char* name;
  void (*impose)();
};

void PrintTo(const Hardship& hardship, std::ostream* out) {
  *out << hardship.name;
}

class WithoutProcfsTest : public testing::TestWithParam<Hardship> {
 protected:
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "sanitizers need procfs";
  }
};

INSTANTIATE_TEST_SUITE_P(
    Each, WithoutProcfsTest,
    testing::Values(Hardship{"NoFreeDescriptor",
                             [] { StartRuntime(), UseUpDescriptors(); }},
                    Hardship{"DroppedPrivileges",
                             [] { StartRuntime(), DropPrivileges(); }},
                    Hardship{"NotMounted", HideProcfs},
                    Hardship{"AnotherNamespaces", EnterPidNamespace}),
    testing::PrintToStringParamName());

TEST_P(WithoutProcfsTest, BlockedGoroutinesHandOffTheirProcessors) {
  EXPECT_EQ(RunProgram([] {
              GetParam().impose();
              for (int i = 0; i < 8; ++i) Go([] { pause(); });
              Await([] { return debug::ReadSchedulerStats().handoffs >= 4; });
              return BusyProgram();
            }),
            "served[0]");
}

TEST_P(WithoutProcfsTest, DeadlockIsReported) {
  EXPECT_TRUE(Has(RunProgram([] {
                    GetParam().impose();
                    return Main([] { Select(); });
                  }),
                  {"all goroutines are asleep - deadlock!", "[2]"}));
}

TEST_P(WithoutProcfsTest, ExitStopsGoroutinesAndAnswersAJoin) {
  EXPECT_EQ(RunProgram([] {
              GetParam().impose();
              static std::atomic<int64_t> steps = 0;
              Go([] {
                for (;; ++steps) usleep(10);
              });
              Await([] { return steps > 0; });
              std::atexit([] {
                const int64_t before = steps;
                usleep(2000);
                std::printf("%s", steps == before ? "still" : "moving");
                std::thread([] { OnGoroutine([] {}); }).join();
              });
              return 5;
            }),
            "still[5]");
}

}  // namespace
}  // namespace gort
