#include <any>
#include <atomic>
#include <chrono>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/sync/sync.h"
#include "gort/testing/support/helpers.h"
#include "gort/time/time.h"
#include "gort/xsync/errgroup.h"
#include "gort/xsync/semaphore.h"
#include "gort/xsync/singleflight.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using namespace std::chrono_literals;
using ::gort::context::Background;

// A function that blocks until `gate` yields or is closed.
auto Behind(RecvChan<Unit> gate) {
  return [gate] {
    gate.Recv();
    return absl::OkStatus();
  };
}

TEST(ErrgroupTest, FirstErrorCancelsAndIsReturned) {
  auto [group, ctx] = errgroup::WithContext(Background());
  group.Go([&] {
    ctx.Done().Recv();
    return ctx.Err();
  });
  group.Go([] { return absl::OkStatus(); });
  group.Go([] { return absl::AbortedError("first"); });
  EXPECT_EQ(group.Wait(), absl::AbortedError("first"));
  EXPECT_EQ(context::Cause(ctx), absl::AbortedError("first"));
  EXPECT_EQ(group.Wait(), absl::AbortedError("first"));
}

TEST(ErrgroupTest, WaitCancelsAfterSuccess) {
  auto [group, ctx] = errgroup::WithContext(Background());
  group.Go([&] { return ctx.Err(); });
  EXPECT_TRUE(group.Wait().ok());
  EXPECT_EQ(context::Cause(ctx), context::Canceled);
}

TEST(ErrgroupTest, LimitCoversTheFunctionAndItsDestruction) {
  errgroup::Group group;
  group.SetLimit(3);
  std::atomic<int> active = 0;
  std::atomic<int> finished = 0;
  const auto leave = [&](std::atomic<int>* count) {
    Gosched();
    --*count;
    ++finished;
  };
  for (int i = 0; i < 200; ++i) {
    group.Go([&, guard = std::unique_ptr<std::atomic<int>, decltype(leave)>(
                     &active, leave)] {
      return ++active <= 3 ? absl::OkStatus() : absl::AbortedError("too many");
    });
  }
  EXPECT_TRUE(group.Wait().ok());
  EXPECT_EQ(finished, 200);
}

TEST(ErrgroupTest, TryGoAndSetLimitRespectActiveGoroutines) {
  errgroup::Group group;
  const auto gate = MakeChan<Unit>();
  group.SetLimit(0);
  EXPECT_FALSE(group.TryGo(Behind(gate)));
  group.SetLimit(2);
  EXPECT_TRUE(group.TryGo(Behind(gate)) && group.TryGo(Behind(gate)));
  EXPECT_FALSE(group.TryGo(Behind(gate)));
  EXPECT_EQ(PanicOf([&] { group.SetLimit(5); }),
            "errgroup: modify limit while 2 goroutines in the group are still "
            "active");
  group.SetLimit(-1);
  EXPECT_TRUE(group.TryGo(Behind(gate)));
  gate.Close();
  EXPECT_TRUE(group.Wait().ok());
}

TEST(ErrgroupTest, FunctionThatCannotBeCopiedTakesNoSlot) {
  struct Stubborn {
    Stubborn() = default;
    Stubborn(const Stubborn&) { throw Panic("no copy"); }
    absl::Status operator()() const { return absl::OkStatus(); }
  } const stubborn;
  errgroup::Group group;
  group.SetLimit(1);
  EXPECT_EQ(PanicOf([&] { return group.TryGo(stubborn); }), "no copy");
  EXPECT_TRUE(group.TryGo(absl::OkStatus));
  EXPECT_TRUE(group.Wait().ok());
}

TEST(ErrgroupTest, GoexitCountsAsSuccessAndFreesItsSlot) {
  errgroup::Group group;
  group.SetLimit(1);
  for (int i = 0; i < 3; ++i) group.Go([]() -> absl::Status { Goexit(); });
  EXPECT_TRUE(group.Wait().ok());
}

TEST(ErrgroupDeathTest, DestructionUnderItsGoroutinesIsFatal) {
  EXPECT_EXIT(errgroup::Group().Go(Behind(nullptr)), testing::ExitedWithCode(2),
              "fatal error: errgroup: Group destroyed");
}

TEST(ErrgroupDeathTest, ExceptionEndsTheProcessBeforeWaitReturns) {
  const auto run = [] {
    errgroup::Group group;
    group.Go([]() -> absl::Status { throw Panic("boom"); });
    group.Wait().IgnoreError();
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(2), "panic: boom");
}

TEST(SemaphoreTest, CountsWeights) {
  auto sem = semaphore::NewWeighted(3);
  EXPECT_TRUE(sem.Acquire(Background(), 2).ok());
  EXPECT_FALSE(sem.TryAcquire(2));
  EXPECT_TRUE(sem.TryAcquire(1));
  EXPECT_EQ(PanicOf([&] { sem.Release(4); }),
            "semaphore: released more than held");
  sem.Release(3);
  const auto expired = context::WithTimeout(Background(), 0s).first;
  EXPECT_EQ(sem.Acquire(expired, 1), context::DeadlineExceeded);
  EXPECT_FALSE(sem.TryAcquire(4));
  EXPECT_TRUE(sem.TryAcquire(3));
}

TEST(SemaphoreTest, LargeRequestHoldsBackOthersUntilItGivesUp) {
  semaphore::Weighted sem(3);
  ASSERT_TRUE(sem.TryAcquire(1));
  const auto [ctx, cancel] = context::WithCancel(Background());
  std::atomic<bool> served = false;
  sync::WaitGroup wg;
  wg.Go([&] { EXPECT_EQ(sem.Acquire(ctx, 4), context::Canceled); });
  AwaitAllBlocked();
  EXPECT_TRUE(sem.TryAcquire(1)) << "an impossible request is not queued";
  wg.Go([&] { EXPECT_EQ(sem.Acquire(ctx, 3), context::Canceled); });
  AwaitAllBlocked();
  wg.Go([&] { served = sem.Acquire(Background(), 1).ok(); });
  AwaitAllBlocked();
  EXPECT_FALSE(served || sem.TryAcquire(1));
  cancel();
  wg.Wait();
  EXPECT_TRUE(served);
}

TEST(SemaphoreTest, ContextThatThrowsLeavesNoRequest) {
  struct Broken : context::Custom {
    RecvChan<Unit> Done() const override { throw Panic("no channel"); }
  };
  semaphore::Weighted one(1);
  ASSERT_TRUE(one.TryAcquire(1));
  EXPECT_EQ(PanicOf([&] { return one.Acquire(std::make_shared<Broken>(), 1); }),
            "no channel");
  one.Release(1);
  EXPECT_TRUE(one.TryAcquire(1));
}

TEST(SemaphoreTest, TimeoutsRacingGrantsLoseNoWeight) {
  constexpr int kSize = 4;
  semaphore::Weighted sem(kSize);
  std::atomic<int> held = 0;
  sync::WaitGroup wg;
  for (int g = 0; g < 8; ++g) {
    wg.Go([&, weight = 1 + g % kSize] {
      for (int i = 0; i < 200; ++i) {
        const auto ctx =
            context::WithTimeout(Background(), i % 20 * 10us).first;
        if (!sem.Acquire(ctx, weight).ok()) continue;
        EXPECT_LE(held += weight, kSize);
        Gosched();
        held -= weight;
        sem.Release(weight);
      }
    });
  }
  wg.Wait();
  EXPECT_TRUE(sem.TryAcquire(kSize));
  EXPECT_FALSE(sem.TryAcquire(1));
}

TEST(SemaphoreTest, WaiterMayDestroyItWhileReleaseReturns) {
  OnGoroutine([] {
    sync::WaitGroup wg;
    for (int i = 0; i < 500; ++i) {
      const auto sem = std::make_unique<semaphore::Weighted>(1);
      ASSERT_TRUE(sem->TryAcquire(1));
      wg.Go([sem = sem.get()] { sem->Release(1); });
      EXPECT_TRUE(sem->Acquire(Background(), 1).ok());
    }
    wg.Wait();
  });
}

class SingleflightTest : public testing::Test {
 protected:
  // A function that returns `value` once the gate is open.
  auto Gated(int value) {
    return [gate = gate_, value] {
      gate.Recv();
      return value;
    };
  }

  // Runs `caller` on three goroutines, and opens the gate once all wait.
  template <typename Fn>
  void RunThree(Fn caller) {
    sync::WaitGroup wg;
    for (int i = 0; i < 3; ++i) wg.Go(caller);
    AwaitAllBlocked();
    gate_.Close();
    wg.Wait();
  }

  singleflight::Group<int> group_;
  const Chan<Unit> gate_ = MakeChan<Unit>();
};

TEST_F(SingleflightTest, LoneCallsKeepNothing) {
  const auto [value, err, shared] = group_.Do("k", [] { return 1; });
  EXPECT_EQ(value, 1);
  EXPECT_TRUE(err.ok() && !shared);
  EXPECT_EQ(group_.Do("k", [] { return absl::AbortedError("no"); }).Err,
            absl::AbortedError("no"));
}

TEST(SingleflightKeyTest, MayBeAnyKindOfText) {
  singleflight::Group<int> group;
  const absl::Status named = absl::NotFoundError("key");
  const auto load = [&] {
    group.Forget(named.message());
    return group.DoChan(named.message(), [] { return 1; }).Recv().Val + 1;
  };
  EXPECT_EQ(group.Do(named.message(), load).Val, 2);
}

TEST_F(SingleflightTest, AValueMayComeWithAnError) {
  const absl::Status stale = errors::New("stale");
  const auto later = group_.DoChan("k", [&]() -> singleflight::Result<int> {
    gate_.Recv();
    return {7, stale};
  });
  RunThree([&] {
    const auto [value, err, shared] = group_.Do("k", Gated(0));
    EXPECT_TRUE(value == 7 && err == stale && shared);
  });
  EXPECT_EQ(later.Recv().Val, 7);
  const auto alone = group_.Do("k", [&] { return std::pair(8, stale); });
  EXPECT_TRUE(alone.Val == 8 && alone.Err == stale && !alone.Shared);
}

TEST_F(SingleflightTest, AnyDoesNotSwallowTheError) {
  singleflight::Group<std::any> group;
  const absl::Status stale = errors::New("stale");
  for (const auto& result :
       {group.Do("k", [&] { return singleflight::Result<std::any>{8, stale}; }),
        group.Do("k", [&] { return std::pair(8, stale); })}) {
    EXPECT_EQ(result.Err, stale);
    EXPECT_EQ(std::any_cast<int>(result.Val), 8);
  }
}

TEST_F(SingleflightTest, ConcurrentCallersOfOneKeyShareOneCall) {
  const auto first = group_.DoChan("k", Gated(1));
  const auto second = group_.DoChan("k", Gated(2));
  const auto other = group_.DoChan("other", Gated(3));
  RunThree([&] {
    const auto result = group_.Do("k", Gated(4));
    EXPECT_EQ(result.Val, 1);
    EXPECT_TRUE(result.Shared);
  });
  EXPECT_TRUE(first.Recv().Shared);
  EXPECT_EQ(second.Recv().Val, 1);
  EXPECT_FALSE(other.Recv().Shared);
}

TEST_F(SingleflightTest, ForgottenCallLeavesItsSuccessorInFlight) {
  const auto early_gate = MakeChan<int>();
  const auto forgotten = group_.DoChan("k", [=] { return early_gate.Recv(); });
  group_.Forget("k");
  const auto successor = group_.DoChan("k", Gated(2));
  early_gate.Send(1);
  EXPECT_EQ(forgotten.Recv().Val, 1);
  const auto follower = group_.DoChan("k", Gated(3));
  gate_.Close();
  EXPECT_EQ(successor.Recv().Val + follower.Recv().Val, 4);
}

TEST_F(SingleflightTest, CallMayOutliveTheGroup) {
  const auto reply = singleflight::Group<int>().DoChan("k", Gated(1));
  gate_.Close();
  EXPECT_EQ(reply.Recv().Val, 1);
}

TEST_F(SingleflightTest, ExceptionReachesEveryCaller) {
  std::atomic<int> calls = 0;
  RunThree([&] {
    const auto fail = [&]() -> int {
      ++calls;
      gate_.Recv();
      throw Panic("boom");
    };
    EXPECT_THROW(group_.Do("k", fail), Panic);
  });
  EXPECT_EQ(calls, 1);
  EXPECT_EQ(group_.Do("k", Gated(1)).Val, 1);
}

TEST_F(SingleflightTest, GoexitEndsEveryCaller) {
  std::atomic<int> calls = 0;
  RunThree([&] {
    group_.Do("k", [&]() -> int {
      ++calls;
      gate_.Recv();
      Goexit();
    });
    ADD_FAILURE() << "Do returned";
  });
  EXPECT_EQ(calls, 1);
  EXPECT_EQ(group_.Do("k", Gated(1)).Val, 1);
}

TEST(SingleflightDeathTest, ExceptionCannotBeCaughtIfAChannelWaits) {
  const auto run = [] {
    singleflight::Group<int> group;
    PanicOf([&] {
      group.Do("k", [&]() -> int {
        group.DoChan("k", [] { return 0; });
        throw Panic("boom");
      });
    });
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(2), "panic: boom");
}

}  // namespace
}  // namespace gort
