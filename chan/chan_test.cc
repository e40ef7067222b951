#include "gort/chan/chan.h"

#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <unordered_set>
#include <vector>

#include "gort/gort.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/wait/plain_thread.h"
#include "gort/sync/sync.h"
#include "gort/testing/support/helpers.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

template <typename C>
concept Sends = requires(C c) { c.Send(1); } || requires(C c) { Send(c, 1); } ||
                requires(C c) { c.Close(); };
template <typename C>
concept Receives = requires(C c) { c.RecvOk(); } || requires(C c) { Recv(c); };

static_assert(sizeof(Chan<int>) == sizeof(void*));
static_assert(Sends<SendChan<int>> && !Receives<SendChan<int>>);
static_assert(Receives<RecvChan<int>> && !Sends<RecvChan<int>>);
static_assert(!std::is_constructible_v<Chan<int>, RecvChan<int>>);
static_assert(!std::is_constructible_v<SendChan<int>, RecvChan<int>>);

// Starts `fn` and returns once it has parked.
template <typename Fn>
void Parked(sync::WaitGroup& group, Fn fn) {
  group.Go(std::move(fn));
  AwaitAllBlocked();
}

TEST(ChanTest, HandlesCompareAndHash) {
  const auto channel = MakeChan<int>(3);
  const SendChan<int> in = channel;
  const RecvChan<int> out = channel;
  Chan<int> nil;
  EXPECT_TRUE(in == channel && channel == out && nil != channel);
  EXPECT_TRUE(nil == nullptr && nil.Len() == 0 && nil.Cap() == 0);
  EXPECT_EQ((std::unordered_set{channel, channel, nil}.size()), 2U);
  in.Send(1);
  EXPECT_EQ(out.Len(), 1);
  EXPECT_EQ(out.Cap(), 3);
}

TEST(ChanTest, DeliversInOrderThenReportsClosed) {
  for (const int capacity : {0, 1, 7}) {
    const auto channel = MakeChan<int>(capacity);
    Go([=] {
      for (int i = 1; i <= 1000; ++i) channel.Send(i);
      channel.Close();
    });
    int last = 0;
    for (const int value : channel) ASSERT_EQ(value, ++last);
    EXPECT_EQ(last, 1000);
    EXPECT_EQ(channel.Recv(), 0);
    EXPECT_EQ(channel.RecvOk(), std::nullopt);
  }
}

TEST(ChanTest, ServesWaitersFirstComeFirstServed) {
  for (const int capacity : {0, 2}) {
    const auto channel = MakeChan<int>(capacity);
    sync::WaitGroup group;
    for (int i = 0; i < 6; ++i) Parked(group, [=] { channel.Send(i); });
    for (int i = 0; i < 6; ++i) EXPECT_EQ(channel.Recv(), i);
    for (int i = 0; i < 6; ++i) {
      Parked(group, [=] { EXPECT_EQ(channel.Recv(), i); });
    }
    for (int i = 0; i < 6; ++i) channel.Send(i);
    group.Wait();
  }
}

TEST(ChanTest, MisusePanicsWithGosTexts) {
  const auto closed = MakeChan<std::string>(1);
  closed.Close();
  std::string kept(40, 'x');
  EXPECT_EQ(PanicOf([&] { closed.Send(std::move(kept)); }),
            "send on closed channel");
  EXPECT_EQ(kept.size(), 40U);  // NOLINT(bugprone-use-after-move)
  EXPECT_EQ(PanicOf([&] { closed.Close(); }), "close of closed channel");
  EXPECT_EQ(PanicOf([] { Chan<int>().Close(); }), "close of nil channel");
  for (const int64_t capacity : {int64_t{-1}, int64_t{1} << 50, INT64_MAX}) {
    EXPECT_EQ(PanicOf([=] { return MakeChan<int>(capacity); }),
              "makechan: size out of range");
  }
  EXPECT_EQ(MakeChan<Unit>(INT64_MAX).Cap(), INT64_MAX);
}

TEST(ChanTest, TrySendAndTryRecvAreSelectsWithADefault) {
  OnThreadAndGoroutine([] {
    const auto channel = MakeChan<std::string>(2);
    const SendChan<std::string> in = channel;
    const RecvChan<std::string> out = channel;
    std::string text(40, 'x');
    std::string got = "untouched";
    std::optional<std::string> maybe;
    bool ok = false;
    EXPECT_FALSE(out.TryRecv(&got, &ok) || out.TryRecv(&maybe) ||
                 out.TryRecv());
    EXPECT_EQ(got, "untouched");
    EXPECT_TRUE(in.TrySend(text) && channel.TrySend("second"));
    // NOLINTBEGIN(bugprone-use-after-move)
    EXPECT_FALSE(in.TrySend(std::move(text)));
    EXPECT_TRUE(out.TryRecv(&got, &ok) && ok && got == text);
    EXPECT_TRUE(channel.TryRecv(&maybe) && maybe == "second");
    channel.Close();
    EXPECT_TRUE(out.TryRecv(&got, &ok) && !ok && got.empty());
    EXPECT_TRUE(out.TryRecv(&maybe) && !maybe.has_value());
    EXPECT_EQ(PanicOf([&] { return in.TrySend(std::move(text)); }),
              "send on closed channel");
    EXPECT_EQ(text.size(), 40U);
    // NOLINTEND(bugprone-use-after-move)
    EXPECT_FALSE(Chan<int>().TrySend(1) || Chan<int>().TryRecv());
  });

  const auto unbuffered = MakeChan<int>();
  EXPECT_FALSE(unbuffered.TrySend(1));
  sync::WaitGroup group;
  Parked(group, [&] { unbuffered.Send(unbuffered.Recv() + 1); });
  EXPECT_TRUE(unbuffered.TrySend(1));
  AwaitAllBlocked();
  int value = 0;
  EXPECT_TRUE(unbuffered.TryRecv(&value));
  EXPECT_EQ(value, 2);
  group.Wait();
}

TEST(ChanTest, CloseWakesEveryKindOfWaiter) {
  OnThreadAndGoroutine([] {
    const auto empty = MakeChan<int>();
    const auto full = MakeChan<int>(1);
    const auto never = MakeChan<int>();
    full.Send(1);
    const std::string panic = "send on closed channel";
    const std::vector<std::function<void()>> waits = {
        [&] { EXPECT_EQ(empty.RecvOk(), std::nullopt); },
        [&] { EXPECT_EQ(Select(Recv(never), Recv(empty)), 1); },
        [&] { EXPECT_EQ(PanicOf([&] { full.Send(2); }), panic); },
        [&] {
          EXPECT_EQ(PanicOf([&] { Select(Recv(never), Send(full, 2)); }),
                    panic);
        }};
    sync::WaitGroup group;
    std::vector<std::thread> threads;
    const auto asleep = [] {
      return internal::PlainThread::TakeCensus().count;
    };
    const int64_t expected = std::ssize(waits) + (GoroutineId() == 0 ? 0 : 1);
    for (const auto& wait : waits) {
      Parked(group, wait);
      threads.emplace_back(wait);
    }
    while (asleep() < expected) Gosched();
    empty.Close();
    full.Close();
    group.Wait();
    for (std::thread& thread : threads) thread.join();
    EXPECT_EQ(full.RecvOk(), 1);
    EXPECT_EQ(full.RecvOk(), std::nullopt);
  });
}

TEST(ChanTest, OneCloseWakesAHundredThousand) {
  constexpr int kCount = internal::kRaceDetector       ? 500
                         : internal::kAddressSanitizer ? 5'000
                                                       : 100'000;
  const auto start = MakeChan<Unit>();
  std::atomic<int> woken = 0;
  sync::WaitGroup group;
  for (int i = 0; i < kCount; ++i) group.Go([&] { start.Recv(), ++woken; });
  AwaitAllBlocked();
  OnGoroutine([&] { start.Close(); });
  group.Wait();
  EXPECT_EQ(woken, kCount);
}

TEST(ChanTest, LastUserMayFreeItWhileTheSenderIsStillReturning) {
  for (int i = 0; i < 2000; ++i) {
    auto channel = std::make_unique<Chan<int>>(MakeChan<int>(i % 2));
    Go([borrowed = channel.get()] { borrowed->Send(1); });
    while (!TryRecv(*channel)) Gosched();
  }
}

// Calls `act` while another thread's send holds the channel's lock. That send
// lingers, and `act` must not get ahead of it.
template <typename Act>
void ExpectToWaitForASendInProgress(Act act) {
  struct Lingering {
    explicit Lingering(const std::function<void()>* on_move) : hook(on_move) {}
    Lingering(Lingering&& other) noexcept {
      if (other.hook != nullptr) (*other.hook)();
    }
    const std::function<void()>* hook = nullptr;
  };
  std::atomic<bool> locked = false;
  std::atomic<bool> acted = false;
  bool overtaken = false;
  const std::function<void()> linger = [&] {
    internal::RaceRelease(&locked);  // The lock hides the next line from TSan.
    locked = true;
    for (int i = 0; i < 20 && !acted; ++i) usleep(1000);
    overtaken = acted;
  };
  auto channel = MakeChan<Lingering>(1);
  std::thread sender([&] { channel.Send(Lingering(&linger)); });
  while (!locked) Gosched();
  internal::RaceAcquire(&locked);
  act(channel);
  acted = true;
  sender.join();
  EXPECT_FALSE(overtaken);
}

TEST(ChanTest, LastHandleWaitsForTheHolderOfTheLock) {
  ExpectToWaitForASendInProgress([](auto& channel) { channel = nullptr; });
}

// Otherwise it could miss a send whose sender has gone on to other things,
// since the lock is dropped by a plain store.
TEST(ChanTest, PollWaitsForTheHolderOfTheLock) {
  ExpectToWaitForASendInProgress(
      [](const auto& channel) { EXPECT_TRUE(TryRecv(channel)); });
  ExpectToWaitForASendInProgress([](const auto& channel) {
    EXPECT_EQ(Select(Recv(MakeChan<int>()), Recv(channel), Default()), 1);
  });
}

TEST(ChanTest, RangeIgnoresReassignment) {
  auto variable = MakeChan<int>();
  const auto original = variable;
  sync::WaitGroup group;
  group.Go([&] {
    int sum = 0;
    for (const int value : variable) {
      variable = nullptr;
      sum += value;
    }
    EXPECT_EQ(sum, 3);
  });
  original.Send(1);
  original.Send(2);
  original.Close();
  group.Wait();
}

TEST(ChanTest, OrdersMemoryAsGoDoes) {
  const auto semaphore = MakeChan<Unit>(1);
  int guarded = 0;
  sync::WaitGroup group;
  for (int i = 0; i < 8; ++i) {
    group.Go([&] {
      for (int round = 0; round < 200; ++round) {
        semaphore.Send({});
        ++guarded;
        if (round % 16 == 0) Gosched();
        semaphore.Recv();
      }
    });
  }
  group.Wait();
  EXPECT_EQ(guarded, 1600);
}

// Has no default constructor, is over-aligned, and fails to move on request.
struct alignas(128) Fussy {
  static inline std::atomic<int> alive = 0;
  static inline std::atomic<int> moves_until_failure = -1;

  explicit Fussy(int v) : value(v) { ++alive; }
  // NOLINTNEXTLINE(performance-noexcept-move-constructor)
  Fussy(Fussy&& other) : value(other.value) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(this) % alignof(Fussy), 0U);
    if (moves_until_failure-- == 0) throw Panic("move");
    ++alive;
  }
  ~Fussy() { --alive; }

  int value;
};

TEST(ElementTest, DroppedChannelDestroysWhatItHolds) {
  {
    const auto channel = MakeChan<Fussy>(3);
    for (int i = 0; i < 5; ++i) {
      if (i >= 3) channel.RecvOk();
      channel.Send(Fussy(i));
    }
    EXPECT_EQ(Fussy::alive, 3);
  }
  EXPECT_EQ(Fussy::alive, 0);
}

TEST(ElementTest, MoveThatThrowsLeavesTheChannelWhole) {
  const auto channel = MakeChan<Fussy>(1);
  const auto send = [&](int value) {
    return PanicOf([&] { channel.Send(Fussy(value)); });
  };
  sync::WaitGroup group;

  // To a parked receiver, and to a parked select, which both wait on.
  Parked(group, [&] { EXPECT_EQ(channel.RecvOk()->value, 2); });
  Parked(group, [&] {
    std::optional<Fussy> got;
    Select(Recv(channel, &got), Recv(Chan<int>()));
    EXPECT_EQ(got->value, 3);
  });
  for (const int value : {2, 3}) {
    Fussy::moves_until_failure = 0;
    EXPECT_EQ(send(-1), "move");
    AwaitAllBlocked();
    send(value);
    AwaitAllBlocked();
  }

  // From a parked sender, who throws.
  send(4);
  Parked(group, [&] { EXPECT_EQ(send(-1), "move"); });
  Parked(group, [&] { EXPECT_EQ(send(5), "no panic"); });
  Fussy::moves_until_failure = 0;
  EXPECT_EQ(channel.RecvOk()->value, 4);
  EXPECT_EQ(channel.RecvOk()->value, 5);
  group.Wait();
  EXPECT_EQ(Fussy::alive, 0);
}

TEST(ElementTest, NoMoveThatThrowsInAReceiveLosesTheElement) {
  using Receive = void (*)(const Chan<Fussy>&, std::optional<Fussy>&);
  static constexpr Receive kReceives[] = {
      [](auto& c, auto& got) {
        const std::optional<Fussy> result = c.RecvOk();
        got.emplace(result->value);
      },
      [](auto& c, auto& got) { Select(Recv(c, &got)); },
      [](auto& c, auto& got) { c.TryRecv(&got); }};
  for (const Receive receive : kReceives) {
    for (const int capacity : {0, 1, 3}) {
      for (int failure = 0; failure < 4; ++failure) {
        const auto channel = MakeChan<Fussy>(capacity);
        sync::WaitGroup group;
        Parked(group, [&] {
          for (int i = 0; i < 2; ++i) {
            while (PanicOf([&] { channel.Send(Fussy(i)); }) == "move") {
            }
          }
        });
        Fussy::moves_until_failure = failure;
        for (int expected = 0; expected < 2;) {
          std::optional<Fussy> got;
          PanicOf([&] { receive(channel, got); });
          ASSERT_LE(channel.Len(), capacity);
          if (got.has_value()) {
            ASSERT_EQ(got->value, expected++);
          }
          Gosched();
        }
        group.Wait();
        Fussy::moves_until_failure = -1;
      }
    }
  }
  EXPECT_EQ(Fussy::alive, 0);
}

TEST(ElementTest, OneThatIsGivenBackGoesToTheNextReceiverOrDiesWithTheChannel) {
  sync::WaitGroup group;
  std::atomic<int> sum = 0;
  auto channel = MakeChan<Fussy>();
  const auto receive = [&] {
    PanicOf([&] { sum += channel.RecvOk()->value; });
  };
  for (const int receivers : {2, 1}) {
    for (int i = 0; i < receivers; ++i) Parked(group, receive);
    Fussy::moves_until_failure = 1;
    channel.Send(Fussy(7));
    group.Wait();
    EXPECT_EQ(sum, 7);
  }
  EXPECT_EQ(Fussy::alive, 1);
  channel = nullptr;
  EXPECT_EQ(Fussy::alive, 0);
}

// The holder of the lock is a thread that stays in a copy until all have come.
TEST(ElementTest, GoroutinesThatWaitForASlowCopyKeepNoThread) {
  struct Slow {
    explicit Slow(std::function<void()> fn) : on_move(std::move(fn)) {}
    Slow(Slow&& other) noexcept { other.on_move(); }
    std::function<void()> on_move = [] {};
  };
  constexpr int kWaiters = 100;
  const auto channel = MakeChan<Slow>(1);
  std::atomic<int> arrived = -1;
  std::thread sender([&] {
    channel.Send(Slow([&] {
      arrived = 0;
      while (arrived < kWaiters) usleep(100);
    }));
    channel.Close();
  });
  while (arrived < 0) Gosched();
  std::vector<pid_t> threads(kWaiters);
  std::atomic<int> received = 0;
  sync::WaitGroup group;
  for (pid_t& thread : threads) {
    group.Go([&] {
      thread = gettid();
      ++arrived;
      received += channel.RecvOk().has_value() ? 1 : 0;
    });
  }
  group.Wait();
  sender.join();
  EXPECT_EQ(received, 1);
  EXPECT_LT(std::unordered_set<pid_t>(threads.begin(), threads.end()).size(),
            size_t{kWaiters / 2});
}

struct CopyOnly {
  CopyOnly() = default;
  explicit CopyOnly(std::string t) : text(std::move(t)) {}
  CopyOnly(const CopyOnly&) = default;
  CopyOnly(CopyOnly&&) = delete;
  CopyOnly& operator=(const CopyOnly&) = default;
  std::string text;
};

TEST(ElementTest, MayBeCopyOnly) {
  const auto channel = MakeChan<CopyOnly>(3);
  const CopyOnly named("named");
  channel.Send(CopyOnly("temporary"));
  Select(Send(channel, named));
  Select(Send(channel, CopyOnly("last")));
  channel.Close();
  EXPECT_EQ(channel.Recv().text, "temporary");
  CopyOnly got;
  Select(Recv(channel, &got));
  EXPECT_EQ(got.text, "named");
  for (const CopyOnly& rest : channel) EXPECT_EQ(rest.text, "last");
}

struct Link {
  std::shared_ptr<int> token;
  Chan<Link> next;
};

TEST(ElementTest, LongChainOfChannelsIsDestroyedWithoutRecursion) {
  OnThreadAndGoroutine([] {
    const auto token = std::make_shared<int>();
    Chan<Link> head;
    for (int i = 0; i < 20'000; ++i) {
      const auto channel = MakeChan<Link>(1);
      channel.Send({token, head});
      head = channel;
    }
    head = nullptr;
    EXPECT_EQ(token.use_count(), 1);
  });
}

struct Meddler {
  explicit Meddler(std::function<void()> fn) : on_move(std::move(fn)) {}
  Meddler(const Meddler& other) : on_move(other.on_move) { on_move(); }
  std::function<void()> on_move;
};

TEST(ElementDeathTest, BlockingInsideAMoveIsNamed) {
  const auto channel = MakeChan<Meddler>(1);
  EXPECT_EXIT(channel.Send(Meddler([] { MakeChan<int>().Recv(); })),
              testing::ExitedWithCode(2),
              "fatal error: an element's .* blocked");
  EXPECT_EXIT(channel.Send(Meddler([&] { channel.Len(); })),
              testing::ExitedWithCode(2), "used its own channel");
}

}  // namespace
}  // namespace gort
