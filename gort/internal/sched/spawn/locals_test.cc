// When a GoroutineLocal's values are destroyed. gort_test.cc has its plain
// uses.

#include <pthread.h>

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "gort/gort.h"
#include "gort/sync/sync.h"
#include "gort/testing/support/helpers.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

struct AtEnd {
  ~AtEnd() {
    if (run) run();
  }
  std::function<void()> run;
};

constinit GoroutineLocal<std::shared_ptr<int>> late;

TEST(LocalsTest, AValueThatIsMadeAsItsThreadEndsIsDestroyed) {
  const auto token = std::make_shared<int>();
  static const std::shared_ptr<int>* shared;
  shared = &token;
  pthread_key_t key = 0;
  ASSERT_EQ(pthread_key_create(&key, [](void*) { *late = *shared; }), 0);
  for (const bool from_key : {false, true}) {
    std::thread([&] {
      // It is older than the thread's first value, and so is destroyed later.
      static thread_local AtEnd older;
      older.run = [&] { *late = token; };
      *late = token;
      if (from_key) pthread_setspecific(key, &key);
    }).join();
    EXPECT_EQ(token.use_count(), 1);
  }
  pthread_key_delete(key);
}

TEST(LocalsTest, ValuesGoNewestFirstAndMayMakeMore) {
  const GoroutineLocal<AtEnd> first;
  const GoroutineLocal<AtEnd> second;
  std::string order;
  sync::WaitGroup done;
  const auto use = [&] {
    first->run = [&] {
      order += "1";
      first->run = [&] { order += "3", done.Done(); };
    };
    const GoroutineLocal<AtEnd> brief;
    brief->run = [&] { order += "b"; };
    second->run = [&] { order += "2"; };
  };
  done.Add(1);
  Go(use);
  done.Wait();
  done.Add(1);
  std::thread(use).join();
  EXPECT_EQ(order, "b213b213");
}

TEST(LocalsTest, EachValueIsDestroyedOnceWhenKeysAndOwnersEndTogether) {
  for (int round = 0; round < 200; ++round) {
    std::atomic<int> destroyed = 0;
    {
      const std::vector<GoroutineLocal<AtEnd>> locals(5);
      sync::WaitGroup used;
      for (int i = 0; i < 4; ++i) {
        used.Go([&] {
          for (const auto& local : locals) {
            local->run = [&] { Gosched(), ++destroyed; };
          }
        });
      }
      used.Wait();
    }
    ASSERT_EQ(destroyed, 20);
  }
}

}  // namespace
}  // namespace gort
