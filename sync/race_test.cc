// Under TSan, calls that order nothing in Go's memory model hide no race. The
// other tests show that the calls which do order are not reported.

#include "gort/internal/base/race.h"

#include <atomic>
#include <cstdlib>
#include <functional>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <vector>

#include "gort/atomic/atomic.h"
#include "gort/gort.h"
#include "gort/sync/sync.h"
#include "gtest/gtest.h"

namespace gort::sync {
namespace {

// One goroutine calls `use(0)`, and later another calls `use(1)`.
void InTurnWithoutAnEdge(const std::function<void(int)>& use) {
  std::atomic<bool> first_done = false;  // Relaxed, so that it orders nothing.
  WaitGroup wg;
  wg.Go([&] {
    use(0);
    first_done.store(true, std::memory_order_relaxed);
  });
  while (!first_done.load(std::memory_order_relaxed)) Gosched();
  use(1);
  wg.Wait();
}

// The first writes before its call, and the second after.
void WriteAround(const std::function<void(int)>& use) {
  static volatile int shared;
  InTurnWithoutAnEdge([&](int who) {
    if (who == 0) shared = 1;
    use(who);
    if (who == 1) shared = shared + 1;
  });
  std::_Exit(0);
}

TEST(RaceDeathTest, CallsWithoutAnEdgeHideNoRace) {
  if (!internal::kRaceDetector) GTEST_SKIP() << "needs ThreadSanitizer";
  Mutex own[2], busy;
  RWMutex rw;
  WaitGroup counter;
  Cond cond(busy);
  Map<int, int> map;
  Pool<int> pool;
  atomic::Value<int> value;
  value.Store(0);
  const std::lock_guard hold(busy);
  const auto unordered = [&](int who) {
    const std::lock_guard mine(own[who]);
    const std::shared_lock reading(rw);
    const std::unique_lock attempt(busy, std::try_to_lock);
    counter.Add(1);
    cond.Broadcast();
    map.Store(who, 0);
    map.Load(2);
    static_cast<void>(value.Borrow());
    static_cast<void>(pool.Get());
  };
  EXPECT_DEATH(WriteAround(unordered), "data race");
  EXPECT_EXIT(WriteAround([&](int) { const std::lock_guard writing(rw); }),
              testing::ExitedWithCode(0), "");
}

// Go's collector frees these, so Go needs no edge here.
TEST(RaceTest, ContainersMayDestroyWhatAnotherGoroutineMade) {
  const auto alive = std::make_shared<int>();
  using Item = std::vector<std::shared_ptr<int>>;
  atomic::Value<Item> value;
  InTurnWithoutAnEdge([&](int who) { value.Store(Item(1 - who, alive)); });
  EXPECT_EQ(alive.use_count(), 1);

  Map<int, Item> map;
  const std::function<void()> removals[] = {
      [&] { map.Store(0, {}); }, [&] { map.Delete(0); }, [&] { map.Clear(); }};
  for (const auto& remove : removals) {
    InTurnWithoutAnEdge([&](int who) {
      if (who == 0) return map.Store(0, {alive});
      remove();
    });
    EXPECT_EQ(alive.use_count(), 1);
  }
}

}  // namespace
}  // namespace gort::sync
