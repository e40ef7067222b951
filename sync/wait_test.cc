// WaitGroup, Once, Cond, and the semaphore table under them.

#include <atomic>
#include <chrono>
#include <climits>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/time/time.h"
#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/sched/wait/sema.h"
#include "gort/sync/cond.h"
#include "gort/sync/locker.h"
#include "gort/sync/mutex.h"
#include "gort/sync/once.h"
#include "gort/sync/once_func.h"
#include "gort/sync/rwmutex.h"
#include "gort/sync/test_support.h"
#include "gort/sync/wait_group.h"
#include "gort/testing/support/helpers.h"
#include "gtest/gtest.h"

namespace gort::sync {
namespace {

using namespace std::chrono_literals;

// Enough addresses for deep trees in every bucket.
TEST(SemaTableTest, EachAddressBehavesAsADeque) {
  constexpr int kKeys = 8000;
  std::vector<char> keys(kKeys);
  std::vector<std::vector<internal::SemaWaiter*>> expected(kKeys);
  std::deque<internal::SemaWaiter> nodes;
  std::minstd_rand random;
  for (int step = 0; step < 8 * kKeys; ++step) {
    const int key = random() % kKeys;
    const int action = random() % 4;
    auto& model = expected[key];
    if (action < 2 || model.empty()) {
      internal::SemaWaiter& node = nodes.emplace_back();
      model.insert(action == 0 ? model.begin() : model.end(), &node);
      internal::SemaQueue queue(&keys[key]);
      action == 0 ? queue.PushFront(node) : queue.PushBack(node);
    } else {
      const auto victim = model.begin() + random() % model.size();
      ASSERT_TRUE(internal::SemaQueue(&keys[key]).Remove(**victim));
      ASSERT_FALSE(internal::SemaQueue(&keys[key]).Remove(**victim));
      model.erase(victim);
    }
  }
  for (int key = 0; key < kKeys; ++key) {
    for (const internal::SemaWaiter* node : expected[key]) {
      const auto* front = &internal::SemaQueue(&keys[key]).PopFront();
      ASSERT_EQ(front, node);
    }
    ASSERT_TRUE(internal::SemaQueue(&keys[key]).empty());
  }
}

TEST(WaitGroupTest, ReleasesEveryWaiterAtZeroAndCanBeReused) {
  static constinit WaitGroup gate;
  for (int round = 0; round < 3; ++round) {
    std::atomic<int> passed = 0;
    WaitGroup waiters;
    gate.Add(2);
    for (int i = 0; i < 5; ++i) {
      waiters.Go([&] {
        gate.Wait();
        ++passed;
      });
    }
    gate.Done();
    AwaitAllBlocked();
    EXPECT_EQ(passed, 0);
    gate.Done();
    waiters.Wait();
    EXPECT_EQ(passed, 5);
  }
}

TEST(WaitGroupTest, GoDestroysTheCallableBeforeItCounts) {
  bool destroyed = false;
  const auto slowly = [](bool* flag) {
    SleepFor(1ms);
    *flag = true;
  };
  WaitGroup wg;
  wg.Go(
      [owner = std::unique_ptr<bool, decltype(slowly)>(&destroyed, slowly)] {});
  wg.Wait();
  EXPECT_TRUE(destroyed);
}

TEST(WaitGroupTest, GoCopiesItsArgumentsAtOnce) {
  WaitGroup wg, gate;
  gate.Add(1);
  std::string seen;
  char text[] = "before";
  wg.Go(
      [&gate](const std::string& copy, std::unique_ptr<char> mark,
              std::string& out) {
        gate.Wait();
        out = copy + *mark;
      },
      text, std::make_unique<char>('!'), std::ref(seen));
  text[0] = 0;
  gate.Done();
  wg.Wait();
  EXPECT_EQ(seen, "before!");
}

TEST(WaitGroupTest, GoCountsGoexitAsDone) {
  WaitGroup wg;
  wg.Go([] { Goexit(); });
  EXPECT_TRUE(wg.WaitFor(1h));
}

TEST(WaitGroupTest, GoCountsNothingIfTheCallableCannotBeCopied) {
  struct Stubborn {
    Stubborn() = default;
    Stubborn(const Stubborn&) { throw Panic("no copy"); }
    void operator()() const {}
  } const stubborn;
  WaitGroup wg;
  EXPECT_EQ(PanicOf([&] { wg.Go(stubborn); }), "no copy");
  EXPECT_TRUE(wg.WaitFor(0s));
}

TEST(WaitGroupTest, ANegativeCounterPanicsAndStaysNegative) {
  WaitGroup wg;
  EXPECT_EQ(PanicOf([&] { wg.Done(); }), "sync: negative WaitGroup counter");
  EXPECT_FALSE(wg.WaitFor(0s));
  wg.Add(1);
  EXPECT_TRUE(wg.WaitFor(0s));
  wg.Add(INT_MAX);
  EXPECT_EQ(PanicOf([&] { wg.Add(1); }), "sync: negative WaitGroup counter");
}

// What a parked waiter makes of `then`, done between its release and its
// return.
std::string WaiterAfter(void (*then)(std::unique_ptr<WaitGroup>&)) {
  std::string outcome;
  auto group = std::make_unique<WaitGroup>();
  group->Add(1);
  WaitGroup waiter;
  waiter.Go([&, &wg = *group] { outcome = PanicOf([&] { wg.Wait(); }); });
  AwaitAllBlocked();
  OnGoroutine([&] {
    group->Done();
    then(group);
  });
  waiter.Wait();
  group->Done();
  return outcome;
}

TEST(WaitGroupTest, ReuseBeforeAWaitHasReturnedPanicsInTheWaiter) {
  const int procs = GOMAXPROCS(1);
  // As in Go, it goes unnoticed if preemption lets the waiter return first.
  std::string outcome = "no panic";
  while (outcome == "no panic") {
    outcome = WaiterAfter([](auto& group) { group->Add(1); });
  }
  GOMAXPROCS(procs);
  EXPECT_EQ(outcome,
            "sync: WaitGroup is reused before previous Wait has returned");
}

TEST(WaitGroupTest, MayBeFreedUnderAWaiterThatWasReleased) {
  EXPECT_EQ(WaiterAfter([](auto& group) {
              group.reset();
              group = std::make_unique<WaitGroup>();
              group->Add(1);
            }),
            "no panic");
}

TEST(WaitGroupTest, MayBeFreedWhileDoneIsReturningOrRacingATimeout) {
  OnThreadAndGoroutine([] {
    WaitGroup all;
    for (int i = 0; i < 1000; ++i) {
      auto group = std::make_unique<WaitGroup>();
      int result = -1;
      group->Add(1);
      all.Go([&result, i, &wg = *group] {
        result = i;
        wg.Done();
      });
      if (!group->WaitFor(1us * (i % 20))) group->Wait();
      ASSERT_EQ(result, i);
    }
    all.Wait();
  });
}

TEST(WaitGroupTest, ATimedOutWaitLeavesNoTrace) {
  WaitGroup wg;
  wg.Add(1);
  EXPECT_FALSE(wg.WaitFor(1ms));
  wg.Done();
  wg.Go([] { SleepFor(1ms); });
  EXPECT_EQ(PanicOf([&] { wg.Wait(); }), "no panic");
}

TEST(WaitGroupDeathTest, DestroyingItUnderItsGoroutinesIsFatal) {
  ExpectFatal([] { WaitGroup().Go([] { Select(); }); },
              "sync: WaitGroup destroyed while goroutines that it started are "
              "running");
}

TEST(WaitGroupDeathTest, DestroyingItBeforeTheLastDoneIsFatal) {
  ExpectFatal([] { WaitGroup().Add(1); },
              "sync: WaitGroup destroyed while its counter is above zero");
}

TEST(WaitGroupDeathTest, DestroyingItAtExitIsNot) {
  const auto leave = [] {
    static WaitGroup wg;
    wg.Add(1);
    wg.Go([] { Select(); });
    std::exit(7);
  };
  EXPECT_EXIT(leave(), testing::ExitedWithCode(7), "");
}

TEST(WaitGroupDeathTest, APanicDoesNotCountAsDone) {
  const auto run = [] {
    WaitGroup wg;
    wg.Go([] { throw Panic("boom"); });
    wg.Wait();
    std::_Exit(0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(2), "panic: boom");
}

TEST(OnceTest, EveryCallerWaitsForTheOneCall) {
  Once once;
  int calls = 0;
  InParallel(8, [&](int) {
    once.Do([&] {
      SleepFor(1ms);
      ++calls;
    });
    EXPECT_EQ(calls, 1);
  });
}

TEST(OnceTest, AThrowOrGoexitCountsAsDone) {
  static constinit Once thrown;
  Once exited;
  EXPECT_EQ(PanicOf([] { thrown.Do([] { throw Panic("first"); }); }), "first");
  WaitGroup wg;
  wg.Go([&] { exited.Do([] { Goexit(); }); });
  wg.Wait();
  for (Once* once : {&thrown, &exited}) once->Do([] { ADD_FAILURE(); });
}

TEST(OnceTest, ALaterCallerMayFreeItWhileTheFirstIsReturning) {
  WaitGroup wg;
  for (int i = 0; i < 2000; ++i) {
    std::variant<Once, uint64_t> memory;
    Once& once = std::get<Once>(memory);
    once.Do([&] {
      wg.Go([&] {
        once.Do([] { ADD_FAILURE(); });
        memory.emplace<uint64_t>(kPattern);
      });
      if (i % 2 == 0) Gosched();
    });
    wg.Wait();
    ASSERT_EQ(std::get<uint64_t>(memory), kPattern);
  }
}

TEST(OnceFuncTest, CopiesShareOneCallAndTheFunctionIsThenDestroyed) {
  auto calls = std::make_shared<int>(0);
  const auto count = OnceFunc([calls] { ++*calls; });
  InParallel(4, [count](int) { count(); });
  EXPECT_EQ(*calls, 1);
  EXPECT_EQ(calls.use_count(), 1);
}

TEST(OnceFuncTest, ResultsAreKept) {
  const auto one = OnceValue([owned = std::make_unique<int>(7)]() mutable {
    return std::move(owned);
  });
  EXPECT_EQ(*one(), 7);
  EXPECT_EQ(&one(), &one());
  const auto two = OnceValues([] { return std::pair(1, std::string("b")); });
  const auto [number, text] = two();
  EXPECT_EQ(std::to_string(number) + text, "1b");
}

TEST(OnceFuncTest, EveryCallThrowsWhatTheFirstDid) {
  int calls = 0;
  const auto fail = OnceFunc([&] { throw Panic(std::to_string(++calls)); });
  EXPECT_EQ(PanicOf(fail), "1");
  EXPECT_EQ(PanicOf(fail), "1");
}

TEST(OnceFuncTest, CallsAfterAGoexitPanic) {
  const auto leave = OnceFunc([] { Goexit(); });
  WaitGroup wg;
  wg.Go(leave);
  wg.Wait();
  EXPECT_EQ(PanicOf(leave), "panic called with nil argument");
}

TEST(OnceFuncTest, KeepsAnExceptionThatIsThrownDuringGoexit) {
  const auto fail = OnceFunc([] { throw Panic("first"); });
  WaitGroup wg;
  wg.Go([&] {
    Defers defer;
    defer.Add([&] { EXPECT_EQ(PanicOf(fail), "first"); });
    Goexit();
  });
  wg.Wait();
  EXPECT_EQ(PanicOf(fail), "first");
}

// A Mutex has a path of its own through Wait; any other lock shares one.
template <typename L>
class CondTest : public testing::Test {
 protected:
  CondTest() { cond_.L = &lock_; }

  void StartWaiter(char name) {
    waiters_.Go([this, name] {
      std::lock_guard hold(lock_);
      cond_.Wait();
      woken_ += name;
    });
    AwaitAllBlocked();
  }

  void AwaitCount(const int& count, int wanted) {
    for (;; Gosched()) {
      std::lock_guard hold(lock_);
      if (count == wanted) return;
    }
  }

  std::string Woken() {
    AwaitAllBlocked();
    std::lock_guard hold(lock_);
    return woken_;
  }

  L lock_;
  Cond cond_;
  WaitGroup waiters_;
  std::string woken_;
};
using Locks = testing::Types<Mutex, RWMutex>;
TYPED_TEST_SUITE(CondTest, Locks, );

TYPED_TEST(CondTest, SignalWakesTheLongestWaiterAndIsNotRemembered) {
  this->cond_.Signal();
  this->cond_.Broadcast();
  for (const char name : {'a', 'b', 'c', 'c'}) this->StartWaiter(name);
  EXPECT_EQ(this->Woken(), "");
  this->cond_.Signal();
  EXPECT_EQ(this->Woken(), "a");
  this->cond_.Signal();
  EXPECT_EQ(this->Woken(), "ab");
  this->cond_.Broadcast();
  this->waiters_.Wait();
  EXPECT_EQ(this->Woken(), "abcc");
}

TYPED_TEST(CondTest, TakingTurnsLosesNoSignalAndRegainsTheLock) {
  int turn = 0;
  InParallel(3, [&](int me) {
    for (int i = 0; i < 500; ++i) {
      std::lock_guard hold(this->lock_);
      while (turn % 3 != me) this->cond_.Wait();
      EXPECT_FALSE(std::unique_lock(this->lock_, std::try_to_lock));
      ++turn;
      this->cond_.Broadcast();
    }
  });
}

// The signal goes to the timed waiter if that returns true, else to the other.
TYPED_TEST(CondTest, ATimeoutSwallowsNoSignal) {
  for (int i = 0; i < 300; ++i) {
    int waiting = 0;
    bool timed_got_it = false;
    WaitGroup timed;
    timed.Go([&] {
      std::lock_guard hold(this->lock_);
      ++waiting;
      timed_got_it = this->cond_.WaitFor(1us * i);
    });
    this->AwaitCount(waiting, 1);
    this->waiters_.Go([&] {
      std::lock_guard hold(this->lock_);
      ++waiting;
      this->cond_.Wait();
    });
    this->AwaitCount(waiting, 2);
    this->cond_.Signal();
    timed.Wait();
    AwaitAllBlocked();
    EXPECT_EQ(this->waiters_.WaitFor(0s), !timed_got_it);
    this->cond_.Signal();
    this->waiters_.Wait();
  }
}

TYPED_TEST(CondTest, MayBeFreedOnceItsWaitersAreWoken) {
  auto cond = std::make_unique<Cond>(this->lock_);
  for (int i = 0; i < 4; ++i) {
    this->waiters_.Go([this, &c = *cond] {
      std::lock_guard hold(this->lock_);
      EXPECT_TRUE(c.WaitFor(1h));
    });
  }
  AwaitAllBlocked();
  {
    std::lock_guard hold(this->lock_);
    cond->Broadcast();
    cond.reset();
  }
  this->waiters_.Wait();
}

TYPED_TEST(CondTest, AWaiterOfADestroyedCondTakesNothingFromItsSuccessor) {
  std::optional<Cond> cond(std::in_place, this->lock_);
  int waiting = 0;
  const auto start = [&](auto wait) {
    this->waiters_.Go([&, wait] {
      std::lock_guard hold(this->lock_);
      ++waiting;
      wait();
    });
  };
  start([&] { EXPECT_FALSE(cond->WaitFor(20ms)); });
  this->AwaitCount(waiting, 1);
  cond.emplace(this->lock_);
  start([&] { cond->Wait(); });
  this->AwaitCount(waiting, 2);
  cond->Signal();
  this->waiters_.Wait();
}

// With the lock held and the counter raised, each call must wait. Returns how
// many succeeded, when a goroutine lets them through if `release`.
template <typename Duration>
int TimedCallsThatSucceed(Duration timeout,
                          bool release) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  Mutex mutex;
  Cond cond(mutex);
  WaitGroup group, releasers;
  const auto once_blocked = [&](const std::function<void()>& act) {
    if (release) releasers.Go([act] { AwaitAllBlocked(), act(); });
  };
  mutex.Lock();
  once_blocked([&] { Locker(mutex).Unlock(); });
  int successes = mutex.TryLockFor(timeout);
  once_blocked([&] { cond.Signal(); });
  successes += cond.WaitFor(timeout);
  group.Add(1);
  once_blocked([&] { group.Done(); });
  successes += group.WaitFor(timeout);
  if (!release) group.Done();
  releasers.Wait();
  return successes;
}

TEST(TimeoutTest, EveryKindSaturates) {
  OnThreadAndGoroutine([] {
    EXPECT_EQ(TimedCallsThatSucceed(std::chrono::hours::min(), false), 0);
    EXPECT_EQ(TimedCallsThatSucceed(-absl::InfiniteDuration(), false), 0);
    EXPECT_EQ(TimedCallsThatSucceed(absl::Microseconds(1), false), 0);
  });
  OnGoroutine([] {
    EXPECT_EQ(TimedCallsThatSucceed(std::chrono::hours::max(), true), 3);
    EXPECT_EQ(TimedCallsThatSucceed(absl::InfiniteDuration(), true), 3);
  });
}

TEST(CondLockerTest, ASignalDuringUnlockCounts) {
  struct Signalling {
    void Lock() {}
    void Unlock() { cond.Signal(); }
    Cond cond;
  } lock;
  lock.cond.L = lock;
  EXPECT_TRUE(lock.cond.WaitFor(1h));
}

TEST(CondLockerTest, ANullLockPanicsAndLeavesNoWaiter) {
  Cond cond;
  EXPECT_EQ(PanicOf([&] { cond.Wait(); }),
            "runtime error: invalid memory address or nil pointer dereference");
  EXPECT_TRUE(internal::SemaQueue(&cond).empty());
}

TEST(CondDeathTest, WaitingWithoutTheLockIsFatal) {
  Mutex mutex;
  ExpectFatal([&] { NewCond(&mutex).Wait(); },
              "sync: unlock of unlocked mutex");
}

}  // namespace
}  // namespace gort::sync
