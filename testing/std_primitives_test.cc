// The standard library's locks and waits in a bubble. testing/bugs has the
// bugs.

#include <pthread.h>

#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <future>
#include <locale>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <stdexcept>
#include <string>
#include <thread>

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/base/race.h"
#include "gort/sync/sync.h"
#include "gort/test_support.h"
#include "gort/testing/test_support.h"
#include "gort/testing/testing.h"
#include "gort/time/time.h"
#include "gtest/gtest.h"

// Its name makes it pass for C code.
extern "C" [[gnu::noinline]] void gort_test_count_in_c(int* count) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&mutex);
  ++*count;
  pthread_mutex_unlock(&mutex);
}

namespace gort {
namespace {

using namespace std::chrono_literals;
using synctest::Explore;
using synctest::Report;

constexpr int kRuns = internal::kRaceDetector ? 20 : 100;

void Both(const std::function<void()>& first,
          const std::function<void()>& second) {
  sync::WaitGroup group;
  group.Go(first);
  group.Go(second);
  group.Wait();
}

void ExpectToPassEverySchedule(const std::function<void()>& body) {
  EXPECT_EQ(Explore({.runs = kRuns}, body).message, "");
  if (internal::kRaceDetector) return;
  const Report all = Explore({.runs = 10'000, .exhaustive = true}, body);
  EXPECT_TRUE(all.exhausted && !all.failed) << all.message;
}

TEST(StdLockTest, HolderMayWaitForAnotherGoroutine) {
  ExpectToPassEverySchedule([] {
    std::mutex mutex;
    const auto turns = MakeChan<int>();
    const auto send = [&] {
      const std::lock_guard hold(mutex);
      turns.Send(1);
    };
    sync::WaitGroup group;
    group.Go(send);
    group.Go(send);
    turns.Recv(), turns.Recv();
    group.Wait();
  });
}

TEST(StdLockTest, WaitsAreDurable) {
  synctest::Test([] {
    const time::Time start = time::Now();
    std::once_flag once;
    std::recursive_mutex mutex;
    std::shared_mutex shared;
    const auto work = [&] {
      std::call_once(once, [] { time::Sleep(100h); });
      if (const std::lock_guard outer(mutex); true) {
        if (const std::lock_guard inner(mutex); true) time::Sleep(5h);
        time::Sleep(5h);
      }
      const std::lock_guard hold(shared);
      time::Sleep(1h);
    };
    Both(work, work);
    EXPECT_EQ(time::Since(start), 121h);
    const auto read = [&] {
      const std::shared_lock hold(shared);
      time::Sleep(1h);
    };
    Both(read, read);
    EXPECT_EQ(time::Since(start), 122h);
  });
}

TEST(StdLockTest, TriesAndTimeLimitsFailWhileAnotherHoldsIt) {
  synctest::Test([] {
    std::timed_mutex mutex;
    const time::Time start = time::Now();
    const std::lock_guard hold(mutex);
    Both([&] { EXPECT_FALSE(mutex.try_lock()); },
         [&] { EXPECT_FALSE(mutex.try_lock_for(1h)); });
    EXPECT_EQ(time::Since(start), 1h);
  });
}

TEST(StdLockTest, EitherGoroutineMayRunAOnceAndAThrowLeavesItToTheOther) {
  std::set<std::string> orders;
  ExpectToPassEverySchedule([&] {
    std::once_flag once;
    std::string order;
    const auto fail = [&] {
      order += "a";
      // The sanitizer's pthread_once does not survive an exception.
      if (!internal::kRaceDetector) throw std::runtime_error("no");
    };
    Both(
        [&] {
          try {
            std::call_once(once, fail);
          } catch (const std::runtime_error& error) {
            EXPECT_STREQ(error.what(), "no");
          }
        },
        [&] { std::call_once(once, [&] { order += "b"; }); });
    orders.insert(order);
  });
  EXPECT_EQ(orders,
            (std::set<std::string>{internal::kRaceDetector ? "a" : "ab", "b"}));
}

TEST(StdLockTest, ThreadLocalsSurviveItsSteps) {
  if (internal::kRaceDetector) GTEST_SKIP() << "to TSan, sharing one is a race";
  ExpectToPassEverySchedule([] {
    std::mutex mutex;
    const auto log = [&](int own) {
      static thread_local volatile int buffer;
      buffer = own;
      const std::lock_guard hold(mutex);
      EXPECT_EQ(int{buffer}, own);
    };
    Both([&] { log(1); }, [&] { log(2); });
  });
}

TEST(StdLockTest, DeadlocksCostNoThreads) {
  const auto deadlock = [] {
    std::mutex mutex;
    const std::lock_guard hold(mutex);
    Both([&] { mutex.lock(); }, [] {});
  };
  const auto threads = ProcessStatus("Threads");
  const Report report = Explore({.runs = 100, .keep_going = true}, deadlock);
  EXPECT_TRUE(Has(report.message,
                  "goroutine 2 waits for std::mutex #1, held by goroutine 1"));
  EXPECT_LT(ProcessStatus("Threads"), threads + 50);
}

TEST(StdLockTest, LockThatAnEarlierRunLeftHeldIsNamed) {
  static std::mutex global;
  EXPECT_TRUE(
      Has(Explore({}, [] { global.lock(), Select(); }).message,
          "(deadlock: lock left held: goroutine 1 waits for std::mutex"));
}

TEST(StdLockTest, SearchIsNotExhaustiveIfGoroutinesShareALockOfCCode) {
  int count = 0;
  const auto in_c = [&] { gort_test_count_in_c(&count); };
  // These take locks of GoogleTest's, the C++ library's and the unwinder's.
  const auto in_plumbing = [] {
    SCOPED_TRACE(std::locale().name());
    EXPECT_THROW(throw std::runtime_error("no"), std::runtime_error);
  };
  const auto exhausts = [](const auto& first, const auto& second) {
    return Explore({.exhaustive = true}, [&] { Both(first, second); })
        .exhausted;
  };
  EXPECT_FALSE(exhausts(in_c, in_c));
  EXPECT_TRUE(exhausts(in_c, in_plumbing));
}

TEST(StdLockTest, RobustMutexWhoseOwnerDiedIsTaken) {
  if (internal::kRaceDetector) GTEST_SKIP() << "TSan reports the lock";
  pthread_mutexattr_t robust;
  pthread_mutexattr_init(&robust);
  pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_t mutex;
  if (pthread_mutex_init(&mutex, &robust) != 0)
    GTEST_SKIP() << "no robust mutexes";
  std::thread([&] { pthread_mutex_lock(&mutex); }).join();
  const Report report = Explore({.runs = 1}, [&] {
    EXPECT_EQ(pthread_mutex_lock(&mutex), EOWNERDEAD);
    pthread_mutex_unlock(&mutex);
  });
  EXPECT_EQ(report.message, "");
}

struct Flag {
  void Raise() {
    const std::lock_guard hold(mutex);
    raised = true;
    changed.notify_one();
  }
  void Await() {
    std::unique_lock hold(mutex);
    changed.wait(hold, [&] { return raised; });
  }
  bool AwaitFor(time::Duration limit) {
    std::unique_lock hold(mutex);
    return changed.wait_for(hold, limit, [&] { return raised; });
  }

  std::mutex mutex;
  std::condition_variable changed;
  bool raised = false;
};

TEST(StdConditionTest, IsScheduledAndDurable) {
  const auto body = [] {
    Flag flag;
    Both([&] { flag.Await(); }, [&] { time::Sleep(1h), flag.Raise(); });
  };
  ExpectToPassEverySchedule(body);
  synctest::Test(body);
}

TEST(StdConditionTest, TimeLimitsAreVirtual) {
  synctest::Test([] {
    const time::Time start = time::Now();
    Flag flag;
    // A wake-up that leaves the flag down does not start the limit anew.
    Both([&] { EXPECT_FALSE(flag.AwaitFor(2h)); },
         [&] { time::Sleep(1h), flag.changed.notify_all(); });
    EXPECT_EQ(time::Since(start), 2h);
    std::unique_lock hold(flag.mutex);
    EXPECT_EQ(
        flag.changed.wait_until(hold, std::chrono::system_clock::now() + 1h),
        std::cv_status::timeout);
    EXPECT_EQ(time::Since(start), 3h);
  });
  EXPECT_EQ(Explore({.runs = kRuns},
                    [] {
                      Flag flag;
                      Both([&] { EXPECT_TRUE(flag.AwaitFor(30s)); },
                           [&] { flag.Raise(); });
                    })
                .message,
            "");
}

TEST(StdConditionTest, ThreadOutsideMayNotify) {
  const auto body = [] {
    Flag flag;
    const std::jthread outside([&] { flag.Raise(); });
    flag.Await();
  };
  EXPECT_EQ(Explore({.runs = kRuns}, body).message, "");
  synctest::Test(body);
}

TEST(KernelWaitTest, LetsTheOthersAndTheClockGoOn) {
  const auto body = [] {
    std::promise<int> promise;
    std::future<int> future = promise.get_future();
    Both([&] { EXPECT_EQ(future.get(), 1); },
         [&] { time::Sleep(1h), promise.set_value(1); });
  };
  EXPECT_EQ(Explore({.runs = 20}, body).message, "");
  const Report all = Explore({.runs = 50, .exhaustive = true}, body);
  EXPECT_FALSE(all.failed || all.exhausted) << all.message;
}

}  // namespace
}  // namespace gort
