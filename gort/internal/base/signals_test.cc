// The runtime's signals and masks beside the program's.

#include <pthread.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

#include "gort/chan/chan.h"
#include "gort/debug/debug.h"
#include "gort/gort.h"
#include "gort/internal/process/test_program.h"
#include "gort/internal/sched/stack/context.h"
#include "gort/test_support.h"
#include "gort/testing/support/helpers.h"
#include "gort/time/time.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using namespace std::chrono_literals;
using internal::kRaceDetector;
using internal::kSanitized;

struct sigaction ActionOf(int signal) {
  struct sigaction action = {};
  sigaction(signal, nullptr, &action);
  return action;
}

// Leaves spinners behind, so that the runtime keeps installing its handler. It
// does that after counting a preemption, so only a second shows that it has.
void AwaitPreemption() {
  for (int i = 0; i < 4; ++i) Go(Spin);
  Await([] { return debug::ReadSchedulerStats().preemptions > 1; });
}

TEST(SignalTest, PauseSignalIsUsedUnlessTurnedOff) {
  const auto uses_signal = [](const char* godebug) {
    return RunProgram([=] {
      setenv("GODEBUG", godebug, 1);
      AwaitPreemption();
      return ActionOf(SIGURG).sa_handler == SIG_DFL ? 0 : 1;
    });
  };
  EXPECT_EQ(uses_signal("gctrace=1"), kRaceDetector ? "[0]" : "[1]");
  EXPECT_EQ(uses_signal("asyncpreemptoff=0,x,asyncpreemptoff=1"), "[0]");
}

TEST(SignalTest, NoHandlerIsInstalledIfTheProgramSaysSo) {
  if (kSanitized) GTEST_SKIP() << "sanitizers have handlers of their own";
  static constexpr auto kReportHandlers = [] {
    for (int signal = 1; signal <= SIGSYS; ++signal) {
      if (ActionOf(signal).sa_handler != SIG_DFL &&
          ActionOf(signal).sa_handler != SIG_IGN) {
        dprintf(STDOUT_FILENO, "<handler %d>", signal);
      }
    }
    dprintf(STDOUT_FILENO, "<checked>");
  };
  EXPECT_EQ(RunProgram([] {
              StartRuntime({.handle_signals = false});
              AwaitPreemption();
              std::atexit(kReportHandlers);
              return 0;
            }),
            "<checked>[0]");
  const std::string report = RunProgram([] {
    setenv("GOTRACEBACK", "crash", 1);
    StartRuntime({.handle_signals = false});
    Go([] { pause(); });
    AwaitPreemption();
    std::signal(SIGABRT, [](int) {
      std::signal(SIGABRT, SIG_DFL);
      kReportHandlers();
      _exit(3);
    });
    return Main([] { throw Panic("boom"); });
  });
  EXPECT_TRUE(Has(report, {"panic: boom", "\n<checked>[3]"}));
}

TEST(SignalTest, RaiseWorksOnAGoroutineAndOnItsThreads) {
  EXPECT_EQ(RunProgram([] {
              static std::atomic<int> calls = 0;
              std::signal(SIGUSR1, [](int) { ++calls; });
              OnGoroutine([] {
                std::raise(SIGUSR1);
                std::thread([] { std::raise(SIGUSR1); }).join();
                dprintf(STDOUT_FILENO, "%d", calls.load());
                std::raise(SIGTERM);
              });
              return 0;
            }),
            "2[signal 15]");
}

TEST(SignalTest, ThreadOfAGoroutineTakesSignalsUnlessAllWereBlocked) {
  EXPECT_EQ(RunProgram([] {
              static constexpr auto kPrintMaskOfNewThread = [] {
                std::thread([] {
                  sigset_t mask;
                  pthread_sigmask(SIG_SETMASK, nullptr, &mask);
                  std::printf("%d", sigismember(&mask, SIGUSR1));
                }).join();
              };
              OnGoroutine(kPrintMaskOfNewThread);
              OnThreadAndGoroutine([] {
                sigset_t all;
                sigset_t before;
                sigfillset(&all);
                sigdelset(&all, SIGSEGV);
                pthread_sigmask(SIG_BLOCK, &all, &before);
                kPrintMaskOfNewThread();
                pthread_sigmask(SIG_SETMASK, &before, nullptr);
              });
              return 0;
            }),
            "011[0]");
}

TEST(SignalTest, SignalsStillArriveWhenTheMainThreadHasEnded) {
  if (kSanitized) GTEST_SKIP() << "the host lacks the sanitizer's C++ runtime";
  EXPECT_EQ(RunProgram([] {
              const char* host = std::getenv("GORT_TEST_HOST");
              return execl(host, host, std::getenv("GORT_TEST_GUEST"),
                           "pthread_exit", nullptr);
            }),
            "[signal 15]");
}

TEST(SignalTest, FaultHandlerKeepsItsNodeferFlag) {
  for (const int flags : {0, SA_NODEFER}) {
    EXPECT_EQ(RunProgram([=] {
                struct sigaction action = {};
                action.sa_flags = flags;
                action.sa_handler = [](int) {
                  sigset_t mask;
                  pthread_sigmask(SIG_SETMASK, nullptr, &mask);
                  _exit(sigismember(&mask, SIGSEGV));
                };
                sigaction(SIGSEGV, &action, nullptr);
                OnGoroutine([] { std::raise(SIGSEGV); });
                return 9;
              }),
              flags == 0 ? "[1]" : "[0]");
  }
}

TEST(SignalTest, FaultThatDoesNotRepeatStillKills) {
  if (kSanitized) GTEST_SKIP() << "sanitizers report it themselves";
  EXPECT_EQ(RunProgram([] {
              OnGoroutine([] {
                siginfo_t info = {};
                info.si_code = SI_KERNEL;
                syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), SIGSEGV,
                        &info);
              });
              return 0;
            }),
            "[signal 11]");
}

TEST(SignalTest, PauseSignalsHandlerRunsOnceAndNotAfterItsRemoval) {
  if (kRaceDetector) GTEST_SKIP() << "no thread is paused under TSan";
  EXPECT_EQ(
      RunProgram([] {
        static struct sigaction found;
        static thread_local int calls = 0;
        struct sigaction own = {};
        own.sa_flags = SA_SIGINFO;
        own.sa_sigaction = [](int signal, siginfo_t* info, void* context) {
          ++calls;
          found.sa_sigaction(signal, info, context);
        };
        AwaitPreemption();
        found = ActionOf(SIGURG);
        sigaction(SIGURG, &own, nullptr);
        Await(
            [&] { return ActionOf(SIGURG).sa_sigaction != own.sa_sigaction; });
        std::raise(SIGURG);
        std::printf("%d", calls);
        sigaction(SIGURG, &found, nullptr);
        std::raise(SIGURG);
        return calls;
      }),
      "1[1]");
}

}  // namespace
}  // namespace gort
