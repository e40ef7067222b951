// Mutex, RWMutex and Locker.

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <thread>
#include <type_traits>
#include <variant>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "gort/gort.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/sema.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/sync/internal/lock_word.h"
#include "gort/sync/locker.h"
#include "gort/sync/mutex.h"
#include "gort/sync/once.h"
#include "gort/sync/rwmutex.h"
#include "gort/sync/test_support.h"
#include "gort/sync/wait_group.h"
#include "gort/test_support.h"
#include "gort/testing/support/helpers.h"
#include "gtest/gtest.h"

namespace gort::sync {
namespace {

using namespace std::chrono_literals;
using internal::LockWord;

static_assert(sizeof(Mutex) == 8 && sizeof(RWMutex) == 8);
static_assert(!std::is_copy_constructible_v<Mutex> &&
              !std::is_copy_constructible_v<RWMutex>);

// Through a Locker, since the static analysis rejects most of what is tested.
void Lock(Locker lock) { lock.Lock(); }
void Unlock(Locker lock) { lock.Unlock(); }

template <typename L>
bool IsFree(L& lock) {
  return std::unique_lock(lock, std::try_to_lock).owns_lock();
}

bool AdmitsReaders(RWMutex& lock) {
  return std::shared_lock(lock, std::try_to_lock).owns_lock();
}

bool TakeWithin(Mutex& mutex, std::chrono::nanoseconds timeout)
    ABSL_NO_THREAD_SAFETY_ANALYSIS {
  return mutex.TryLockFor(timeout);
}

// Starts a goroutine that appends `name` under `lock`, and lets it block.
void Queue(WaitGroup& wg, Locker lock, std::string& order, char name) {
  wg.Go([lock, &order, name] {
    std::lock_guard hold(lock);
    order += name;
  });
  AwaitAllBlocked();
}

template <typename L>
class ExclusiveTest : public testing::Test {};
using Locks = testing::Types<Mutex, RWMutex>;
TYPED_TEST_SUITE(ExclusiveTest, Locks, );

TYPED_TEST(ExclusiveTest, ExcludesGoroutinesAndThreads) {
  static constinit TypeParam lock;
  int count = 0;
  InParallel(8, [&](int) {
    for (int i = 0; i < 2000; ++i) {
      std::lock_guard hold(lock);
      const int seen = count;
      if (i % 64 == 0) Gosched();
      count = seen + 1;
    }
  });
  EXPECT_EQ(count, 8 * 2000);
}

TYPED_TEST(ExclusiveTest, MayBeUnlockedByAnother) {
  TypeParam lock;
  Lock(lock);
  EXPECT_FALSE(IsFree(lock));
  OnGoroutine([&] { Unlock(lock); });
  EXPECT_TRUE(IsFree(lock));
}

TYPED_TEST(ExclusiveTest, ServesWaitersInOrder) {
  TypeParam lock;
  WaitGroup wg;
  std::string order;
  Lock(lock);
  for (const char name : {'a', 'b', 'c', 'd'}) Queue(wg, lock, order, name);
  Unlock(lock);
  wg.Wait();
  EXPECT_EQ(order, "abcd");
}

// The hog yields only with the lock in its hands.
TYPED_TEST(ExclusiveTest, AWokenWaiterThatIsOvertakenKeepsItsPlace) {
  const WithProcs one(1);
  OnGoroutine([] {
    TypeParam lock;
    WaitGroup wg;
    std::string order;
    Lock(lock);
    for (const char name : {'a', 'b'}) Queue(wg, lock, order, name);
    Unlock(lock);
    Lock(lock);
    AwaitAllBlocked();
    Unlock(lock);
    wg.Wait();
    EXPECT_EQ(order, "ab");
  });
}

TYPED_TEST(ExclusiveTest, AStarvedWaiterGetsPastATightRelocker) {
  TypeParam lock;
  bool entered = false;
  WaitGroup wg;
  Lock(lock);
  wg.Go([&] {
    while (!entered) {
      Unlock(lock);
      Lock(lock);
      Gosched();
    }
    Unlock(lock);
  });
  wg.Go([&] {
    std::lock_guard hold(lock);
    entered = true;
  });
  wg.Wait();
  EXPECT_TRUE(IsFree(lock));
}

TYPED_TEST(ExclusiveTest, LastUserMayReuseItsMemory) {
  struct Shared {
    TypeParam lock;
    int users = 4;
  };
  std::vector<std::variant<Shared, uint64_t>> objects(2000);
  InParallel(4, [&](int user) {
    for (auto& memory : objects) {
      Shared& object = std::get<Shared>(memory);
      Lock(object.lock);
      const bool last = --object.users == 0;
      if (user == 0) Gosched();
      Unlock(object.lock);
      if (last) memory.template emplace<uint64_t>(kPattern);
    }
  });
  for (auto& memory : objects) ASSERT_EQ(std::get<uint64_t>(memory), kPattern);
}

TEST(MutexTest, WorksWithTheStandardGuards) {
  Mutex a;
  RWMutex b;
  {
    std::scoped_lock both(a, b);
    EXPECT_FALSE(IsFree(a) || IsFree(b));
  }
  EXPECT_TRUE(std::unique_lock(a, 1h).owns_lock());
}

TEST(MutexTest, TimedLockGivesUpNoEarlierThanAsked) {
  OnThreadAndGoroutine([] {
    Mutex mutex;
    EXPECT_TRUE(TakeWithin(mutex, -1s));
    EXPECT_FALSE(TakeWithin(mutex, 0s));
    const auto start = std::chrono::steady_clock::now();
    EXPECT_FALSE(TakeWithin(mutex, 2ms));
    EXPECT_GE(std::chrono::steady_clock::now() - start, 2ms);
    Unlock(mutex);
    EXPECT_TRUE(IsFree(mutex));
  });
}

TEST(MutexTest, TimedLockWithTheLongestTimeoutWaits) {
  Mutex mutex;
  WaitGroup wg;
  Lock(mutex);
  wg.Go(
      [&] { EXPECT_TRUE(TakeWithin(mutex, std::chrono::nanoseconds::max())); });
  AwaitAllBlocked();
  Unlock(mutex);
  wg.Wait();
  EXPECT_FALSE(IsFree(mutex));
}

// Holds of over a millisecond bring on hand-overs, which race the deadlines.
TEST(MutexTest, IsNeverHandedToAWaiterThatLeft) {
  Mutex mutex;
  int count = 0;
  std::atomic<int> taken = 0;
  InParallel(8, [&](int user) {
    for (int i = 0; i < 100; ++i) {
      if (user == 0) {
        Lock(mutex);
      } else if (!TakeWithin(mutex, 1us * (i * user * 37 % 2500))) {
        continue;
      }
      ++taken;
      ++count;
      if (i % 8 == 0) SleepFor(1us * (i * 97 % 1300));
      Unlock(mutex);
    }
  });
  EXPECT_EQ(count, taken);
  EXPECT_TRUE(IsFree(mutex));
}

// Has a waiter lose to the caller after more than a millisecond, and releases.
// Returns whether that handed the lock over, which leaves it locked.
bool ReleaseBeforeALoser(LockWord& word, bool loser_leaves) {
  constexpr auto kReason = internal::WaitReason::kMutexLock;
  for (;;) {
    WaitGroup wg, may_finish;
    may_finish.Add(1);
    word.Acquire(kReason);
    wg.Go([&] {
      if (!word.Acquire(kReason, loser_leaves
                                     ? internal::DeadlineAfter(50'000'000)
                                     : internal::kNever)) {
        return;
      }
      may_finish.Wait();
      word.Release();
    });
    AwaitAllBlocked();
    SleepFor(2ms);
    word.Release();
    std::optional<bool> handed_over;
    if (word.TryAcquire()) {  // Otherwise the waiter won the race.
      loser_leaves ? wg.Wait() : AwaitAllBlocked();
      word.Release();
      handed_over = word.locked();
    }
    may_finish.Done();
    wg.Wait();
    if (handed_over.has_value()) return *handed_over;
  }
}

TEST(LockWordTest, IsHandedToAStarvedWaiterUnlessThatHasLeft) {
  OnGoroutine([] {
    LockWord word;
    EXPECT_TRUE(ReleaseBeforeALoser(word, false));
    EXPECT_EQ(word.bits, 0u);
    EXPECT_FALSE(ReleaseBeforeALoser(word, true));
    EXPECT_EQ(word.bits, 0u);
  });
}

TEST(MutexTest, ServesWaitersInOrderAfterOneHasTimedOut) {
  Mutex mutex;
  WaitGroup wg;
  std::string order;
  Lock(mutex);
  EXPECT_FALSE(IsFree(mutex));
  EXPECT_FALSE(TakeWithin(mutex, 1ms));
  for (const char name : {'a', 'b', 'c'}) Queue(wg, mutex, order, name);
  Unlock(mutex);
  wg.Wait();
  EXPECT_EQ(order, "abc");
  EXPECT_TRUE(IsFree(mutex));
}

TEST(RWMutexTest, ReadLocksMayBeReleasedByAnyoneInAnyOrder) {
  RWMutex lock;
  WaitGroup wg;
  std::string order;
  OnThreadAndGoroutine([&] { Lock(lock.RLocker()); });
  OnGoroutine([&] { Lock(lock.RLocker()); });
  Queue(wg, lock, order, 'W');
  OnThreadAndGoroutine([&] { Unlock(lock.RLocker()); });
  AwaitAllBlocked();
  order += 'r';
  Unlock(lock.RLocker());
  wg.Wait();
  EXPECT_EQ(order, "rW");
}

TEST(RWMutexTest, ReadersShareAndKeepWritersOut) {
  RWMutex lock;
  Lock(lock.RLocker());
  EXPECT_TRUE(AdmitsReaders(lock));
  EXPECT_FALSE(IsFree(lock));
  Unlock(lock.RLocker());
  Lock(lock);
  EXPECT_FALSE(AdmitsReaders(lock));
  Unlock(lock);
}

TEST(RWMutexTest, AWaitingWriterHoldsBackNewReaders) {
  RWMutex lock;
  WaitGroup wg;
  std::string order;
  Lock(lock.RLocker());
  Queue(wg, lock, order, 'W');
  EXPECT_FALSE(AdmitsReaders(lock));
  Queue(wg, lock.RLocker(), order, 'r');
  Unlock(lock.RLocker());
  wg.Wait();
  EXPECT_EQ(order, "Wr");
}

TEST(RWMutexTest, WaitingReadersPrecedeTheNextWriter) {
  RWMutex lock;
  WaitGroup wg;
  std::string order;
  Lock(lock);
  Queue(wg, lock, order, 'W');
  Queue(wg, lock.RLocker(), order, 'r');
  Unlock(lock);
  wg.Wait();
  EXPECT_EQ(order, "rW");
}

TEST(RWMutexTest, ReadersNeverSeeAWriteInProgress) {
  RWMutex lock;
  int value = 0;
  InParallel(8, [&](int user) {
    for (int i = 0; i < 3000; ++i) {
      if ((i + user) % 10 == 0) {
        std::lock_guard hold(lock);
        ++value;
        if (i % 3 == 0) Gosched();
        ++value;
      } else {
        std::shared_lock hold(lock);
        if (i % 101 == 0) Gosched();
        ASSERT_EQ(value % 2, 0);
      }
    }
  });
  EXPECT_EQ(value, 2 * 8 * 300);
}

TEST(RWMutexTest, EitherSideMayReuseItsMemoryBehindTheOther) {
  for (int i = 0; i < 2000; ++i) {
    std::variant<RWMutex, uint64_t> memory;
    RWMutex& lock = std::get<RWMutex>(memory);
    const Locker sides[] = {lock, lock.RLocker()};
    WaitGroup wg;
    Lock(sides[i % 2]);
    wg.Go([&, last = sides[1 - i % 2]] {
      Lock(last);
      Unlock(last);
      memory.emplace<uint64_t>(kPattern);
    });
    if (i % 4 < 2) Gosched();
    Unlock(sides[i % 2]);
    wg.Wait();
    ASSERT_EQ(std::get<uint64_t>(memory), kPattern);
  }
}

TYPED_TEST(ExclusiveTest, TryLockSucceedsRightAfterAnothersUnlock) {
  TypeParam lock;
  std::atomic<int> turn = 0;
  InParallel(2, [&](int me) {
    for (int i = me; i < 6000; i += 2) {
      while (turn != i) Gosched();
      EXPECT_TRUE(IsFree(lock));
      ++turn;
    }
  });
}

// In a process of its own, since it leaks the waiter.
TYPED_TEST(ExclusiveTest, AWaiterOfADestroyedLockSleepsOn) {
  const auto run = [] {
    std::optional<TypeParam> lock(std::in_place);
    for (int i = 0; i < 10'000; ++i) std::lock_guard hold(*lock);
    Lock(*lock);
    Go([&] {
      Lock(*lock);
      std::_Exit(1);
    });
    AwaitAllBlocked();
    lock.emplace();
    for (int i = 0; i < 10'000; ++i) std::lock_guard hold(*lock);
    WaitGroup wg;
    std::string order;
    Lock(*lock);
    Queue(wg, *lock, order, 'a');
    Unlock(*lock);
    wg.Wait();
    AwaitAllBlocked();
    std::_Exit(0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
}

// A goroutine that has made `call`, and has blocked or ended.
struct Caller {
  Caller(WaitGroup& wg, const std::function<void()>& call) {
    wg.Go([this, call] {
      goroutine = internal::ThisThread().goroutine;
      id = internal::CallerAsHolder();
      call();
    });
    AwaitAllBlocked();
  }
  std::optional<int64_t> Holder() const {
    return internal::HolderAwaitedBy(*goroutine.load());
  }

  std::atomic<const internal::Goroutine*> goroutine;
  std::atomic<int64_t> id;
};

TYPED_TEST(ExclusiveTest, WaitersKnowEachHolderEvenIfItHasEnded) {
  TypeParam lock;
  WaitGroup wg;
  const auto take = [&] { Lock(lock); };
  Lock(lock);
  const Caller first(wg, take), second(wg, take), third(wg, take);
  EXPECT_EQ(third.Holder(), 0);  // This thread.
  Unlock(lock);
  AwaitAllBlocked();
  EXPECT_NE(first.id, 0);
  EXPECT_EQ(second.Holder(), first.id);
  EXPECT_EQ(third.Holder(), first.id);
  Unlock(lock);
  AwaitAllBlocked();
  EXPECT_EQ(third.Holder(), second.id);
  Unlock(lock);
  wg.Wait();
}

TEST(HolderTest, IsKnownAfterTheLockIsGoneButIsNotItsSuccessors) {
  const auto run = [] {
    std::variant<Mutex, uint64_t> memory;
    WaitGroup wg;
    const auto take = [lock = Locker(std::get<Mutex>(memory))] { Lock(lock); };
    const Caller holder(wg, take), leaked(wg, take);
    memory.emplace<uint64_t>(~uint64_t{0});
    if (leaked.Holder() != holder.id) std::_Exit(1);
    memory.emplace<Mutex>();
    const Caller new_holder(wg, take), waiter(wg, take);
    std::_Exit(waiter.Holder() != new_holder.id ? 2 : leaked.Holder() ? 3 : 0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
}

TEST(HolderTest, ReadersAndOnceHaveOneButAWriterBehindReadersHasNone) {
  RWMutex lock;
  Once once;
  WaitGroup wg;
  Lock(lock.RLocker());
  const Caller writer(wg,
                      [&] { once.Do([&] { std::lock_guard hold(lock); }); });
  const Caller next_writer(wg, [&] { std::lock_guard hold(lock); });
  const Caller reader(wg, [&] { std::shared_lock hold(lock); });
  const Caller latecomer(wg, [&] { once.Do([] {}); });
  EXPECT_EQ(writer.Holder(), std::nullopt);
  for (const Caller* waiter : {&next_writer, &reader, &latecomer}) {
    EXPECT_EQ(waiter->Holder(), writer.id);
  }
  Unlock(lock.RLocker());
  wg.Wait();
}

TEST(LockerTest, RefersToAnyLock) {
  std::mutex standard;
  const Locker locker = &standard;
  locker.Lock();
  std::thread([&] { EXPECT_FALSE(IsFree(standard)); }).join();
  Locker copy = locker;
  copy.Unlock();
  EXPECT_TRUE(IsFree(standard));
  EXPECT_TRUE(Locker(copy) == Locker(standard));

  RWMutex rw;
  EXPECT_FALSE(Locker(rw) == rw.RLocker());
}

TEST(LockerTest, NullPanics) {
  const Locker null = static_cast<Mutex*>(nullptr);
  EXPECT_TRUE(null == nullptr);
  EXPECT_EQ(PanicOf([&] { null.Lock(); }),
            "runtime error: invalid memory address or nil pointer dereference");
}

TEST(LockDeathTest, UnlockingWhatIsNotHeldIsFatal) {
  Mutex mutex;
  RWMutex rw;
  ExpectFatal([&] { Unlock(mutex); }, "sync: unlock of unlocked mutex");
  ExpectFatal([&] { Unlock(rw); }, "sync: Unlock of unlocked RWMutex");
  ExpectFatal([&] { Unlock(rw.RLocker()); },
              "sync: RUnlock of unlocked RWMutex");
  Lock(rw);
  ExpectFatal([&] { Unlock(rw.RLocker()); },
              "sync: RUnlock of unlocked RWMutex");
  Unlock(rw);
  Lock(rw.RLocker());
  ExpectFatal([&] { Unlock(rw); }, "sync: Unlock of unlocked RWMutex");
}

}  // namespace
}  // namespace gort::sync
