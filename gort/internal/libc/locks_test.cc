// A goroutine keeps its thread while it holds a lock of the thread's.

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <threads.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <shared_mutex>
#include <thread>

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/events.h"
#include "gort/sync/sync.h"
#include "gort/test_support.h"
#include "gort/testing/support/helpers.h"
#include "gort/time/time.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using namespace std::chrono_literals;

// Parks until another goroutine has run, which on one P would be on this thread
// if that were free.
void ExpectThreadIsKept() {
  const pid_t own = gettid();
  const auto others = MakeChan<pid_t>();
  Go([=] { others.Send(gettid()); });
  EXPECT_NE(others.Recv(), own);
  Gosched();
  time::Sleep(100us);
  EXPECT_EQ(gettid(), own);
}

// `hold` must call ExpectThreadIsKept under its lock. Migrate would never
// return if the goroutine were still tied after that.
void ExpectTiedOnlyDuring(const std::function<void()>& hold) {
  OnGoroutine([&] {
    hold();
    Migrate();
  });
}

template <typename Lock, typename Mutex, typename... How>
void ExpectTiedBy(How... how) {
  ExpectTiedOnlyDuring([=] {
    Mutex mutex;
    const Lock lock(mutex, how...);
    ASSERT_TRUE(lock.owns_lock());
    ExpectThreadIsKept();
  });
}

template <typename Lock>
void ExpectEveryFormTies() {
  using Mutex = typename Lock::mutex_type;
  ExpectTiedBy<Lock, Mutex>();
  ExpectTiedBy<Lock, Mutex>(std::try_to_lock);
  ExpectTiedBy<Lock, Mutex>(std::chrono::system_clock::now() + 1h);
  // TSan does not know the forms that take a clock.
  if (!internal::kRaceDetector) ExpectTiedBy<Lock, Mutex>(1h);
}

TEST(ThreadLockTest, EveryWayOfLockingTiesTheGoroutine) {
  ExpectEveryFormTies<std::unique_lock<std::recursive_timed_mutex>>();
#ifdef __GLIBCXX__  // libc++'s has no owner.
  ExpectEveryFormTies<std::unique_lock<std::shared_timed_mutex>>();
  ExpectEveryFormTies<std::shared_lock<std::shared_timed_mutex>>();
#endif
}

TEST(ThreadLockTest, LocksOfTheCLibraryTieIt) {
  ExpectTiedOnlyDuring([] {
    mtx_t mutex;
    mtx_init(&mutex, mtx_plain | mtx_recursive);
    mtx_lock(&mutex);
    EXPECT_EQ(mtx_trylock(&mutex), thrd_success);
    mtx_unlock(&mutex);
    ExpectThreadIsKept();
    mtx_unlock(&mutex);
    mtx_destroy(&mutex);
  });
}

TEST(ThreadLockTest, ALockedStreamTiesIt) {
  ExpectTiedOnlyDuring([] {
    flockfile(stdin);
    EXPECT_EQ(ftrylockfile(stdin), 0);
    funlockfile(stdin);
    ExpectThreadIsKept();
    funlockfile(stdin);
  });
}

TEST(ThreadLockTest, AStreamsOwnFunctionsAreTied) {
  ExpectTiedOnlyDuring([] {
    size_t written = 0;
    cookie_io_functions_t functions = {};
    functions.write = [](void* total, const char*, size_t size) {
      ExpectThreadIsKept();
      *static_cast<size_t*>(total) += size;
      return static_cast<ssize_t>(size);
    };
    FILE* file = fopencookie(&written, "w", functions);
    std::fputs("seven!\n", file);
    EXPECT_EQ(std::fclose(file), 0);
    EXPECT_EQ(written, 7U);
  });
}

TEST(ThreadLockTest, AFailedAttemptTiesNothing) {
  std::mutex mutex;
  const std::lock_guard held(mutex);
  ExpectTiedOnlyDuring([&] { EXPECT_FALSE(mutex.try_lock()); });
}

template <typename Mutex>
void ExpectExactCount() {
  Mutex mutex;
  int count = 0;
  sync::WaitGroup group;
  for (int i = 0; i < 8; ++i) {
    group.Go([&] {
      for (int round = 0; round < 25; ++round) {
        const std::lock_guard hold(mutex);
        const int seen = count;
        Gosched();
        count = seen + 1;
      }
    });
  }
  group.Wait();
  EXPECT_EQ(count, 200);
}

TEST(ThreadLockTest, CountsUnderALockAreExact) {
  ExpectExactCount<std::recursive_mutex>();
  ExpectExactCount<std::shared_mutex>();
  ExpectExactCount<std::mutex>();
}

// pthread_once links a frame of its own into a list of the thread's, which
// longjmp walks.
TEST(ThreadLockTest, CallOnceLeavesNothingOnTheThread) {
  sync::WaitGroup group;
  for (int i = 0; i < 2; ++i) {
    group.Go([] {
      std::once_flag once;
      std::call_once(once, [] {
#ifdef __GLIBCXX__  // libc++'s does not use pthread_once.
        ExpectThreadIsKept();
#endif
      });
      std::jmp_buf target;
      if (setjmp(target) == 0) std::longjmp(target, 1);
      Migrate();
    });
  }
  group.Wait();
}

TEST(ThreadLockTest, AStaticsInitializerMayParkOrThrow) {
  std::atomic<int> attempts = 0;
  std::atomic<int> sum = 0;
  const auto initialize = [&] {
    time::Sleep(1ms);
    if (++attempts == 1) throw Panic("first");
    return 7;
  };
  sync::WaitGroup group;
  for (int i = 0; i < 6; ++i) {
    group.Go([&] {
      PanicOf([&] {
        static const int value = initialize();
        sum += value;
      });
    });
  }
  group.Wait();
  EXPECT_EQ(attempts, 2);
  EXPECT_EQ(sum, 35);
}

TEST(ThreadLockTest, AStaticsInitializerTiesIt) {
  if (internal::kRaceDetector) GTEST_SKIP() << "TSan has its own guards";
  ExpectTiedOnlyDuring([] {
    [[maybe_unused]] static const bool done = (ExpectThreadIsKept(), true);
  });
}

[[gnu::noinline]] int InitializeRecursively(int depth) {
  static const int value = depth > 0 ? InitializeRecursively(depth - 1) : 0;
  return value;
}

TEST(ThreadLockDeathTest, AnInitializerThatReentersItsStaticAborts) {
  if (internal::kRaceDetector) GTEST_SKIP() << "TSan has its own guards";
  EXPECT_EXIT(InitializeRecursively(1), testing::KilledBySignal(SIGABRT),
              "recursive initialization");
  EXPECT_EXIT(OnGoroutine([] { InitializeRecursively(1); }),
              testing::KilledBySignal(SIGABRT), "recursive initialization");
}

TEST(ThreadLockTest, AGoroutineThatEndsWithALockTakesItsThreadAlong) {
  if (internal::kRaceDetector) GTEST_SKIP() << "TSan reports the lock";
  pthread_mutexattr_t robust;
  pthread_mutexattr_init(&robust);
  pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_t mutex;
  if (pthread_mutex_init(&mutex, &robust) != 0)
    GTEST_SKIP() << "no robust mutexes";
  OnGoroutine([&] { pthread_mutex_lock(&mutex); });
  EXPECT_EQ(pthread_mutex_lock(&mutex), EOWNERDEAD);
  pthread_mutex_unlock(&mutex);
}

std::function<void()> inside_loader;

void LoadAndUnload() {
  void* plugin = dlopen(std::getenv("GORT_TEST_PLUGIN"), RTLD_NOW);
  ASSERT_NE(plugin, nullptr) << dlerror();
  dlclose(plugin);
}

TEST(LoaderTest, AnInitializerOnAGoroutineMayPark) {
  int calls = 0;
  inside_loader = [&] {
    ++calls;
    ExpectThreadIsKept();
  };
  ExpectTiedOnlyDuring(LoadAndUnload);
  ExpectTiedOnlyDuring(LoadAndUnload);
  EXPECT_EQ(calls, 4);
}

TEST(LoaderTest, ALibrarysOwnLockTiesTheGoroutine) {
  inside_loader = [] {};
  void* plugin = dlopen(std::getenv("GORT_TEST_PLUGIN"), RTLD_NOW);
  ASSERT_NE(plugin, nullptr) << dlerror();
  auto* const call_under_lock = reinterpret_cast<void (*)(void (*)())>(
      dlsym(plugin, "GortTestCallUnderLock"));
  ExpectTiedOnlyDuring([=] { call_under_lock(&ExpectThreadIsKept); });
  dlclose(plugin);
}

TEST(LoaderTest, ACallbackOfIteratePhdrMayPark) {
  ExpectTiedOnlyDuring([] {
    dl_iterate_phdr(
        [](dl_phdr_info*, size_t, void*) { return ExpectThreadIsKept(), 1; },
        nullptr);
  });
}

// The goroutines block until all have begun, so each needs a new thread.
TEST(LoaderTest, ThreadsStartWhileAnInitializerWaitsForThem) {
  std::atomic<int> begun = 0;
  inside_loader = [&] {
    const int all = begun + 12;
    sync::WaitGroup group;
    for (int i = 0; i < 12; ++i) {
      group.Go([&] {
        for (++begun; begun < all;) std::this_thread::sleep_for(1ms);
      });
    }
    group.Wait();
  };
  OnThreadAndGoroutine(LoadAndUnload);
  EXPECT_EQ(begun, 48);
}

// The initializer makes no gort call. It ends once a timer has fired, which
// happens after blocked goroutines have taken all the spare threads.
TEST(LoaderTest, TimersFireDuringASlowInitializer) {
  std::atomic<bool> loading = false;
  std::atomic<bool> fired = false;
  const auto block = [&] {
    while (!fired) std::this_thread::sleep_for(1ms);
  };
  inside_loader = [&] { loading = true, block(); };
  sync::WaitGroup group;
  group.Go([&] {
    Await([&] { return loading.load(); });
    std::atomic<int> blocked = 0;
    for (int i = 0; i < 24; ++i) group.Go([&] { ++blocked, block(); });
    Await([&] { return blocked == 24; });
    time::After(1ms).Recv();
    fired = true;
  });
  LoadAndUnload();
  EXPECT_TRUE(fired);
  group.Wait();
}

}  // namespace
}  // namespace gort

extern "C" void GortTestInsideLoader() { gort::inside_loader(); }
