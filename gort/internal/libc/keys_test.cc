// Which pthread keys follow the goroutine. .ci/steps/libraries runs this on the
// newest Abseil too, and tests OpenSSL.

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <string>
#include <utility>

#include "absl/synchronization/internal/create_thread_identity.h"
#include "absl/synchronization/mutex.h"
#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/base/race.h"
#include "gort/sync/sync.h"
#include "gort/test_support.h"
#include "gort/testing/support/helpers.h"
#include "gort/time/time.h"
#include "gtest/gtest-spi.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using namespace std::chrono_literals;

// GoogleTest's class over a key. It deletes a value when its thread ends.
template <typename T>
using KeyOfGoogleTest = testing::internal::ThreadLocal<T>;

TEST(KeyTest, AbseilsMutexMayBeHeldAcrossAPark) {
  if (internal::kRaceDetector) {
    GTEST_SKIP() << "TSan cannot see the locks inside the system's Abseil";
  }
  absl::Mutex shared;
  std::atomic<int> count = 0;
  sync::WaitGroup group;
  for (int i = 0; i < 8; ++i) {
    group.Go([&] {
      absl::Mutex own;
      for (int round = 0; round < 10; ++round) {
        own.Lock();
        Migrate();
        own.AssertHeld();
        own.Unlock();
        shared.Lock();
        const int seen = count;
        time::Sleep(10us);
        count = seen + 1;
        shared.Unlock();
      }
    });
  }
  group.Wait();
  EXPECT_EQ(count, 80);
}

// An Abseil that is built with NDEBUG checks no owner, and would pass the
// above.
TEST(KeyTest, AbseilTakesEachGoroutineForAThread) {
  using absl::synchronization_internal::GetOrCreateCurrentThreadIdentity;
  const WithProcs one(1);
  OnGoroutine([] {
    const void* own = GetOrCreateCurrentThreadIdentity();
    OnGoroutine([&] { EXPECT_NE(GetOrCreateCurrentThreadIdentity(), own); });
    Migrate();
    EXPECT_EQ(GetOrCreateCurrentThreadIdentity(), own);
  });
}

TEST(KeyTest, AScopedTraceIsItsGoroutinesAlone) {
  const WithProcs one(1);
  testing::TestPartResultArray failures;
  {
    const testing::ScopedFakeTestPartResultReporter reporter(
        testing::ScopedFakeTestPartResultReporter::INTERCEPT_ALL_THREADS,
        &failures);
    OnGoroutine([] {
      SCOPED_TRACE("outer");
      OnGoroutine([] { ADD_FAILURE(); });
      Migrate();
      ADD_FAILURE();
    });
  }
  ASSERT_EQ(failures.size(), 2);
  const auto is_traced = [&](int i) {
    return std::string(failures.GetTestPartResult(i).message()).find("outer") !=
           std::string::npos;
  };
  EXPECT_FALSE(is_traced(0));
  EXPECT_TRUE(is_traced(1));
}

TEST(KeyTest, AnyOtherKeyStaysWithTheThread) {
  pthread_key_t key = 0;
  ASSERT_EQ(pthread_key_create(&key, nullptr), 0);
  OnGoroutine([&] {
    pthread_setspecific(key, &key);
    EXPECT_EQ(pthread_getspecific(key), &key);
    Migrate();
    EXPECT_EQ(pthread_getspecific(key), nullptr);
  });
  pthread_key_delete(key);
}

// libc gives each new key the number of the one before.
TEST(KeyTest, ANewKeyDoesNotFindADeletedOnesValue) {
  OnGoroutine([] {
    for (int i = 0; i < 3; ++i) {
      KeyOfGoogleTest<int> key;
      EXPECT_EQ(std::exchange(*key.pointer(), 7), 0);
    }
    pthread_key_t other = 0;
    ASSERT_EQ(pthread_key_create(&other, nullptr), 0);
    EXPECT_EQ(pthread_getspecific(other), nullptr);
    pthread_key_delete(other);
  });
}

TEST(KeyTest, DestructorsRunInRoundsAtTheGoroutinesEnd) {
  using Action = std::shared_ptr<void>;  // Its deleter is the action.
  static auto& key = *new KeyOfGoogleTest<Action>;
  const auto events = MakeChan<int>();
  Go([events] {
    key.set(Action(nullptr, [events](void*) {
      events.Send(1);
      key.set(Action(nullptr, [events](void*) { events.Send(2); }));
    }));
    events.Send(0);
  });
  for (int event = 0; event < 3; ++event) EXPECT_EQ(events.Recv(), event);
}

}  // namespace
}  // namespace gort
