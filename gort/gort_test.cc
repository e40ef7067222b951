#include "gort/gort.h"

#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "gort/chan/chan.h"
#include "gort/internal/base/race.h"
#include "gort/sync/sync.h"
#include "gort/test_support.h"
#include "gort/testing/support/helpers.h"
#include "gort/time/time.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using namespace std::chrono_literals;
using ::testing::ExitedWithCode;

TEST(GoTest, ConvertsArgumentsAtTheCall) {
  const auto go_on = MakeChan<Unit>();
  const auto seen = MakeChan<std::string>();
  char text[] = "before";
  Go(
      [=](const std::string& converted, std::string_view view) {
        go_on.Recv();
        seen.Send(converted + std::string(view));
      },
      text, std::string(40, '!'));
  text[0] = 'X';
  go_on.Close();
  EXPECT_EQ(seen.Recv(), "before" + std::string(40, '!'));
}

TEST(GoTest, TakesEveryKindOfCallable) {
  struct Base {
    virtual ~Base() = default;
    virtual int Value() const { return 0; }
    void Report(const Chan<int>& to) const { to.Send(Value()); }
  };
  struct Derived : Base {
    int Value() const override { return 1; }
  };
  const auto out = MakeChan<int>();
  int shared = 0;
  Go(&Base::Report, std::make_shared<Derived>(), out);
  Go([=](const Base& unsliced) { out.Send(2 * unsliced.Value()); }, Derived());
  Go([out, p = std::make_unique<int>(4)] { out.Send(*p); });
  Go([=](auto p) { return out.Send(*p), 0; }, std::make_unique<int>(8));
  Go([=](int& target) { out.Send(target = 16); }, std::ref(shared));
  Go([out, big = std::array<int, 100>{32}] { out.Send(big[0]); });
  Go(GoOptions{.stack_size = 1, .name = "x"}, [=](int n) { out.Send(n); }, 64);
  int sum = 0;
  for (int i = 0; i < 7; ++i) sum += out.Recv();
  EXPECT_EQ(sum, 127);
  EXPECT_EQ(shared, 16);
}

TEST(GoTest, ArgumentThatFailsToCopyStartsNothing) {
  struct Uncopyable {
    Uncopyable() = default;
    Uncopyable(const Uncopyable&) { throw Panic("copy"); }
  } argument;
  const int before = NumGoroutine();
  EXPECT_EQ(PanicOf([&] { Go([](const Uncopyable&) {}, argument); }), "copy");
  EXPECT_LE(NumGoroutine(), before);
}

TEST(GoTest, RefusesAbsurdStackSizes) {
  for (const int64_t size : {int64_t{-1}, (int64_t{1} << 30) + 1, INT64_MAX}) {
    const std::string expected =
        "gort: stack size " + std::to_string(size) +
        " is out of range: it must be positive, and at most 1 GiB";
    EXPECT_EQ(PanicOf([=] { Go(GoOptions{.stack_size = size}, [] {}); }),
              expected);
    EXPECT_EQ(PanicOf([=] { WithStack(size, [] {}); }), expected);
    EXPECT_EQ(PanicOf([=] { SetDefaultStackSize(size); }), expected);
  }
}

TEST(GoTest, ManySpawnsWithoutYieldingAllRun) {
  static constexpr int kCount = internal::kRaceDetector ? 2'000 : 100'000;
  OnThreadAndGoroutine([] {
    std::atomic<int> ran = 0;
    sync::WaitGroup group;
    for (int i = 0; i < kCount; ++i) group.Go([&] { ++ran; });
    group.Wait();
    EXPECT_EQ(ran, kCount);
  });
}

TEST(GoTest, IdsAreUniqueAndTheCountFollows) {
  EXPECT_EQ(GoroutineId(), 0);
  AwaitAllBlocked();
  const int before = NumGoroutine();
  const auto ids = MakeChan<int64_t>();
  for (int i = 0; i < 500; ++i) Go([=] { ids.Send(GoroutineId()); });
  EXPECT_EQ(NumGoroutine(), before + 500);
  std::set<int64_t> seen;
  for (int i = 0; i < 500; ++i) seen.insert(ids.Recv());
  EXPECT_EQ(seen.size(), 500U);
  EXPECT_GT(*seen.begin(), 1);
  AwaitAllBlocked();
  EXPECT_EQ(NumGoroutine(), before);
}

// Reports, from its destructor, the goroutine that ran it.
struct Blocker {
  Blocker() = default;
  Blocker(const Blocker&) = delete;
  ~Blocker() {
    static constinit sync::Mutex mutex;
    const std::lock_guard hold(mutex);
    time::Sleep(10us);
    report.Send(GoroutineId());
  }
  Chan<int64_t> report;
};

TEST(GoTest, DestructorsRunOnceOnTheirOwnGoroutineAndMayBlock) {
  static constinit GoroutineLocal<Blocker> local;
  const auto report = MakeChan<int64_t>();
  auto capture = std::make_unique<Blocker>();
  capture->report = report;
  Go([report, capture = std::move(capture)] {
    local->report = report;
    report.Send(GoroutineId());
  });
  const int64_t id = report.Recv();
  EXPECT_EQ(report.Recv(), id);
  EXPECT_EQ(report.Recv(), id);
  AwaitAllBlocked();
  EXPECT_FALSE(TryRecv(report));
}

TEST(GoroutineLocalTest, EachGoroutineAndThreadHasItsOwn) {
  const GoroutineLocal<int> local;
  *local = -1;
  sync::WaitGroup group;
  for (int i = 1; i <= 20; ++i) {
    group.Go([&, i] {
      EXPECT_EQ(*local, 0);
      *local = i;
      Migrate();
      EXPECT_EQ(*local, i);
    });
  }
  std::thread([&] { EXPECT_EQ(*local, 0); }).join();
  group.Wait();
  EXPECT_EQ(*local, -1);
}

TEST(ExceptionTest, StateFollowsAGoroutineThatBlocksWhileHandling) {
  struct BlocksWhileUnwinding {
    ~BlocksWhileUnwinding() {
      Migrate();
      EXPECT_EQ(std::uncaught_exceptions(), 1);
    }
  };
  sync::WaitGroup group;
  for (int i = 0; i < 20; ++i) {
    group.Go([text = std::to_string(i)] {
      EXPECT_EQ(std::current_exception(), nullptr);
      EXPECT_EQ(text, PanicOf([&] {
                  try {
                    const BlocksWhileUnwinding blocks;
                    throw Panic(text);
                  } catch (...) {
                    Migrate();
                    EXPECT_EQ(std::uncaught_exceptions(), 0);
                    throw;
                  }
                }));
    });
  }
  group.Wait();
}

TEST(FloatTest, RoundingModeFollowsAGoroutineAndItsChildren) {
  sync::WaitGroup group;
  for (int i = 0; i < 30; ++i) {
    group.Go([mode = i % 2 == 0 ? FE_UPWARD : FE_DOWNWARD, migrate = i < 10] {
      EXPECT_EQ(std::fegetround(), FE_TONEAREST);
      std::fesetround(mode);
      const volatile double three = 3;
      const volatile double third = 1 / three;
      if (migrate) Migrate();
      EXPECT_EQ(std::fegetround(), mode);
      EXPECT_EQ(1 / three, third);
      OnGoroutine([&] {
        EXPECT_EQ(std::fegetround(), mode);
        EXPECT_EQ(1 / three, third);
      });
    });
  }
  group.Wait();
}

TEST(FloatTest, OneGoroutinesFlagDoesNotSpringAnothersTrap) {
  const WithProcs one(1);
  OnGoroutine([] {
    volatile long double x = 1;
    feenableexcept(FE_DIVBYZERO);
    OnGoroutine([&] {
      fedisableexcept(FE_DIVBYZERO);
      x = x / (x - 1);
      x = 1;
    });
    EXPECT_EQ(x + x, 2);
  });
}

TEST(DefersTest, RunLastInFirstOutPastAnException) {
  std::string order;
  EXPECT_EQ(PanicOf([&] {
              Defers defer;
              for (const char c : {'a', 'b', 'c'}) {
                defer.Add([&order, c] {
                  order += c;
                  if (c != 'a') throw Panic(std::string(1, c));
                });
              }
              order += '-';
            }),
            "b");
  EXPECT_EQ(order, "-cba");
}

TEST(DefersTest, CopiesArgumentsAtOnce) {
  int seen = 0;
  const auto produce = [&] {
    Chan<int> out = MakeChan<int>();
    int n = 1;
    Defers defer;
    defer.Add(&Chan<int>::Close, out);
    defer.Add([&](int copy) { seen = copy; }, n);
    n = 2;
    return n == 2 ? std::move(out) : Chan<int>();
  };
  EXPECT_EQ(produce().RecvOk(), std::nullopt);
  EXPECT_EQ(seen, 1);
}

TEST(DefersTest, ReadsAProxyArgumentAtOnce) {
  std::vector<bool> bits = {true};
  Defers defer;
  defer.Add([](bool bit) { EXPECT_TRUE(bit); }, bits[0]);
  bits[0] = false;
}

TEST(GoroutineLocalTest, OwnerWaitsForAValueThatIsBeingDestroyed) {
  const auto dying = MakeChan<Unit>();
  std::atomic<bool> dead = false;
  {
    const GoroutineLocal<std::shared_ptr<void>> local;
    Go([&] {
      *local = std::shared_ptr<void>(nullptr, [&](void*) {
        dying.Close();
        time::Sleep(std::chrono::milliseconds(5));
        dead = true;
      });
    });
    dying.Recv();
  }
  EXPECT_TRUE(dead);
}

TEST(GoroutineLocalTest, ValueMayHoldTheLastReferenceToItsOwner) {
  auto owner = std::make_shared<GoroutineLocal<std::shared_ptr<void>>>();
  const std::weak_ptr<void> watch = owner;
  Go([owner = std::move(owner)]() mutable {
    std::shared_ptr<void>& value = **owner;
    value = std::move(owner);
  });
  Await([&] { return watch.expired(); });
}

TEST(GoroutineLocalTest, ValuesDieWithAShortLivedOwner) {
  using Local = GoroutineLocal<std::shared_ptr<int>>;
  OnThreadAndGoroutine([] {
    const auto token = std::make_shared<int>();
    const auto locals = MakeChan<Local*>();
    const auto used = MakeChan<Unit>();
    sync::WaitGroup group;
    group.Go([&] {
      for (Local* local : locals) {
        **local = token;
        used.Send({});
      }
    });
    const Local lasting;
    *lasting = std::make_shared<int>(7);
    for (int i = 0; i < 100; ++i) {
      Local local;
      *local = token;
      locals.Send(&local);
      used.Recv();
      EXPECT_EQ(token.use_count(), 3);
    }
    for (const Local& local : std::vector<Local>(30'000)) *local = token;
    EXPECT_EQ(token.use_count(), 1);
    EXPECT_EQ(**lasting, 7);
    locals.Close();
    group.Wait();
  });
}

TEST(GoexitTest, UnwindsAndRunsDeferredCalls) {
  const auto steps = MakeChan<int>();
  Go([=] {
    Defers defer;
    defer.Add([=] { steps.Close(); });
    defer.Add([] { Goexit(); });
    defer.Add([=] { steps.Send(1); });
    try {
      Goexit();
    } catch (const std::exception&) {
      steps.Send(-1);
    }
  });
  EXPECT_EQ(steps.RecvOk(), 1);
  EXPECT_EQ(steps.RecvOk(), std::nullopt);
}

TEST(GoexitTest, EndsThePanicOfAnEarlierDeferredCall) {
  std::string outcome = "exited";
  sync::WaitGroup group;
  group.Go([&] {
    outcome = PanicOf([] {
      Defers defer;
      defer.Add([] { Goexit(); });
      defer.Add([] { throw Panic("earlier"); });
    });
  });
  group.Wait();
  EXPECT_EQ(outcome, "exited");
}

TEST(FailureDeathTest, EachKindIsNamed) {
  const auto expect = [](void (*body)(), const char* text) {
    EXPECT_EXIT(Main(body), ExitedWithCode(2), text);
  };
  expect([] { throw std::runtime_error("oh no"); }, "panic: oh no");
  expect(
      [] {
        try {
          Goexit();
        } catch (...) {  // NOLINT(bugprone-empty-catch)
        }
      },
      "fatal error: Goexit was swallowed");
  expect([]() noexcept { std::function<void()>{Goexit}(); },
         "fatal error: Goexit cannot unwind through a noexcept");
  expect(
      [] {
        Defers defer;
        defer.Add([] { throw Panic("second"); });
        throw Panic("first");
      },
      "fatal error: a deferred call threw during unwinding: second");
  expect(
      [] {
        Defers defer;
        defer.Add([] { throw Panic("later"); });
        defer.Add([] { Goexit(); });
      },
      "fatal error: a deferred call threw during unwinding: later");
  expect([] { Main([] {}); }, "Main may be called only once");
  EXPECT_EXIT(Goexit(), ExitedWithCode(2), "Goexit called on a plain thread");
}

TEST(FailureDeathTest, GoexitFromMainIsADeadlock) {
  EXPECT_EXIT(Main([] { Goexit(); }), ExitedWithCode(2),
              "no goroutines \\(main called runtime.Goexit\\)");
}

TEST(LockOSThreadTest, KeepsTheThreadToItselfUntilBalanced) {
  OnGoroutine([] {
    LockOSThread();
    if (const LockedOSThread nested; true) Gosched();
    const pid_t own = gettid();
    for (int i = 0; i < 50; ++i) {
      OnGoroutine([=] { EXPECT_NE(gettid(), own); });
      Gosched();
      Blocking([] { Gosched(); });
      ASSERT_EQ(gettid(), own);
    }
    UnlockOSThread();
    UnlockOSThread();  // One too many does nothing.
    Migrate();
    EXPECT_NE(gettid(), own);
  });
}

TEST(LockOSThreadTest, OneUnlockTooManyUnderAMutexCancelsNoLaterLock) {
  OnGoroutine([] {
    std::mutex mutex;
    if (const std::lock_guard hold(mutex); true) {
      OnGoroutine([] {});
      UnlockOSThread();
    }
    const LockedOSThread locked;
    const pid_t own = gettid();
    for (int i = 0; i < 10; ++i) OnGoroutine([=] { EXPECT_NE(gettid(), own); });
  });
}

TEST(LockOSThreadTest, ThreadEndsWithItsGoroutine) {
  std::string task;
  OnGoroutine([&] {
    LockOSThread();
    task = "/proc/self/task/" + std::to_string(gettid());
  });
  Await([&] { return access(task.c_str(), F_OK) != 0; });
  OnGoroutine([] { EXPECT_NE(GoroutineId(), 0); });
}

TEST(WithStackTest, RecursesDeepParksAndPassesExceptions) {
  OnThreadAndGoroutine([] {
    const int64_t id = GoroutineId();
    int target = 0;
    const int& same = WithStack(64 << 20, [&]() -> int& {
      UseStack(16 << 20, [&] { time::Sleep(1us); });
      EXPECT_EQ(GoroutineId(), id);
      return target;
    });
    EXPECT_EQ(&same, &target);
    EXPECT_EQ(*WithStack(1, [] { return std::make_unique<int>(7); }), 7);
    EXPECT_EQ(PanicOf([] {
                WithStack(1 << 20, [] {
                  WithStack(1 << 20, [] { throw Panic("through"); });
                });
              }),
              "through");
  });
}

TEST(StackSizeTest, OptionAndDefaultBothApply) {
  sync::WaitGroup group;
  group.Add(2);
  const auto deep = [&] { UseStack(12 << 20, [&] { group.Done(); }); };
  Go(GoOptions{.stack_size = 16 << 20}, deep);
  const int64_t before = SetDefaultStackSize(9 << 20);
  Go(deep);
  EXPECT_EQ(SetDefaultStackSize(before), 16 << 20);
  group.Wait();
}

}  // namespace
}  // namespace gort
