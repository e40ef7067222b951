#include "gort/xsync/rate.h"

#include <atomic>
#include <chrono>
#include <cmath>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "gort/context/context.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/sync/sync.h"
#include "gort/testing/support/helpers.h"
#include "gort/testing/synctest.h"
#include "gort/time/time.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using namespace std::chrono_literals;
using ::gort::context::Background;

TEST(Rate, AllowsABurstAndThenTheLimit) {
  const time::Time t = time::Now();
  const auto limiter =
      rate::NewLimiter(rate::Every(absl::Milliseconds(100)), 3);
  EXPECT_FALSE(limiter.AllowN(t, 4));
  EXPECT_TRUE(limiter.AllowN(t, 3));
  EXPECT_FALSE(limiter.AllowN(t + 99ms, 1));
  EXPECT_TRUE(limiter.AllowN(t + 100ms, 1));
  EXPECT_EQ(limiter.TokensAt(t + 1h), 3);
  limiter.SetLimitAt(t + 200ms, 1);
  limiter.SetBurstAt(t + 200ms, 5);
  EXPECT_DOUBLE_EQ(limiter.TokensAt(t + 3200ms), 4);
  EXPECT_EQ(limiter.Limit(), 1);
  EXPECT_EQ(limiter.Burst(), 5);
}

TEST(Rate, CancelRefundsOnceWhatNobodyCountsOn) {
  const time::Time t = time::Now();
  const rate::Limiter limiter(1, 3);
  EXPECT_EQ(limiter.ReserveN(t, 3).DelayFrom(t), 0s);
  const rate::Reservation second = limiter.ReserveN(t, 3);
  const rate::Reservation third = limiter.ReserveN(t, 1);
  EXPECT_EQ(third.DelayFrom(t + 1s), 3s);
  second.CancelAt(t);
  second.CancelAt(t);
  EXPECT_EQ(limiter.TokensAt(t), -2);
  third.CancelAt(t + 5s);
  EXPECT_EQ(limiter.TokensAt(t), -2);
  const rate::Reservation refused = limiter.ReserveN(t, 4);
  refused.Cancel();
  EXPECT_FALSE(refused.OK());
  EXPECT_EQ(refused.Delay(), rate::InfDuration);
}

TEST(Rate, ExtremesSaturate) {
  EXPECT_EQ(rate::Every(0s), rate::Inf);
  EXPECT_GT(rate::Every(std::chrono::hours::max()), 0);
  EXPECT_TRUE(rate::Limiter(HUGE_VAL, 0).WaitN(Background(), 9).ok());
  for (const double limit : {0.0, -1.0, 1e-300}) {
    const rate::Limiter limiter(limit, 1);
    EXPECT_TRUE(limiter.Allow());
    EXPECT_FALSE(limiter.AllowN(time::Now() + 1000h, 1));
    EXPECT_GT(limiter.Reserve().Delay(), 1'000'000h);
  }
  EXPECT_EQ(PanicOf([] { return rate::Limiter(NAN, 1); }),
            "rate: the limit is not a number");
  EXPECT_NE(PanicOf([] { return rate::Limiter().Allow(); }), "no panic");
}

TEST(Rate, WaitersAreSpacedByTheLimit) {
  synctest::Test([] {
    const rate::Limiter limiter(4, 2);
    const time::Time start = time::Now();
    sync::WaitGroup wg;
    for (int i = 0; i < 10; ++i) {
      wg.Go([&] { EXPECT_TRUE(limiter.Wait(Background()).ok()); });
    }
    wg.Wait();
    EXPECT_EQ(time::Since(start), 2s);
  });
}

TEST(Rate, AWaitThatFailsTakesNothing) {
  synctest::Test([] {
    const rate::Limiter limiter(1, 2);
    const time::Time start = time::Now();
    const auto child = context::WithTimeout(Background(), 1500ms);
    const context::Context& ctx = child.first;
    EXPECT_EQ(limiter.WaitN(ctx, 3).message(),
              "rate: Wait(n=3) exceeds limiter's burst 2");
    EXPECT_TRUE(limiter.WaitN(ctx, 2).ok());
    EXPECT_EQ(limiter.WaitN(ctx, 2).message(),
              "rate: Wait(n=2) would exceed context deadline");
    EXPECT_EQ(time::Since(start), 0s);
    time::AfterFunc(500ms, child.second);
    EXPECT_TRUE(errors::Is(limiter.Wait(ctx), context::Canceled));
    EXPECT_EQ(limiter.Tokens(), 0.5);
    time::Sleep(1s);
    EXPECT_EQ(limiter.Wait(ctx), context::Canceled);
    EXPECT_EQ(limiter.Tokens(), 1.5);
  });
}

TEST(Rate, ConcurrentCallersGetExactlyTheBurst) {
  const rate::Limiter limiter(0, 1000);
  std::atomic<int> allowed = 0;
  sync::WaitGroup wg;
  for (int i = 0; i < 8; ++i) {
    wg.Go([&] {
      for (int j = 0; j < 500; ++j) allowed += limiter.Allow() ? 1 : 0;
    });
  }
  wg.Wait();
  EXPECT_EQ(allowed, 1000);
}

// Makes a call each second, and marks those that ran with "x".
std::string Runs(rate::Sometimes sometimes, time::Duration work = 0s) {
  std::string marks(10, '.');
  for (char& mark : marks) {
    sometimes.Do([&] {
      mark = 'x';
      time::Sleep(work);
    });
    time::Sleep(1s);
  }
  return marks;
}

TEST(Sometimes, RunsWhenAnyFieldAllowsIt) {
  synctest::Test([] {
    EXPECT_EQ(Runs({}), "x.........");
    EXPECT_EQ(Runs({.First = -1, .Every = -1, .Interval = -1s}), "x.........");
    EXPECT_EQ(Runs({.First = 3}), "xxx.......");
    EXPECT_EQ(Runs({.Every = 4}), "x...x...x.");
    EXPECT_EQ(Runs({.Interval = absl::Seconds(3)}), "x..x..x..x");
    EXPECT_EQ(Runs({.Interval = 3s}, /*work=*/1h), "x..x..x..x");
    EXPECT_EQ(Runs({.First = 2, .Every = 5, .Interval = 3s}), "xx..xx..x.");
  });
}

TEST(Sometimes, CallsTakeTurns) {
  rate::Sometimes sometimes = {.Every = 10};
  int runs = 0;
  sync::WaitGroup wg;
  for (int i = 0; i < 100; ++i) {
    wg.Go([&] {
      sometimes.Do([&] {
        const int before = runs;
        Gosched();
        runs = before + 1;
      });
    });
  }
  wg.Wait();
  EXPECT_EQ(runs, 10);
}

}  // namespace
}  // namespace gort
