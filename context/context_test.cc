#include "gort/context/context.h"

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_set>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/base/race.h"
#include "gort/sync/sync.h"
#include "gort/testing/support/helpers.h"
#include "gort/testing/synctest.h"
#include "gort/time/time.h"
#include "gtest/gtest.h"

namespace gort::context {
namespace {

using namespace std::chrono_literals;

constexpr Key<int> kNumber("number");
constexpr Key<int> kOtherNumber;
constexpr Key<std::shared_ptr<int>> kToken;

// Quadratic work on this many would take minutes.
constexpr int kMany = internal::kRaceDetector ? 10'000 : 100'000;

absl::Status Why(const char* text) { return absl::AbortedError(text); }

// Gives contexts an ancestor whose destruction can be seen.
class Lifetime {
 public:
  Context Under(Context ctx) const {
    return WithValue(std::move(ctx), kToken, token_);
  }
  Context Root() const { return Under(Background()); }
  bool freed() const { return token_.use_count() == 1; }
  void AwaitFreed() const {
    while (!freed()) Gosched();
  }

 private:
  const std::shared_ptr<int> token_ = std::make_shared<int>();
};

TEST(ContextTest, BackgroundHasNothing) {
  for (const Context& ctx : {Background(), TODO()}) {
    EXPECT_EQ(ctx.Done(), nullptr);
    EXPECT_TRUE(ctx.Err().ok() && Cause(ctx).ok());
    EXPECT_FALSE(ctx.Deadline().has_value());
    EXPECT_EQ(ctx.Value(kNumber), nullptr);
  }
  EXPECT_EQ(std::unordered_set({Background(), TODO(), Background()}).size(), 2);
}

TEST(ContextTest, StringListsTheChain) {
  const Context ctx = WithValue(WithCancel(TODO()).first, kNumber, 1);
  EXPECT_EQ(WithoutCancel(ctx).String(),
            "context.TODO.WithCancel.WithValue(number).WithoutCancel");
}

TEST(ContextTest, InnermostValueOfThatKeyWins) {
  const Context outer = WithValue(Background(), kNumber, 1);
  const Context inner = WithValue(WithTimeout(outer, 1h).first, kNumber, 2);
  EXPECT_EQ(*WithValue(outer, kOtherNumber, 3).Value(kNumber), 1);
  EXPECT_EQ(*WithoutCancel(inner).Value(kNumber), 2);
  EXPECT_EQ(inner.Value(kOtherNumber), nullptr);
  static constexpr Key<std::unique_ptr<int>> kOwned;
  EXPECT_EQ(**WithValue(inner, kOwned, std::make_unique<int>(4)).Value(kOwned),
            4);
}

TEST(CancelTest, SpreadsDownOnly) {
  const auto [parent, cancel_parent] = WithCancel(Background());
  const auto [ctx, cancel] = WithCancel(parent);
  const Context sibling = WithCancel(parent).first;
  const Context child = WithTimeout(WithValue(ctx, kNumber, 1), 1h).first;
  const Context shielded = WithoutCancel(child);
  const RecvChan<Unit> done = child.Done();
  EXPECT_FALSE(TryRecv(done));
  cancel();
  cancel();
  EXPECT_TRUE(TryRecv(done) && TryRecv(ctx.Done()));
  EXPECT_EQ(child.Done(), done);
  EXPECT_EQ(child.Err(), absl::CancelledError("context canceled"));
  EXPECT_EQ(WithCancel(child).first.Err(), Canceled);
  EXPECT_TRUE(parent.Err().ok() && sibling.Err().ok());
  EXPECT_TRUE(shielded.Err().ok() && Cause(shielded).ok());
  EXPECT_EQ(shielded.Done(), nullptr);
  EXPECT_FALSE(shielded.Deadline().has_value());
}

TEST(CancelTest, FirstCauseSticks) {
  const auto [parent, cancel_parent] = WithCancelCause(Background());
  const auto [early, cancel_early] = WithCancelCause(parent);
  const auto [late, cancel_late] = WithCancelCause(parent);
  cancel_early(absl::OkStatus());
  cancel_parent(Why("parent"));
  cancel_late(Why("late"));
  EXPECT_EQ(Cause(early), Canceled);
  EXPECT_EQ(Cause(WithValue(late, kNumber, 1)), Why("parent"));
  EXPECT_EQ(late.Err(), Canceled);
  const Context expired = WithTimeout(parent, 0s).first;
  EXPECT_EQ(expired.Err(), Canceled);
  EXPECT_EQ(Cause(expired), Why("parent"));
}

TEST(CancelTest, FunctionIsNullableAndAssignable) {
  Context ctx;
  CancelFunc cancel;
  EXPECT_TRUE(ctx == nullptr && cancel == nullptr);
  std::tie(ctx, cancel) = WithCancel(Background());
  int calls = 0;
  cancel = [&calls] { ++calls; };
  cancel();
  EXPECT_EQ(calls, 1);
  EXPECT_TRUE(ctx.Err().ok());
}

TEST(CancelTest, ErrAndDoneAgreeAndPublishWhatCameBefore) {
  for (int i = 0; i < 300; ++i) {
    const auto [ctx, cancel] = WithCancel(Background());
    int data = 0;
    sync::WaitGroup wg;
    wg.Go([&] {
      while (ctx.Err().ok()) Gosched();
      EXPECT_EQ(data, 1);
      EXPECT_TRUE(TryRecv(ctx.Done()));
    });
    wg.Go([&] {
      ctx.Done().Recv();
      EXPECT_EQ(data, 1);
      EXPECT_EQ(ctx.Err(), Canceled);
    });
    wg.Go([&] {
      data = 1;
      cancel();
    });
    wg.Wait();
  }
}

TEST(CancelTest, EveryCallerReturnsWithAllDescendantsCanceled) {
  for (int round = 0; round < 30; ++round) {
    const auto [root, cancel] = WithCancel(Background());
    std::vector<Context> tree = {root};
    for (int i = 1; i < 200; ++i) tree.push_back(WithCancel(tree[i / 3]).first);
    sync::WaitGroup wg;
    for (int g = 0; g < 3; ++g) {
      wg.Go([&] {
        cancel();
        for (const Context& ctx : tree) ASSERT_FALSE(ctx.Err().ok());
      });
    }
    wg.Wait();
  }
}

TEST(CancelTest, ReachesChildrenThatAreBeingMadeAndDropped) {
  const Lifetime lifetime;
  for (int round = 0; round < 100; ++round) {
    const auto [root, cancel] = WithTimeout(lifetime.Root(), round * 5us);
    sync::WaitGroup wg;
    for (int g = 0; g < 3; ++g) {
      wg.Go([&] {
        std::vector<RecvChan<Unit>> channels;
        for (int i = 0; i < 20; ++i) {
          const auto [child, cancel_child] = WithTimeout(root, i * 10us);
          channels.push_back(WithCancel(child).first.Done());
          if (i % 4 == 0) cancel_child();
          std::ignore = WithCancel(WithTimeout(root, 1us).first);
        }
        for (const RecvChan<Unit>& done : channels) done.Recv();
      });
    }
    if (round % 2 == 0) cancel();
    wg.Wait();
  }
  lifetime.AwaitFreed();
}

TEST(CancelTest, WokenGoroutineMayDestroyTheHandlesMidCall) {
  OnGoroutine([] {
    const auto [parent, cancel_parent] = WithCancel(Background());
    sync::WaitGroup wg;
    for (int i = 0; i < 1'000; ++i) {
      const auto handles = std::make_unique<std::pair<Context, CancelFunc>>(
          WithTimeout(i % 2 == 0 ? parent : Background(), 1h));
      wg.Go([cancel = &handles->second] { (*cancel)(); });
      handles->first.Done().Recv();
    }
    wg.Wait();
    EXPECT_TRUE(parent.Err().ok());
  });
}

TEST(DeadlineTest, ExpiresNoSoonerThanItSays) {
  OnThreadAndGoroutine([] {
    const time::Time start = time::Now();
    const auto [ctx, cancel] = WithTimeoutCause(Background(), 1ms, Why("slow"));
    const Context child = WithCancel(ctx).first;
    child.Done().Recv();
    EXPECT_GE(*ctx.Deadline(), start + 1ms);
    EXPECT_GE(time::Now(), *ctx.Deadline());
    cancel();
    EXPECT_EQ(child.Err(),
              absl::DeadlineExceededError("context deadline exceeded"));
    EXPECT_EQ(Cause(child), Why("slow"));
  });
}

TEST(DeadlineTest, ExpiresWithNobodyWaiting) {
  const Context ctx = WithTimeout(Background(), 100us).first;
  while (ctx.Err().ok()) Gosched();
  EXPECT_EQ(Cause(ctx), DeadlineExceeded);
}

TEST(DeadlineTest, OneInThePastHasAlreadyExpired) {
  EXPECT_EQ(WithTimeout(Background(), 0s).first.Err(), DeadlineExceeded);
  EXPECT_EQ(WithTimeout(Background(), time::Duration::min()).first.Err(),
            DeadlineExceeded);
  EXPECT_EQ(Cause(WithDeadlineCause(Background(), {}, Why("late")).first),
            Why("late"));
  EXPECT_EQ(WithTimeout(Background(), 1ns).first.Err(), DeadlineExceeded);
  EXPECT_EQ(WithDeadline(Background(), absl::UnixEpoch()).first.Err(),
            DeadlineExceeded);
}

TEST(DeadlineTest, ZeroTimeIsADeadlineThatHasPassed) {
  const auto check = [] {
    const Context ctx = WithDeadline(WithTimeout(TODO(), 1h).first, {}).first;
    EXPECT_EQ(ctx.Err(), DeadlineExceeded);
    EXPECT_EQ(WithTimeout(ctx, 1h).first.Deadline(), time::Time{});
  };
  check();
  synctest::Test(check);
}

TEST(DeadlineTest, LongestOfEveryTypeSaturates) {
  for (const Context& ctx :
       {WithTimeout(TODO(), std::chrono::seconds::max()).first,
        WithTimeout(TODO(), std::chrono::duration<double>(1e30)).first,
        WithTimeout(TODO(), absl::InfiniteDuration()).first,
        WithDeadline(TODO(), absl::InfiniteFuture()).first,
        WithDeadline(TODO(), std::chrono::sys_seconds::max()).first}) {
    EXPECT_EQ(ctx.Deadline(), time::Time::max());
    EXPECT_TRUE(ctx.Err().ok());
  }
}

TEST(DeadlineTest, EarliestInTheChainHolds) {
  const time::Time soon = time::Now() + 1h;
  const auto [far, cancel] =
      WithTimeoutCause(Background(), std::chrono::hours::max(), Why("never"));
  const Context near = WithDeadline(far, soon).first;
  EXPECT_EQ(far.Deadline(), time::Time::max());
  EXPECT_EQ(WithValue(WithTimeout(near, 2h).first, kNumber, 1).Deadline(),
            soon);
  cancel();
  EXPECT_EQ(Cause(near), Canceled);
}

TEST(LifetimeTest, UnobservedContextsAreFreedWithoutCancel) {
  const Lifetime lifetime;
  {
    const Context timed = WithTimeout(lifetime.Root(), 1h).first;
    EXPECT_FALSE(TryRecv(WithCancel(timed).first.Done()));
    EXPECT_FALSE(lifetime.freed());
  }
  EXPECT_TRUE(lifetime.freed());
}

TEST(LifetimeTest, DoneChannelAloneStillSeesCancellation) {
  const Lifetime lifetime;
  auto [parent, cancel] = WithCancel(lifetime.Root());
  const RecvChan<Unit> done =
      WithCancel(WithCancel(std::move(parent)).first).first.Done();
  EXPECT_FALSE(TryRecv(done));
  std::exchange(cancel, nullptr)();
  EXPECT_TRUE(TryRecv(done));
  EXPECT_TRUE(lifetime.freed());

  const RecvChan<Unit> timed = WithTimeout(lifetime.Root(), 1ms).first.Done();
  timed.Recv();
  lifetime.AwaitFreed();
}

TEST(LifetimeTest, IsFreedWithItsDoneChannel) {
  const auto [parent, cancel] = WithCancel(Background());
  const Lifetime lifetime;
  for (const bool timed : {false, true}) {
    RecvChan<Unit> done = (timed ? WithTimeout(lifetime.Under(TODO()), 1h)
                                 : WithCancel(lifetime.Under(parent)))
                              .first.Done();
    EXPECT_FALSE(lifetime.freed());
    done = nullptr;
    EXPECT_TRUE(lifetime.freed());
  }
}

TEST(LifetimeTest, IsFreedOnceNobodyCouldCancelIt) {
  const Lifetime lifetime;
  auto [root, cancel] = WithCancel(Background());
  auto [middle, cancel_middle] = WithCancel(lifetime.Under(root));
  CancelFunc copy = cancel;
  const RecvChan<Unit> done = WithCancel(middle).first.Done();
  AfterFunc(WithCancel(middle).first, [middle] { ADD_FAILURE(); });
  middle = nullptr;
  cancel = cancel_middle = nullptr;
  EXPECT_FALSE(lifetime.freed());
  copy = nullptr;
  EXPECT_TRUE(lifetime.freed());
  AfterFunc(root, [held = lifetime.Root()] { ADD_FAILURE(); });
  EXPECT_TRUE(lifetime.freed());
  EXPECT_FALSE(done.TryRecv());
}

TEST(LifetimeTest, ChildKeepsItsOwnWaysToBeCanceled) {
  auto [root, cancel] = WithCancel(Background());
  const auto [child, cancel_child] = WithCancel(root);
  const RecvChan<Unit> below = WithCancel(child).first.Done();
  const RecvChan<Unit> timed =
      WithCancel(WithTimeout(root, 1ms).first).first.Done();
  cancel = nullptr;
  cancel_child();
  EXPECT_TRUE(below.TryRecv());
  timed.Recv();
}

TEST(LifetimeTest, ReceiverNeedsNeitherTheContextNorItsChannel) {
  const Lifetime lifetime;
  const auto [parent, cancel] = WithCancel(Background());
  Context ctx = WithCancel(lifetime.Under(parent)).first;
  const auto handed_over = MakeChan<Unit>(1);
  sync::WaitGroup wg;
  wg.Go([&] {
    const RecvChan<Unit>& done = ctx.Done();
    handed_over.Send({});
    done.Recv();
  });
  handed_over.Recv();
  AwaitAllBlocked();
  // TSan knows of no edge from a goroutine's blocking to its observer.
  if (!internal::kRaceDetector) ctx = nullptr;
  cancel();
  wg.Wait();
  ctx = nullptr;
  EXPECT_TRUE(lifetime.freed());
}

TEST(LifetimeTest, EndsOnceHoweverDropsAndCancellationRace) {
  const Lifetime lifetime;
  for (int round = 0; round < 500; ++round) {
    auto [root, cancel] = WithCancel(lifetime.Root());
    sync::WaitGroup wg;
    for (int g = 0; g < 2; ++g) {
      wg.Go([root, done = WithCancel(WithCancel(root).first).first.Done()] {
        const RecvChan<Unit> own = WithCancel(root).first.Done();
        AfterFunc(WithCancel(root).first, [root] {});
      });
    }
    wg.Go([round, cancel = std::move(cancel)] {
      if (round % 2 == 0) cancel();
    });
    root = nullptr;
    wg.Wait();
  }
  lifetime.AwaitFreed();
}

TEST(LifetimeTest, DeepChainIsCanceledAndFreedOnASmallStack) {
  OnGoroutine([] {
    for (const bool canceled : {true, false}) {
      const Lifetime lifetime;
      auto [ctx, cancel] = WithTimeout(lifetime.Root(), 1h);
      for (int i = 0; i < kMany; ++i) {
        ctx = i % 3 == 0   ? WithCancel(ctx).first
              : i % 3 == 1 ? WithTimeout(ctx, 2h).first
                           : WithValue(ctx, kNumber, i);
      }
      EXPECT_NE(ctx.Value(kToken), nullptr);
      if (canceled) cancel();
      EXPECT_EQ(ctx.Err().ok(), !canceled);
      cancel = nullptr;
      ctx = nullptr;
      EXPECT_TRUE(lifetime.freed());
    }
  });
}

TEST(LifetimeTest, ChildrenOfALongValueChainCostConstantTime) {
  OnGoroutine([] {
    auto [ctx, cancel] = WithCancel(Background());
    for (int i = 0; i < kMany; ++i) ctx = WithValue(ctx, kNumber, i);
    std::vector<Context> children(kMany);
    for (Context& child : children) child = WithTimeout(ctx, 1h).first;
    cancel();
    for (const Context& child : children) ASSERT_TRUE(!Cause(child).ok());
  });
}

TEST(AfterFuncTest, RunsOnceOnAGoroutineWhenCanceled) {
  const auto [ctx, cancel] = WithCancel(Background());
  const auto ran = MakeChan<int>();
  AfterFunc(WithCancel(ctx).first,
            [ran, one = std::make_unique<int>(1)] { ran.Send(*one); });
  const auto stop = AfterFunc(ctx, [ran] { ran.Send(2); });
  AwaitAllBlocked();
  EXPECT_FALSE(TryRecv(ran));
  cancel();
  cancel();
  EXPECT_FALSE(stop());
  EXPECT_EQ(ran.Recv() + ran.Recv(), 3);
  EXPECT_FALSE(AfterFunc(ctx, [ran] { ran.Send(4); })());
  EXPECT_EQ(ran.Recv(), 4);
}

TEST(AfterFuncTest, StopPreventsTheCallAndFreesTheFunction) {
  const auto [ctx, cancel] = WithCancel(Background());
  const Lifetime lifetime;
  const auto stop = AfterFunc(ctx, [held = lifetime.Root()] { ADD_FAILURE(); });
  EXPECT_TRUE(stop());
  EXPECT_FALSE(stop());
  EXPECT_TRUE(ctx.Err().ok());
  AfterFunc(Background(), [held = lifetime.Root()] { ADD_FAILURE(); });
  EXPECT_TRUE(lifetime.freed());
  cancel();
}

TEST(AfterFuncTest, EitherStopOrTheCallWins) {
  for (int i = 0; i < 500; ++i) {
    const auto [ctx, cancel] = WithCancel(Background());
    sync::WaitGroup outcome;
    outcome.Add(1);
    const auto stop = AfterFunc(ctx, [&] { outcome.Done(); });
    sync::WaitGroup wg;
    wg.Go(cancel);
    wg.Go([&] {
      if (stop()) outcome.Done();
    });
    wg.Wait();
    outcome.Wait();
    EXPECT_FALSE(stop());
  }
}

class WithNumber : public Custom {
 public:
  using Custom::Custom;
  void Value(Lookup& lookup) const override {
    if (!lookup.Offer(kNumber, number)) Custom::Value(lookup);
  }

  const int number = 7;
};

// Has a Done channel and an error of its own.
class Manual : public Custom {
 public:
  using Custom::Custom;
  RecvChan<Unit> Done() const override { return done; }
  absl::Status Err() const override {
    return TryRecv(done) ? err : absl::OkStatus();
  }

  const Chan<Unit> done = MakeChan<Unit>();
  absl::Status err = Why("manual");
};

class Hooked : public Manual {
 public:
  std::function<bool()> AfterFunc(std::function<void()> fn) override {
    callback = std::move(fn);
    return [this] { return std::exchange(callback, nullptr) != nullptr; };
  }

  std::function<void()> callback;
};

TEST(CustomTest, WrapperForwardsAndIsCanceledAtOnce) {
  const auto [parent, cancel] = WithCancelCause(
      WithValue(WithTimeout(Background(), 1h).first, kOtherNumber, 1));
  const Context custom = std::make_shared<WithNumber>(parent);
  const Context child = WithCancel(custom).first;
  EXPECT_EQ(*child.Value(kNumber) + *child.Value(kOtherNumber), 8);
  EXPECT_EQ(child.Deadline(), parent.Deadline());
  EXPECT_EQ(custom.As<WithNumber>()->number, 7);
  EXPECT_EQ(custom.As<Manual>(), nullptr);
  EXPECT_EQ(child.As<WithNumber>(), nullptr);
  cancel(Why("wrapped"));
  EXPECT_EQ(Cause(custom), Why("wrapped"));
  EXPECT_EQ(Cause(child), Why("wrapped"));
}

TEST(CustomTest, OwnDoneChannelIsWatchedInPlaceOfTheParents) {
  const auto [parent, cancel_parent] = WithCancel(Background());
  const auto manual = std::make_shared<Manual>(WithoutCancel(parent));
  const Context child = WithCancel(manual).first;
  const auto [quitter, quit] = WithCancel(manual);
  cancel_parent();
  quit();
  AwaitAllBlocked();
  EXPECT_TRUE(child.Err().ok());
  manual->done.Close();
  child.Done().Recv();
  EXPECT_EQ(child.Err(), Why("manual"));
  EXPECT_EQ(Cause(child), Why("manual"));
  EXPECT_EQ(quitter.Err(), Canceled);
  EXPECT_EQ(WithCancel(manual).first.Err(), Why("manual"));
}

TEST(CustomTest, AfterFuncOverrideIsUsedAndStopped) {
  const auto hooked = std::make_shared<Hooked>();
  const CancelFunc quit = WithCancel(hooked).second;
  EXPECT_TRUE(hooked->callback);
  quit();
  EXPECT_FALSE(hooked->callback);

  const Context child = WithCancel(hooked).first;
  hooked->done.Close();
  std::exchange(hooked->callback, nullptr)();
  EXPECT_EQ(child.Err(), Why("manual"));
}

TEST(ContextMisuseTest, PanicsWithGosTexts) {
  const std::string nil_parent = "cannot create context from nil parent";
  EXPECT_EQ(PanicOf([] { return WithCancel(nullptr); }), nil_parent);
  EXPECT_EQ(PanicOf([] { return WithTimeout(nullptr, 1s); }), nil_parent);
  EXPECT_EQ(PanicOf([] { return WithValue(nullptr, kNumber, 1); }), nil_parent);
  EXPECT_EQ(PanicOf([] { return WithoutCancel(nullptr); }), nil_parent);

  const std::string nil_pointer =
      "runtime error: invalid memory address or nil pointer dereference";
  EXPECT_EQ(PanicOf([] { return Context().Err(); }), nil_pointer);
  EXPECT_EQ(PanicOf([] { return Cause(nullptr); }), nil_pointer);
  EXPECT_EQ(PanicOf([] { AfterFunc(nullptr, [] {}); }), nil_pointer);
  EXPECT_EQ(PanicOf(CancelFunc()), nil_pointer);

  const auto broken = std::make_shared<Manual>();
  broken->err = absl::OkStatus();
  broken->done.Close();
  EXPECT_EQ(PanicOf([&] { return WithCancel(broken); }),
            "context: internal error: missing cancel error");
}

}  // namespace
}  // namespace gort::context
