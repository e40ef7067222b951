#include "gort/signal/signal.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <thread>
#include <utility>
#include <vector>

#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/gort.h"
#include "gort/internal/base/race.h"
#include "gort/test_support.h"
#include "gort/testing/support/helpers.h"
#include "gort/testing/synctest.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using ::testing::ExitedWithCode;
using ::testing::KilledBySignal;

std::atomic<int> handled = 0;

void Count(int) { ++handled; }

// Installs Count for a scope.
class Counting {
 public:
  explicit Counting(int number)
      : number_(number), before_(std::signal(number, Count)) {
    handled = 0;
  }
  ~Counting() { std::signal(number_, before_); }

 private:
  const int number_;
  void (*const before_)(int);
};

void Send(int number) { kill(getpid(), number); }

TEST(Signal, EachChannelGetsWhatItAskedFor) {
  const auto one = MakeChan<int>(4), both = MakeChan<int>(4);
  const auto full = MakeChan<int>();
  signal::Notify(full, SIGUSR1, SIGKILL, -1, 1000);
  signal::Notify(one, SIGUSR1, SIGUSR1);
  signal::Notify(both, SIGUSR1);
  signal::Notify(both, SIGUSR1, SIGRTMAX);
  Send(SIGRTMAX);
  EXPECT_EQ(both.Recv(), SIGRTMAX);
  OnGoroutine([] { std::raise(SIGUSR1); });
  EXPECT_EQ(both.Recv(), SIGUSR1);
  signal::Stop(one);
  EXPECT_EQ(one.Len(), 1);
  Send(SIGUSR1);
  EXPECT_EQ(both.Recv(), SIGUSR1);
  signal::Reset();
  EXPECT_EQ(one.Len() + both.Len(), 1);
  EXPECT_EQ(PanicOf([] { signal::Notify(nullptr); }),
            "os/signal: Notify using nil channel");
}

TEST(Signal, StopAndResetRestoreWhatWasThere) {
  const Counting counting(SIGUSR1);
  const auto c = MakeChan<int>(1);
  signal::Notify(c);
  std::raise(SIGUSR1);
  EXPECT_EQ(c.Recv(), SIGUSR1);
  signal::Ignore(SIGUSR1);
  EXPECT_TRUE(signal::Ignored(SIGUSR1));
  std::raise(SIGUSR1);
  signal::Notify(c, SIGUSR1);
  EXPECT_FALSE(signal::Ignored(SIGUSR1));
  signal::Stop(c);
  EXPECT_TRUE(signal::Ignored(SIGUSR1));
  EXPECT_EQ(handled + c.Len(), 0);
  signal::Reset(SIGUSR1);
  std::raise(SIGUSR1);
  EXPECT_EQ(handled, 1);
}

TEST(Signal, OneThatRacesWithStopIsRelayedOrHandled) {
  const Counting counting(SIGUSR1);
  for (int round = 0; round < 100; ++round) {
    const auto c = MakeChan<int>(1);
    handled = 0;
    signal::Notify(c, SIGUSR1);
    std::thread sender([] { std::raise(SIGUSR1); });
    signal::Stop(c);
    const auto relayed = c.Len();
    sender.join();
    ASSERT_EQ(relayed + handled, 1);
    ASSERT_EQ(c.Len(), relayed);
  }
}

// TSan sees neither system call, so it would put off a handler for ever.
TEST(Signal, ArrivesThoughItsThreadGoesStraightToSleep) {
  const auto c = MakeChan<int>(1);
  signal::Notify(c, SIGUSR1);
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  std::thread sleeper([from = ends[0]] {
    char byte = 0;
    syscall(SYS_tgkill, getpid(), gettid(), SIGUSR1);
    syscall(SYS_read, from, &byte, 1);
  });
  EXPECT_EQ(c.Recv(), SIGUSR1);
  close(ends[1]);
  sleeper.join();
  close(ends[0]);
  signal::Stop(c);
}

TEST(Signal, NotifyContextNamesTheSignalAndDivertsUntilStopped) {
  const Counting counting(SIGINT);
  const auto [ctx, stop] =
      signal::NotifyContext(context::Background(), SIGINT, SIGTERM);
  EXPECT_TRUE(ctx.Err().ok());
  std::raise(SIGINT);
  ctx.Done().Recv();
  EXPECT_EQ(ctx.Err(), context::Canceled);
  EXPECT_EQ(context::Cause(ctx).message(), "interrupt signal received");
  std::raise(SIGINT);
  stop();
  stop();
  EXPECT_EQ(handled, 0);
  std::raise(SIGINT);
  EXPECT_EQ(handled, 1);
}

TEST(Signal, NotifyContextDescribesItselfAsInGo) {
  const auto text = [](auto... signals) {
    const auto [ctx, stop] = signal::NotifyContext(context::TODO(), signals...);
    stop();
    return context::WithoutCancel(ctx).String();
  };
  EXPECT_EQ(text(), "signal.NotifyContext(context.TODO).WithoutCancel");
  EXPECT_EQ(text(SIGINT, SIGHUP, -1),
            "signal.NotifyContext(context.TODO, [interrupt hangup signal -1])"
            ".WithoutCancel");
}

TEST(Signal, OneSignalEndsEveryNotifyContextThatWasNotStopped) {
  std::vector<std::pair<context::Context, context::CancelFunc>> all;
  std::vector<std::pair<context::Context, context::CancelFunc>> children;
  for (int i = 0; i < 200; ++i) {
    all.push_back(signal::NotifyContext(context::Background(), SIGUSR1));
    children.push_back(context::WithCancel(all.back().first));
    if (i % 2 == 1) all.back().second();
  }
  std::raise(SIGUSR1);
  for (int i = 0; const auto& [child, cancel] : children) {
    child.Done().Recv();
    EXPECT_EQ(context::Cause(child).message(),
              i++ % 2 == 1 ? "context canceled"
                           : "user defined signal 1 signal received");
  }
  for (const auto& [ctx, stop] : all) stop();
}

TEST(Signal, NotifyContextWorksInABubble) {
  synctest::Test([] {
    const auto [ctx, stop] =
        signal::NotifyContext(context::Background(), SIGHUP);
    synctest::Wait();
    stop();
    EXPECT_EQ(context::Cause(ctx), context::Canceled);
  });
}

TEST(Signal, AForkedChildActsAsBeforeNotify) {
  const auto c = MakeChan<int>(1);
  signal::Notify(c, SIGTERM);
  const pid_t child = fork();
  if (child == 0) {
    std::raise(SIGTERM);
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_TRUE(KilledBySignal(SIGTERM)(status));
  signal::Stop(c);
}

TEST(SignalDeathTest, ArrivesThoughBlockedAndThenIsBlockedAgain) {
  const auto program = [] {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &set, nullptr);
    const auto c = MakeChan<int>(1);
    signal::Notify(c, SIGHUP, SIGTERM);
    Send(SIGTERM);
    c.Recv();
    signal::Reset(SIGTERM);
    Send(SIGTERM);
    int number = 0;
    sigwait(&set, &number);
    _exit(number);
  };
  EXPECT_EXIT(program(), ExitedWithCode(SIGTERM), "^$");
}

// The timer is the kernel's, so gort knows of nothing else that could wake it.
TEST(SignalDeathTest, WaitingForOneIsNoDeadlockUntilStop) {
  const auto program = [] {
    Main([] {
      const auto c = MakeChan<int>(1);
      signal::Notify(c, SIGALRM);
      ualarm(300'000, 0);
      c.Recv();
      std::fputs("woken\n", stderr);
      signal::Stop(c);
      c.Recv();
    });
  };
  EXPECT_EXIT(program(), ExitedWithCode(2), "^woken\nfatal error: .*deadlock");
}

TEST(SignalDeathTest, AForkedChildHasOnlyItsOwnNotifications) {
  if (internal::kRaceDetector) GTEST_SKIP() << "no new thread after a fork";
  const auto program = [] {
    const auto c = MakeChan<int>(1);
    signal::Notify(c, SIGHUP, SIGTERM);
    if (const pid_t child = fork(); child != 0) {
      int status = 0;
      waitpid(child, &status, 0);
      _exit(WIFSIGNALED(status) ? WTERMSIG(status) : 0);
    }
    signal::Notify(c, SIGHUP);
    std::raise(SIGHUP);
    c.Recv();
    _exit(std::raise(SIGTERM));
  };
  EXPECT_EXIT(program(), ExitedWithCode(SIGTERM), "^$");
}

TEST(SignalDeathTest, StopLeavesTheHandlersOfARuntimeThatStartedLater) {
  const auto after_stop = [](void (*then)()) {
    signal::NotifyContext(context::Background()).second();
    OnGoroutine(then);
  };
  EXPECT_EXIT(after_stop([] { std::raise(SIGQUIT); }), ExitedWithCode(2),
              "SIGQUIT: quit");
  EXPECT_EXIT(after_stop([] { UseStack(INT64_MAX, [] {}); }), ExitedWithCode(2),
              "stack overflow");
}

TEST(SignalDeathTest, AClosedChannelIsNamed) {
  const auto program = [] {
    const auto c = MakeChan<int>(1);
    signal::Notify(c, SIGHUP);
    c.Close();
    std::raise(SIGHUP);
    for (;;) pause();
  };
  EXPECT_EXIT(program(), ExitedWithCode(2), "call signal::Stop first");
}

}  // namespace
}  // namespace gort
