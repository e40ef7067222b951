#include "gort/time/time.h"

#include <malloc.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <sstream>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/base/race.h"
#include "gort/sync/sync.h"
#include "gort/testing/support/helpers.h"
#include "gort/testing/synctest.h"
#include "gtest/gtest.h"

namespace gort::time {
namespace {

using namespace std::chrono_literals;

// Bazel runs every test with TZ=UTC.
TEST(TimeTest, PrintsAsADate) {
  EXPECT_EQ(Time().String(), "0001-01-01 00:00:00 +0000 UTC");
  synctest::Test([] {
    std::ostringstream out;
    out << Now() << ", " << Now() + 25h + 250ms;
    EXPECT_EQ(
        out.str(),
        "2000-01-01 00:00:00 +0000 UTC, 2000-01-02 01:00:00.25 +0000 UTC");
  });
}

TEST(TimeTest, ArithmeticSaturates) {
  constexpr Time kUptime{std::chrono::days(60)};
  EXPECT_EQ((kUptime + 1ns) - kUptime, 1ns);
  EXPECT_EQ(kUptime + Duration::max(), Time::max());
  EXPECT_EQ(std::chrono::hours::max() + kUptime, Time::max());
  EXPECT_EQ(kUptime - Duration::min(), Time::max());
  EXPECT_EQ(Time(Time::min()) - 1s, Time::min());
  EXPECT_EQ(Time(Time::min()) - kUptime, Duration::min());
  EXPECT_EQ(kUptime.Add(1.5s).Sub(kUptime), 1500 * Millisecond);
  EXPECT_EQ(Until(Time::min()), Duration::min());
}

TEST(TimeTest, IsAPointOnTheSteadyClock) {
  const auto before = std::chrono::steady_clock::now();
  const Time now = Now();
  EXPECT_GE(now - before, 0s);
  EXPECT_LE(now, std::chrono::steady_clock::now());
  EXPECT_FALSE(now.IsZero());
  EXPECT_TRUE(Time{}.IsZero());
  const std::chrono::steady_clock::time_point unset;
  EXPECT_TRUE(Time(unset).IsZero());
  EXPECT_EQ(now - unset, now.time_since_epoch());
  EXPECT_TRUE(now.Before(now + 1ns) && now.After(Time{}) && now.Equal(now));
  EXPECT_EQ(now.Compare(now + 1ns), -1);
  EXPECT_EQ(now.Compare(now), 0);
  EXPECT_EQ(now.Compare(Time{}), 1);
}

TEST(TimeTest, ZeroPrecedesEveryInstantByMoreThanAnyDuration) {
  const auto check = [] {
    const Time last;
    EXPECT_EQ(Since(last), Duration::max());
    EXPECT_EQ(Until(last), Duration::min());
    EXPECT_LT(last + 24h, Now() - std::chrono::years(100));
    EXPECT_EQ((last + 1h) - last, 1h);
    EXPECT_FALSE((Now() - Duration::max() - Duration::max()).IsZero());
  };
  check();
  synctest::Test(check);
  EXPECT_EQ(std::chrono::steady_clock::now() - Time{}, Duration::max());
}

TEST(TimeTest, TakesAbseilsDurationsAndSaturatesThem) {
  const Time now = Now();
  EXPECT_EQ(now + absl::Seconds(2) - absl::Milliseconds(500), now + 1500ms);
  EXPECT_EQ(now.Add(absl::InfiniteDuration()), Time::max());
  EXPECT_EQ(absl::Hours(int64_t{1} << 40) + now, Time::max());
  EXPECT_TRUE(After(-absl::InfiniteDuration()).TryRecv());
  EXPECT_FALSE(After(absl::InfiniteDuration()).TryRecv());
  const DurationField field = std::chrono::seconds::max();
  EXPECT_EQ(field, Duration::max());
}

TEST(TimeTest, ConvertsToAndFromDates) {
  using std::chrono::system_clock;
  const Time before = Now();
  const system_clock::time_point date = system_clock::now();
  const absl::Time abseils = absl::FromChrono(date);
  EXPECT_GE(Time(date + 1us), before);
  EXPECT_LT(std::chrono::abs(Time(abseils) - before), 10min);
  EXPECT_LT(std::chrono::abs(before.Wall() - date), 10min);
  EXPECT_EQ(Time(absl::InfiniteFuture()), Time::max());
  EXPECT_EQ(Time(absl::InfinitePast()), Time::min());
  EXPECT_EQ(Time(std::chrono::sys_days::max()), Time::max());
  EXPECT_EQ(Time{}.Wall(), system_clock::time_point::min());

  synctest::Test([] {
    constexpr std::chrono::sys_days kMillennium =
        std::chrono::year(2000) / 1 / 1;
    EXPECT_EQ(Now().Wall(), kMillennium);
    Select(Deadline(kMillennium + 36h));
    EXPECT_EQ(Now().Wall(), kMillennium + 36h);
    EXPECT_EQ(Until(absl::FromChrono(Now().Wall()) + absl::Seconds(1)), 1s);
  });
}

TEST(TimeoutTest, IsNeverEarlyAndLeavesNoWaiterBehind) {
  OnThreadAndGoroutine([] {
    const auto idle = MakeChan<int>();
    for (const Duration d : {Duration::min(), 0ns, 1ns, 2 * Millisecond}) {
      const Time start = Now();
      EXPECT_EQ(Select(Recv(idle), Timeout(1h), Timeout(d)), 2);
      EXPECT_GE(Since(start), d);
      const Time when = Now() + d;
      bool handled = false;
      EXPECT_EQ(Select(Deadline(when, [&] { handled = true; }), Send(idle, 1)),
                0);
      EXPECT_TRUE(handled && Now() >= when);
      EXPECT_FALSE(internal::ChannelOf(idle)->Watched());
    }
    Go([=] { idle.Send(1); });
    EXPECT_EQ(
        Select(Timeout(std::chrono::hours::max()), Deadline({}), Recv(idle)),
        2);
  });
}

TEST(TimeoutTest, IsReadyWhenAReceiveFromAfterWouldBe) {
  EXPECT_EQ(Select(Timeout(0s), Default()), 0);
  EXPECT_EQ(Select(Deadline(absl::InfinitePast()), Default()), 0);
  EXPECT_EQ(Select(Timeout(1h), Default()), 1);
  EXPECT_EQ(Select(Deadline({}), Default()), 1);
  const auto closed = MakeChan<Unit>();
  closed.Close();
  int timeouts = 0;
  for (int i = 0; i < 100; ++i) {
    EXPECT_EQ(Select(Recv(closed), Timeout(1h)), 0);
    timeouts += Select(Recv(closed), Deadline(Now()));
  }
  EXPECT_TRUE(timeouts > 0 && timeouts < 100);
}

TEST(TimeoutTest, CountsAnewInASelectorOnABubblesClock) {
  synctest::Test([] {
    const Time start = Now();
    Selector selector;
    selector.Add(Recv(MakeChan<int>()));
    const int timeout = selector.Add(Timeout(1h));
    const int deadline = selector.Add(Deadline(start + 150min));
    EXPECT_EQ(selector.Select(), timeout);
    EXPECT_EQ(selector.Select(), timeout);
    EXPECT_EQ(selector.Select(), deadline);
    EXPECT_EQ(Since(start), 150min);
    selector.Disable(deadline);
    EXPECT_EQ(selector.Select(), timeout);
    EXPECT_EQ(Since(start), 210min);

    int seconds = 0;
    for (int i = 0; i < 100; ++i) seconds += Select(Timeout(1s), Timeout(1s));
    EXPECT_TRUE(seconds > 0 && seconds < 100);
  });
}

TEST(SleepTest, IsNeverEarly) {
  OnThreadAndGoroutine([] {
    for (const Duration d : {Duration::min(), -1ns, 0ns, 1ns, 999ns,
                             100 * Microsecond, 2 * Millisecond}) {
      const Time start = Now();
      Sleep(d);
      EXPECT_GE(Since(start), d);
    }
  });
}

TEST(TimerTest, YieldsItsDueTimeAndNoSooner) {
  OnThreadAndGoroutine([] {
    for (const Duration d : {1ns, 50 * Microsecond, 2 * Millisecond}) {
      const Time start = Now();
      const Time due = After(d).Recv();
      EXPECT_GE(due, start + d);
      EXPECT_GE(Now(), due);
    }
  });
}

TEST(TimerTest, NonPositiveIsDueAtOnceAndLongestNever) {
  EXPECT_TRUE(TryRecv(After(0s)));
  EXPECT_TRUE(TryRecv(After(-1h)));
  EXPECT_TRUE(TryRecv(After(Duration::min())));
  const Timer never = NewTimer(std::chrono::hours::max());
  const Timer func = AfterFunc(Duration::max(), [] { ADD_FAILURE(); });
  EXPECT_EQ(Select(Recv(never.C), Recv(After(1ms))), 1);
  EXPECT_TRUE(never.Stop());
  EXPECT_TRUE(func.Stop());
}

TEST(TimerTest, IsPendingUntilItsValueIsReceived) {
  const Timer timer = NewTimer(0s);
  EXPECT_EQ(timer.C.Len(), 0);
  EXPECT_EQ(timer.C.Cap(), 0);
  EXPECT_TRUE(timer.Stop());
  EXPECT_FALSE(timer.Stop());
  EXPECT_FALSE(TryRecv(timer.C));
  EXPECT_FALSE(timer.Reset(0s));
  EXPECT_TRUE(timer.Reset(0s));
  timer.C.Recv();
  EXPECT_FALSE(TryRecv(timer.C));
  EXPECT_FALSE(timer.Stop());
}

TEST(TimerTest, ValueBufferedByALosingSelectIsWithdrawn) {
  const auto closed = MakeChan<Unit>();
  closed.Close();
  const Timer timer = NewTimer(0s);
  while (Select(Recv(timer.C), Recv(closed)) == 0) timer.Reset(0s);
  EXPECT_TRUE(timer.Reset(1h));
  EXPECT_FALSE(TryRecv(timer.C));
}

TEST(TimerTest, ResetReachesParkedReceiversOneAtATime) {
  const Timer timer = NewTimer(1h);
  const auto received = MakeChan<Unit>();
  sync::WaitGroup wg;
  for (int i = 0; i < 3; ++i) {
    wg.Go([&] {
      timer.C.Recv();
      received.Send({});
    });
  }
  AwaitAllBlocked();
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(timer.Reset(10us), i == 0);
    received.Recv();
  }
  wg.Wait();
}

TEST(TimerTest, ChannelOutlivesTheHandleAndTheReverse) {
  const RecvChan<Time> channel = NewTimer(10us).C;
  EXPECT_FALSE(channel.Recv().IsZero());
  Timer timer = NewTimer(1h);
  timer.C = nullptr;
  EXPECT_TRUE(timer.Stop());
}

TEST(TimerTest, ReceiverMayDestroyItWhileResetReturns) {
  OnGoroutine([] {
    sync::WaitGroup wg;
    for (int i = 0; i < 500; ++i) {
      auto timer = std::make_unique<Timer>(NewTimer(1h));
      wg.Go([timer = timer.get()] { EXPECT_TRUE(timer->Reset(0s)); });
      timer->C.Recv();
      // TSan knows of no edge from Reset to the receive, nor does Go promise
      // one.
      if (internal::kRaceDetector) wg.Wait();
    }
    wg.Wait();
  });
}

// Each arming ends in exactly one way: it is received, or it is withdrawn.
TEST(TimerTest, StopAndResetRacingExpiryLoseAndRepeatNothing) {
  constexpr int kArmings = 3'000;
  const Timer timer = NewTimer(1h);
  const auto quit = MakeChan<Unit>();
  int received = 0;
  int withdrawn = 0;
  sync::WaitGroup wg;
  wg.Go([&] {
    while (Select(Recv(timer.C), Recv(quit)) == 0) ++received;
  });
  OnGoroutine([&] {
    for (int i = 1; i < kArmings; ++i) {
      withdrawn += timer.Reset(i % 20 * Microsecond);
      Sleep(i % 7 * 3us);
      if (i % 3 == 0) withdrawn += timer.Stop();
    }
    withdrawn += timer.Stop();
  });
  quit.Close();
  wg.Wait();
  EXPECT_EQ(received + withdrawn, kArmings);
}

TEST(TimerTest, NoValueFromBeforeAResetIsReceivedAfterIt) {
  OnGoroutine([] {
    const Timer timer = NewTimer(1h);
    const Ticker ticker = NewTicker(1h);
    for (int i = 0; i < 1'000; ++i) {
      const Duration d = (1 + i % 16) * Microsecond;
      const Time earliest = Now() + d;
      timer.Reset(d);
      ticker.Reset(d);
      Time due;
      Select(Recv(timer.C, &due), Recv(ticker.C, &due));
      ASSERT_GE(due, earliest);
      ASSERT_LE(due, Now());
    }
  });
}

TEST(TimerTest, MemoryOfExpiredAndAbandonedTimersComesBack) {
  if (internal::kRaceDetector || internal::kAddressSanitizer) {
    GTEST_SKIP() << "mallinfo2 does not see a sanitizer's heap";
  }
  constexpr int kGoroutines = 100;
  constexpr int kRounds = 500;
  const auto churn = [](int rounds) {
    sync::WaitGroup wg;
    for (int g = 0; g < kGoroutines; ++g) {
      wg.Go([rounds] {
        for (int i = 0; i < rounds; ++i) {
          EXPECT_EQ(Select(Recv(After(20us)), Recv(After(1h))), 0);
        }
      });
    }
    wg.Wait();
    return static_cast<int64_t>(mallinfo2().uordblks);
  };
  const int64_t before = churn(10);
  // Less than malloc's smallest block a select.
  EXPECT_LT(churn(kRounds) - before, 8 * kGoroutines * kRounds);
}

TEST(AfterFuncTest, RunsOnItsOwnGoroutineWithoutAHandle) {
  const auto ran = MakeChan<Time>();
  const Time start = Now();
  int written_before = 1;
  AfterFunc(1ms, [&, ran, owned = std::make_unique<int>(2)] {
    written_before += *owned;
    Sleep(1us);
    ran.Send(Now());
  });
  EXPECT_GE(ran.Recv(), start + 1ms);
  EXPECT_EQ(written_before, 3);
}

TEST(AfterFuncTest, ResetRunsItAgainAndStopFreesIt) {
  const auto ran = MakeChan<int>();
  auto count = std::make_shared<std::atomic<int>>(0);
  Timer timer = AfterFunc(1h, [ran, count] { ran.Send(++*count); });
  EXPECT_EQ(timer.C, nullptr);
  EXPECT_TRUE(timer.Reset(0s));
  EXPECT_EQ(ran.Recv(), 1);
  EXPECT_FALSE(timer.Reset(0s));
  EXPECT_EQ(ran.Recv(), 2);
  EXPECT_FALSE(timer.Stop());
  EXPECT_FALSE(timer.Reset(1h));
  EXPECT_TRUE(timer.Stop());
  timer = nullptr;
  while (count.use_count() > 1) Gosched();
}

TEST(AfterFuncTest, MayTakeItsOwnTimerAndIsThenFreed) {
  const auto finished = MakeChan<Timer>(1);
  const auto runs = std::make_shared<std::atomic<int>>(0);
  {
    const Timer timer = AfterFunc(1us, [=](const Timer& self) {
      ++*runs < 3 ? static_cast<void>(self.Reset(1us)) : finished.Send(self);
    });
    EXPECT_EQ(finished.Recv(), timer);
  }
  while (runs.use_count() > 1) Gosched();
  EXPECT_EQ(*runs, 3);
}

TEST(AfterFuncTest, OneThatIsDueStartsWhileItsBubbleIsBusy) {
  synctest::Test([] {
    std::atomic<int> runs = 0;
    const Timer timer = AfterFunc(0s, [&] { ++runs; });
    EXPECT_FALSE(timer.Stop());
    while (runs < 1) Gosched();
    timer.Reset(1h);
    EXPECT_TRUE(timer.Reset(-1s));
    while (runs < 2) Gosched();
    Sleep(2h);
    EXPECT_EQ(runs, 2);
  });
}

TEST(AfterFuncTest, EachArmingRunsOrIsWithdrawn) {
  constexpr int kGoroutines = 4;
  constexpr int kArmings = 1'000;
  sync::WaitGroup unsettled;
  unsettled.Add(1 + kGoroutines * kArmings);
  std::atomic<int> runs = 0;
  std::atomic<int> withdrawn = 0;
  {
    // The last owner of the function ends the wait.
    std::shared_ptr<void> last(nullptr, [&](void*) { unsettled.Done(); });
    const Timer timer = AfterFunc(1h, [&, last] { ++runs; });
    sync::WaitGroup wg;
    for (int g = 0; g < kGoroutines; ++g) {
      wg.Go([&] {
        for (int i = 0; i < kArmings; ++i) {
          withdrawn += timer.Reset(i % 10 * Microsecond);
          Sleep(i % 7 * 3us);
          if (i % 3 == 0) withdrawn += timer.Stop();
          unsettled.Done();
        }
      });
    }
    wg.Wait();
  }
  unsettled.Wait();
  EXPECT_EQ(runs + withdrawn, 1 + kGoroutines * kArmings);
}

TEST(TickerTest, SlowReceiverLosesTicksAndStaysInStep) {
  OnThreadAndGoroutine([] {
    constexpr Duration kPeriod = 200us;
    const RecvChan<Time> ticks = Tick(kPeriod);
    const Time first = ticks.Recv();
    Sleep(10 * kPeriod);
    const Time awake = Now();
    const Time missed = ticks.Recv();
    const Time next = ticks.Recv();
    EXPECT_GT(missed, first);
    EXPECT_GE(next - first, 10 * kPeriod);
    EXPECT_LE(missed, awake);
    EXPECT_EQ((missed - first) % kPeriod, 0s);
    EXPECT_EQ((next - first) % kPeriod, 0s);
  });
}

TEST(TickerTest, StopDropsAnUnreceivedTickAndResetRestarts) {
  const Ticker ticker = NewTicker(1ns);
  ticker.C.Recv();
  ticker.Stop();
  EXPECT_EQ(Select(Recv(ticker.C), Recv(After(100us))), 1);
  ticker.Reset(10us);
  const Time first = ticker.C.Recv();
  EXPECT_GE(ticker.C.Recv(), first + 10us);
}

TEST(TimeMisuseTest, PanicsWithGosTexts) {
  EXPECT_EQ(PanicOf([] { Timer().Stop(); }),
            "time: Stop called on uninitialized Timer");
  EXPECT_EQ(PanicOf([] { Timer().Reset(1s); }),
            "time: Reset called on uninitialized Timer");
  EXPECT_EQ(PanicOf([] { Ticker().Reset(1s); }),
            "time: Reset called on uninitialized Ticker");
  EXPECT_EQ(PanicOf([] { Ticker().Reset(0s); }),
            "non-positive interval for Ticker.Reset");
  EXPECT_EQ(PanicOf([] { return NewTicker(0s); }),
            "non-positive interval for NewTicker");
  EXPECT_NO_THROW(Ticker().Stop());
  EXPECT_EQ(Tick(-1s), nullptr);
}

}  // namespace
}  // namespace gort::time
