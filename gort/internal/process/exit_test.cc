// The exit's one rule, from every kind of caller. GORT_EXIT_RUNS asks for more
// runs of each test that has a crowd.

#include <dlfcn.h>
#include <err.h>
#include <malloc.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/base/os.h"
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

// Stands for a global that goroutines use.
std::atomic<int64_t> steps = 0;

// Goroutines that never end: they compute, allocate, read, poll and sleep.
void StartCrowd(int run) {
  // With one arena, a thread that is stopped inside malloc blocks every other.
  if (run % 2 == 1) mallopt(M_ARENA_MAX, 1);
  // Mostly enough Ps for all, so that a run lasts no time slice.
  GOMAXPROCS(run % 5 == 4 ? 2 : 8);
  static std::array<int, 2> silent;
  if (pipe(silent.data()) != 0) std::abort();
  static sync::WaitGroup& started = *new sync::WaitGroup;
  const auto loop = [](void (*step)()) {
    started.Add(1);
    Go([step] {
      for (started.Done();; ++steps) step();
    });
  };
  loop([] {
    char byte = 0;
    std::printf("read %zd", read(silent[0], &byte, 1));
  });
  loop([] { poll(nullptr, 0, -1); });
  loop([] { usleep(50); });
  loop([] { time::Sleep(50us); });
  loop([] {
    void* volatile block = std::malloc(5000);
    std::free(block);
    // A sanitizer's malloc is so slow that no signal would find us outside it.
    for (int i = 0; kSanitized && i < 200; ++i) ++steps;
  });
  loop([] {});
  started.Wait();
}

// Prints whether goroutines run while it allocates and sleeps.
void Witness() {
  const int64_t before = steps;
  void* volatile block = std::malloc(5000);
  std::free(block);
  usleep(300);
  std::printf("%s ", steps == before ? "still" : "moving");
}

struct AtDestruction {
  ~AtDestruction() { run(); }
  void (*run)();
};

// Each runs `body`, and ends the process with 5.
constexpr auto kWaysOut = std::to_array<int (*)(const std::function<void()>&)>({
    [](const auto& body) { return Main([&] { return body(), 5; }); },
    [](const auto& body) { return Main([&] { body(), std::exit(5); }); },
    [](const auto& body) { return body(), 5; },
    [](const auto& body) {
      return body(), OnGoroutine([] { std::exit(5); }), 0;
    },
    [](const auto& body) {
      return body(), std::thread([] { std::exit(5); }).join(), 0;
    },
    // Several at once.
    [](const auto& body) {
      return Main([&] {
        body();
        for (int i = 0; i < 2; ++i) Go([] { std::exit(5); });
        return 5;
      });
    },
});

// `body` follows the start of a crowd, and so of the runtime.
void ExpectAtEveryExit(const std::function<void()>& body,
                       const std::string& output) {
  const char* wanted = std::getenv("GORT_EXIT_RUNS");
  const int runs = wanted != nullptr ? std::stoi(wanted) : kSanitized ? 6 : 18;
  for (int run = 0; run < runs; ++run) {
    ASSERT_EQ(RunProgram([&] {
                return kWaysOut[static_cast<size_t>(run) % kWaysOut.size()](
                    [&] { StartCrowd(run), body(); });
              }),
              output + "[5]")
        << "run " << run;
  }
}

TEST(ExitTest, FlushesFilesAndRunsHandlersWithGoroutinesStopped) {
  ExpectAtEveryExit(
      [] {
        static std::ofstream stream("/dev/stdout");
        stream << "stream ";
        std::fputs("file ", fdopen(dup(STDOUT_FILENO), "w"));
        static const AtDestruction witness = {Witness};
        std::atexit(Witness);
      },
      "stream still still file ");
}

TEST(ExitTest, DestructorThatWaitsInGortGetsItsAnswer) {
  ExpectAtEveryExit(
      [] {
        static const auto stop = MakeChan<Unit>();
        static const auto answer = MakeChan<int>();
        Go([] { stop.Recv(), time::Sleep(1us), answer.Send(42); });
        static const AtDestruction worker = {[] {
          stop.Close();
          std::printf("%d ", answer.Recv());
          Witness();
        }};
      },
      "42 still ");
}

// libc's own call does not pass through the symbol `exit`.
TEST(ExitTest, ErrOnAGoroutineStopsThemBeforeOlderHandlers) {
  EXPECT_EQ(RunProgram([] {
              std::atexit(Witness);
              StartCrowd(0);
              close(STDERR_FILENO);
              OnGoroutine([] { errx(5, "failed"); });
              return 0;
            }),
            "still [5]");
}

TEST(ExitTest, DestructorThatJoinsGetsItsAnswerAndTheNextIsLeftAlone) {
  EXPECT_EQ(
      RunProgram([] {
        StartCrowd(0);
        std::atexit(Witness);
        std::atexit([] { std::thread([] { OnGoroutine([] {}); }).join(); });
        return 5;
      }),
      "still [5]");
}

// Together they take longer than one that is stuck may.
TEST(ExitTest, SlowDestructorsResumeNobody) {
  EXPECT_EQ(RunProgram([] {
              return Main([] {
                StartCrowd(0);
                static int64_t before = 0;
                std::atexit(
                    [] { std::printf(steps == before ? "still" : "moving"); });
                for (int i = 0; i < 5; ++i) {
                  std::atexit([] { std::thread(usleep, 250'000).join(); });
                }
                std::atexit([] { before = steps; });
                return 5;
              });
            }),
            "still[5]");
}

// The main thread returns while the goroutine's exit is in its first handler.
TEST(ExitTest, TheFirstToExitDecidesTheStatus) {
  static std::atomic<bool> exiting = false;
  static std::atomic<pid_t> returning = 0;
  static constexpr auto kRace = [] {
    Go(Spin);
    std::atexit([] { std::printf("last"); });
    std::atexit([] {
      exiting = true;
      while (returning == 0 || !internal::ThreadIsAsleep(returning))
        usleep(100);
      std::printf("first ");
    });
    Go([] { std::exit(3); });
    while (!exiting) usleep(100);
    returning = gettid();
    return 0;
  };
  EXPECT_EQ(RunProgram(kRace), "first last[3]");
  EXPECT_EQ(RunProgram([] {
              Main([] {});
              std::thread([] { std::exit(3); }).join();
              return 0;
            }),
            "[3]");
}

TEST(ExitTest, DestructorThatPollsGetsItsAnswer) {
  EXPECT_EQ(RunProgram([] {
              static std::atomic<bool> done = false;
              GOMAXPROCS(0);
              std::atexit([] {
                Go([] { done = true; });
                while (!done) usleep(1000);
              });
              return 5;
            }),
            "[5]");
}

TEST(ExitTest, GoroutineThatKeepsALockOrBlocksSignalsCannotHangIt) {
  EXPECT_EQ(RunProgram([] {
              static std::mutex mutex;
              static std::atomic<int> stage = 0;
              Go([] {
                const std::lock_guard hold(mutex);
                for (++stage; stage < 3;) {
                }
              });
              Go([] {
                sigset_t all;
                sigfillset(&all);
                pthread_sigmask(SIG_BLOCK, &all, nullptr);
                ++stage;
                pause();
              });
              Await([] { return stage == 2; });
              std::atexit([] { ++stage, mutex.lock(), mutex.unlock(); });
              return 5;
            }),
            "[5]");
}

TEST(ExitTest, ACrowdOfPausedGoroutinesStopsToo) {
  if (kRaceDetector) GTEST_SKIP() << "it pauses nothing";
  EXPECT_EQ(RunProgram([] {
              static std::atomic<int> started = 0;
              for (int i = 0; i < 120; ++i) {
                Go([] {
                  for (++started;;) ++steps;
                });
              }
              while (started < 120) usleep(1000);
              std::atexit(Witness);
              return 5;
            }),
            "still [5]");
}

// The lock makes the goroutine slow to stop, so Main is still waiting for it
// when the other thread calls exit.
TEST(ExitTest, ExitAfterMainAlsoWaitsForGoroutinesToStop) {
  EXPECT_EQ(RunProgram([] {
              return Main([] {
                Go([] {
                  static std::mutex mutex;
                  for (const std::lock_guard hold(mutex);;) ++steps;
                });
                Await([] { return steps > 0; });
                std::atexit(Witness);
                std::thread([] {
                  while (!internal::sched.stopped) usleep(100);
                  usleep(1000);
                  std::exit(5);
                }).detach();
                return 5;
              });
            }),
            "still [5]");
}

// The handler does what newer versions of glibc do after the last one.
TEST(ExitTest, FlushDoesNotWaitForAReaderOfStandardInput) {
  EXPECT_EQ(RunProgram([] {
              std::atexit([] { std::fflush(nullptr); });
              std::array<int, 2> ends{};
              if (pipe(ends.data()) != 0) std::abort();
              dup2(ends[0], STDIN_FILENO);
              Go([] { std::getchar(); });
              Await([] {
                return ftrylockfile(stdin) != 0 || (funlockfile(stdin), false);
              });
              return 5;
            }),
            "[5]");
}

TEST(MainTest, ReturnsItsValueAndResumesNobody) {
  EXPECT_EQ(RunProgram([] {
              const int code = Main([] {
                UseStack(kSanitized ? 8 << 20 : 64 << 20, [] {});
                Go([] {
                  for (;; ++steps) Gosched();
                });
                Await([] { return steps > 100; });
                return static_cast<int>(6 + GoroutineId());
              });
              const int64_t at_return = steps;
              Go([] { ++steps; });
              time::Sleep(15ms);
              std::printf("%s %d", steps == at_return ? "still" : "moving",
                          GOMAXPROCS(0));
              return code;
            }),
            "still 2[7]");
}

TEST(MainTest, DeadlockIsStillReportedAfterwards) {
  if (kRaceDetector) GTEST_SKIP() << "after a fork it has two threads, not one";
  EXPECT_TRUE(Has(RunProgram([] {
                    Main([] {});
                    OnGoroutine([] { std::printf("answered "); });
                    return MakeChan<int>().Recv();
                  }),
                  {"answered fatal error: all goroutines are asleep", "[2]"}));
}

TEST(PluginTest, SecondCopyOfGortIsNamed) {
  EXPECT_TRUE(Has(RunProgram([] {
                    return dlopen(std::getenv("GORT_TEST_GUEST"), RTLD_NOW) ==
                           nullptr;
                  }),
                  {"fatal error: the process has two copies of gort, in the "
                   "program and in ",
                   "test_guest.so", "[2]"}));
}

TEST(PluginTest, OnlyCopyOutlivesDlcloseAndStopsWhenMainReturns) {
  if (kSanitized) GTEST_SKIP() << "the host lacks the sanitizer's C++ runtime";
  EXPECT_EQ(RunProgram([] {
              const char* host = std::getenv("GORT_TEST_HOST");
              return execl(host, host, std::getenv("GORT_TEST_GUEST"), nullptr);
            }),
            "still[5]");
}

}  // namespace
}  // namespace gort
