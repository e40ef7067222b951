// Test, Wait and the leak check.

#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <string>
#include <thread>

#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/gort.h"
#include "gort/sync/sync.h"
#include "gort/test_support.h"
#include "gort/testing/support/helpers.h"
#include "gort/testing/test_support.h"
#include "gort/testing/testing.h"
#include "gort/time/time.h"
#include "gtest/gtest-spi.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using namespace std::chrono_literals;

std::string FailureOfTest(absl::FunctionRef<void()> body) {
  return FailuresOf([&] { synctest::Test(body); });
}

[[gnu::noinline]] void AwaitReply(const Chan<int>& replies) {
  replies.Recv();
  asm volatile("");  // Keeps the frame.
}

TEST(ClockTest, StartsWhereGosDoesAndJumpsExactly) {
  OnThreadAndGoroutine([] {
    synctest::Test([] {
      const time::Time start = time::Now();
      EXPECT_EQ(start.Wall().time_since_epoch(), 946'684'800s);
      time::Sleep(24h);
      EXPECT_EQ(time::Since(start), 24h);
    });
  });
}

TEST(ClockTest, StartsBeforeAnyRealInstant) {
  const time::Time outside = time::Now();
  synctest::Test([&] {
    EXPECT_TRUE(time::Now().Before(outside));
    EXPECT_TRUE(time::Time().Before(time::Now()));
    auto [ctx, cancel] = context::WithDeadline(context::Background(), outside);
    EXPECT_TRUE(ctx.Err().ok());
    ctx.Done().Recv();
    EXPECT_EQ(time::Now(), outside);
  });
}

TEST(ClockTest, TimersDueTogetherFireInEitherOrder) {
  for (std::set<int> cases; cases.size() < 2;) {
    synctest::Test([&] {
      const auto first = time::After(1s);
      const auto second = time::After(1s);
      cases.insert(Select(Recv(first), Recv(second)));
    });
  }
}

TEST(ClockTest, EveryKindOfTimerFollowsIt) {
  synctest::Test([] {
    const time::Time start = time::Now();
    EXPECT_EQ(time::After(1h).Recv() - start, 1h);
    const time::Ticker ticker = time::NewTicker(1h);
    ticker.C.Recv();
    EXPECT_EQ(ticker.C.Recv() - start, 3h);
    const auto ran = MakeChan<time::Time>();
    time::AfterFunc(1h, [ran] { ran.Send(time::Now()); });
    EXPECT_EQ(ran.Recv() - start, 4h);
    auto [ctx, cancel] = context::WithTimeout(context::Background(), 1h);
    ctx.Done().Recv();
    EXPECT_EQ(ctx.Err(), context::DeadlineExceeded);
    sync::Mutex mutex;
    sync::Cond cond(mutex);
    const std::lock_guard hold(mutex);
    EXPECT_FALSE(cond.WaitFor(1h));
    EXPECT_EQ(time::Since(start), 6h);
  });
}

TEST(ClockTest, SleepersWakeInOrder) {
  constexpr int kSleepers = 300;
  synctest::Test([] {
    const auto woke = MakeChan<int>();
    for (int i = kSleepers; i > 0; --i) {
      Go([woke, i] {
        time::Sleep(i * 1min);
        woke.Send(i);
      });
    }
    for (int i = 1; i <= kSleepers; ++i) ASSERT_EQ(woke.Recv(), i);
  });
}

TEST(ClockTest, MovesWhileOthersWaitForALockHeldInside) {
  synctest::Test([] {
    const time::Time start = time::Now();
    sync::Mutex mutex;
    sync::RWMutex rwmutex;
    sync::Once once;
    sync::WaitGroup group;
    for (int i = 0; i < 3; ++i) {
      group.Go([&] {
        once.Do([] { time::Sleep(10h); });
        if (const std::lock_guard hold(mutex); true) time::Sleep(1h);
        if (const std::shared_lock hold(rwmutex); true) time::Sleep(2h);
        const std::lock_guard hold(rwmutex);
      });
    }
    group.Wait();
    EXPECT_GE(time::Since(start), 15h);
  });
}

// The clock must stand still, with a sleeper in the bubble, from when `wait`
// blocks until `release` is called outside.
void ExpectHoldsTheClock(absl::FunctionRef<void()> wait,
                         absl::FunctionRef<void()> release) {
  std::atomic<bool> began = false;
  std::thread outsider([&] {
    while (!began) std::this_thread::yield();
    AwaitAllBlocked();
    release();
  });
  synctest::Test([&] {
    const time::Time start = time::Now();
    sync::WaitGroup sleeper;
    sleeper.Go([] { time::Sleep(1h); });
    began = true;
    wait();
    EXPECT_EQ(time::Since(start), 0s);
    sleeper.Wait();
  });
  outsider.join();
}

TEST(ClockTest, StandsWhileAWaitCouldEndFromOutside) {
  const auto channel = MakeChan<int>();
  ExpectHoldsTheClock([&] { channel.Recv(); }, [&] { channel.Send(1); });
  ExpectHoldsTheClock([&] { Select(Recv(channel), Recv(time::After(1s))); },
                      [&] { channel.Send(1); });
  sync::WaitGroup group;
  group.Add(1);
  ExpectHoldsTheClock([&] { group.Wait(); }, [&] { group.Done(); });
  sync::Mutex mutex;
  const sync::Locker locker(mutex);
  locker.Lock();
  ExpectHoldsTheClock([&] { locker.Lock(); }, [&] { locker.Unlock(); });
}

TEST(ClockTest, StopsWhenTheBodyReturns) {
  bool ran = false;
  synctest::Test([&] { time::AfterFunc(1ns, [&] { ran = true; }); });
  EXPECT_FALSE(ran);
  synctest::Test([&] { time::AfterFunc(0ns, [&] { ran = true; }); });
  EXPECT_TRUE(ran);
  EXPECT_TRUE(Has(FailureOfTest([] { Go([] { time::Sleep(1ns); }); }),
                  "[sleep (durable), synctest bubble "));
}

TEST(BubbleTest, GoroutinesMayYieldAndBlockInTheKernel) {
  std::array<int, 2> ends;
  ASSERT_EQ(pipe(ends.data()), 0);
  char byte = 0;
  synctest::Test([&] {
    std::atomic<bool> started = false;
    Go([&] {
      started = true;
      EXPECT_EQ(read(ends[0], &byte, 1), 1);
    });
    while (!started) Gosched();
    EXPECT_EQ(write(ends[1], "x", 1), 1);
    synctest::Wait();
  });
  EXPECT_EQ(byte, 'x');
  for (const int end : ends) close(end);
}

TEST(BubbleTest, SeveralRunAtOnceWithClocksOfTheirOwn) {
  sync::WaitGroup tests;
  for (int hours = 1; hours <= 8; ++hours) {
    tests.Go([hours] {
      synctest::Test([&] {
        const time::Time start = time::Now();
        for (int i = 0; i < 100; ++i) time::Sleep(hours * 1h);
        EXPECT_EQ(time::Since(start), hours * 100h);
      });
    });
  }
  tests.Wait();
}

TEST(BubbleTest, ContainersDependOnNoClockHashOrProcessor) {
  synctest::Test([] {
    const auto token = std::make_shared<int>();
    sync::Map<int, std::shared_ptr<int>> map;
    for (const int key : {7, 1, 9, 4, 1}) map.Store(key, token);
    map.Delete(9);
    EXPECT_EQ(token.use_count(), 4);
    std::string keys;
    map.Range([&](int key, const auto&) {
      keys += std::to_string(key);
      return true;
    });
    EXPECT_EQ(keys, "714");

    sync::Pool<int> pool;
    for (const int n : {1, 2}) {
      OnGoroutine([&] { pool.Put(std::make_unique<int>(n)); });
    }
    EXPECT_EQ(*pool.Get(), 2);
    EXPECT_EQ(*pool.Get(), 1);
  });
}

TEST(WaitTest, SeesWhatTheOthersDidAndLeavesTheClock) {
  synctest::Test([] {
    const time::Time start = time::Now();
    const auto gate = MakeChan<Unit>();
    int stage = 0;
    Go([&] {
      stage = 1;
      gate.Recv();
      stage = 2;
      time::Sleep(1s);
    });
    synctest::Wait();
    EXPECT_EQ(stage, 1);
    gate.Close();
    synctest::Wait();
    EXPECT_EQ(stage, 2);
    EXPECT_EQ(time::Since(start), 0s);
    time::Sleep(1s);
    synctest::Wait();
  });
}

TEST(WaitTest, MisusePanicsAsInGo) {
  EXPECT_EQ(PanicOf(synctest::Wait), "goroutine is not in a bubble");
  std::array<std::string, 2> outcomes;
  synctest::Test([&] {
    EXPECT_EQ(PanicOf([] { synctest::Test([] {}); }),
              "synctest.Run called from within a synctest bubble");
    for (std::string& outcome : outcomes) {
      Go([&outcome] { outcome = PanicOf(synctest::Wait); });
    }
  });
  EXPECT_NE(outcomes[0], outcomes[1]);
  EXPECT_TRUE(Has(outcomes[0] + outcomes[1], "wait already in progress"));
}

TEST(FailureTest, DeadlockFailsTheTestWithStacks) {
  const std::string failure =
      FailureOfTest([] { AwaitReply(MakeChan<int>()); });
  EXPECT_TRUE(Has(failure, "deadlock: all goroutines in bubble are blocked"));
  EXPECT_TRUE(Has(failure, "[chan receive (durable), synctest bubble "));
  EXPECT_TRUE(Has(failure, "AwaitReply"));
}

TEST(FailureTest, LeakFailsTheTestWithStacks) {
  const std::string failure =
      FailureOfTest([] { Go(AwaitReply, MakeChan<int>()); });
  EXPECT_TRUE(Has(failure, "has exited but blocked goroutines remain"));
  EXPECT_TRUE(Has(failure, "AwaitReply"));
  EXPECT_TRUE(Has(failure, "created by "));
}

TEST(FailureTest, PanicStopsGoroutinesThatAreRunning) {
  const auto outside = MakeChan<int>();
  const std::string failure = FailureOfTest([&] {
    sync::WaitGroup group;
    for (int i = 0; i < 4; ++i) {
      group.Go([] {
        for (;;) Gosched();
      });
    }
    group.Go([&] { outside.Recv(); });
    group.Go([] { throw Panic("oops"); });
    group.Wait();
  });
  EXPECT_TRUE(Has(failure, "panic: oops\n"));
  EXPECT_EQ(Select(Send(outside, 1), Default()), 1);
}

TEST(FailureTest, ChannelOfAnEarlierBubbleIsRefused) {
  Chan<int> stale;
  synctest::Test([&] { stale = MakeChan<int>(1); });
  EXPECT_TRUE(Has(FailureOfTest([&] { stale.Send(1); }),
                  "fatal error: send on synctest channel from outside bubble"));
}

TEST(BubbleDeathTest, UseFromOutsideIsFatalAsInGo) {
  Chan<int> channel;
  time::Timer timer;
  synctest::Test([&] {
    channel = MakeChan<int>(1);
    timer = time::NewTimer(1h);
  });
  const testing::ExitedWithCode fatal(2);
  EXPECT_EXIT(channel.Recv(), fatal,
              "receive on synctest channel from outside bubble");
  EXPECT_EXIT(timer.Stop(), fatal,
              "stop of synctest timer from outside bubble");
}

TEST(FailureTest, SignalFromOutsideFailsTheTest) {
  EXPECT_TRUE(Has(FailureOfTest([] {
                    sync::Mutex mutex;
                    sync::Cond cond(mutex);
                    Go([&] {
                      const std::lock_guard hold(mutex);
                      cond.Wait();
                    });
                    synctest::Wait();
                    std::thread([&] { cond.Signal(); }).join();
                    synctest::Wait();
                  }),
                  "semaphore wake of synctest goroutine from outside bubble"));
}

TEST(GoogleTestTest, TracesGoIntoTheBubble) {
  const std::string failure = FailuresOf([] {
    SCOPED_TRACE("row 7");
    synctest::Test([] {
      Go([] {
        SCOPED_TRACE("worker");
        time::Sleep(1s);
        ADD_FAILURE();
      });
      time::Sleep(2s);
    });
  });
  EXPECT_TRUE(Has(failure, "row 7"));
  EXPECT_TRUE(Has(failure, "worker"));
}

TEST(GoogleTestTest, FailuresComeOutAsTheCallersOwn) {
  OnThreadAndGoroutine([] {
    bool went_on = false;
    EXPECT_TRUE(Has(FailuresOf([&] {
                      ASSERT_NO_FATAL_FAILURE(
                          synctest::Test([] { FAIL() << "inside"; }));
                      went_on = true;
                    }),
                    "inside"));
    EXPECT_FALSE(went_on);
    EXPECT_NONFATAL_FAILURE(
        synctest::Test([] { Go([] { ADD_FAILURE() << "once"; }); }), "once");
  });
}

TEST(LeakCheckTest, ReportsOnlyGoroutinesStartedInItsScope) {
  const auto replies = MakeChan<int>();
  Go({.name = "older"}, AwaitReply, replies);
  const std::string failure = FailuresOf([&] {
    const synctest::LeakCheck check({.grace = 1ms, .ignore = {"janitor"}});
    for (int i = 0; i < 30; ++i) Go({.name = "stray"}, AwaitReply, replies);
    Go({.name = "janitor"}, AwaitReply, replies);
    AwaitAllBlocked();
  });
  replies.Close();
  EXPECT_TRUE(Has(failure, "found 30 leaked goroutines:"));
  EXPECT_TRUE(Has(failure, "29 more goroutines like goroutine"));
  EXPECT_TRUE(Has(failure, "[chan receive, name \"stray\"]"));
  EXPECT_TRUE(Has(failure, "AwaitReply"));
}

TEST(LeakCheckTest, WaitsForGoroutinesOnTheirWayOut) {
  OnThreadAndGoroutine([] {
    std::atomic<bool> finished = false;
    synctest::LeakCheck check({.grace = 1h});
    Go([&] {
      time::Sleep(5ms);
      finished = true;
    });
    EXPECT_EQ(check.Find(), "");
    EXPECT_TRUE(finished);
  });
}

TEST(LeakCheckTest, FindsABusyGoroutineOnce) {
  const auto quit = MakeChan<Unit>();
  synctest::LeakCheck check({.grace = 1ms});
  Go([quit] {
    while (!TryRecv(quit)) Gosched();
  });
  EXPECT_TRUE(Has(check.Find(), "found 1 leaked goroutine:"));
  EXPECT_EQ(check.Find(), "");
  quit.Close();
}

// Runs itself again, as a test that leaks, and after that another test.
TEST(LeakCheckDeathTest, ListenerFailsOnlyTheTestThatLeaked) {
  if (std::getenv("GORT_TEST_LEAKS") != nullptr) {
    return Go(AwaitReply, MakeChan<int>());
  }
  const auto run_again = [] {
    setenv("GORT_TEST_LEAKS", "1", 1);
    unsetenv("XML_OUTPUT_FILE");
    unsetenv("TEST_PREMATURE_EXIT_FILE");
    dup2(STDERR_FILENO, STDOUT_FILENO);
    execl(program_invocation_name, program_invocation_name,
          "--gtest_filter=*.ListenerFailsOnly*:ClockTest.StartsWhere*",
          nullptr);
  };
  EXPECT_EXIT(run_again(), testing::ExitedWithCode(1),
              "found 1 leaked goroutine.*AwaitReply.*PASSED  . 1 test.*"
              "FAILED  . LeakCheckDeathTest");
}

TEST(LeakCheckDeathTest, DoesNotStartTheRuntime) {
  const auto exit_with_thread_count = [] {
    {
      const synctest::LeakCheck check;
    }
    std::_Exit(static_cast<int>(ProcessStatus("Threads")));
  };
  EXPECT_EXIT(exit_with_thread_count(), testing::ExitedWithCode(1), "");
}

}  // namespace
}  // namespace gort
