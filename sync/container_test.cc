// Map and Pool.

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "gort/gort.h"
#include "gort/internal/base/race.h"
#include "gort/sync/map.h"
#include "gort/sync/pool.h"
#include "gort/sync/test_support.h"
#include "gort/sync/wait_group.h"
#include "gort/testing/support/helpers.h"
#include "gtest/gtest.h"

namespace gort::sync {
namespace {

template <typename AnyMap>
std::map<int, int> Contents(const AnyMap& map) {
  std::map<int, int> contents;
  map.Range([&](int key, int value) {
    EXPECT_TRUE(contents.emplace(key, value).second) << key << " came twice";
    return true;
  });
  return contents;
}

// Applies one random method to both maps, and compares the answers.
template <typename AnyMap>
void Step(AnyMap& map, std::map<int, int>& model, int method, int key,
          int value) {
  const auto found = model.find(key);
  const auto old =
      found == model.end() ? std::nullopt : std::optional(found->second);
  std::optional<int> now = old;
  switch (method) {
    case 0:
      map.Store(key, value);
      now = value;
      break;
    case 1:
      EXPECT_EQ(map.Swap(key, value), old);
      now = value;
      break;
    case 2:
      now = old.value_or(value);
      EXPECT_EQ((std::pair<int, bool>(map.LoadOrStore(key, value))),
                std::pair(*now, old.has_value()));
      break;
    case 3:
      EXPECT_EQ(map.CompareAndSwap(key, 1, value), old == 1);
      if (old == 1) now = value;
      break;
    case 4:
      EXPECT_EQ(map.CompareAndDelete(key, value), old == value);
      if (old == value) now.reset();
      break;
    case 5:
      EXPECT_EQ(map.LoadAndDelete(key), old);
      now.reset();
      break;
    default:
      map.Delete(key);
      now.reset();
  }
  EXPECT_EQ(map.Load(key), now);
  model.erase(key);
  if (now) model[key] = *now;
}

template <typename AnyMap>
void CompareWithStdMap(int keys) {
  AnyMap map;
  std::map<int, int> model;
  std::minstd_rand random;
  // Grows, churns, and shrinks.
  for (const auto& [first, count] : {std::pair(0, 4), {0, 7}, {4, 3}}) {
    for (int step = 0; step < 6 * keys; ++step) {
      const int method = first + random() % count;
      const int key = random() % keys;
      Step(map, model, method, key, random() % 3);
    }
    EXPECT_EQ(Contents(map), model);
  }
  map.Store(1, 1);
  map.Clear();
  EXPECT_TRUE(Contents(map).empty());
}

struct PoorHash {
  size_t operator()(int key) const { return key % 3; }
};

TEST(MapTest, AgreesWithStdMap) {
  OnThreadAndGoroutine([] { CompareWithStdMap<Map<int, int>>(800); });
}

TEST(MapTest, AgreesWithStdMapWhenHashesCollide) {
  CompareWithStdMap<Map<int, int, PoorHash>>(300);
}

// Too large to be changed in place.
struct Wide {
  Wide(int value) : value(value) {}
  operator int() const { return value; }
  alignas(16) int value;
};

TEST(MapTest, AgreesWithStdMapWhenEntriesAreReplaced) {
  CompareWithStdMap<Map<int, Wide>>(300);
}

TEST(MapTest, RangeSeesAValueThatWasChangedAheadOfIt) {
  Map<int, int, PoorHash> map;
  for (int key = 0; key < 9; ++key) map.Store(key, 0);
  int visits = 0;
  map.Range([&](int, int value) {
    EXPECT_EQ(value, visits++);
    for (int key = 0; key < 9; ++key) map.Store(key, visits);
    return true;
  });
  EXPECT_EQ(visits, 9);
}

TEST(MapTest, RangeStopsWhenAsked) {
  static constinit Map<std::string, int> map;
  for (const char* key : {"a", "b", "c"}) map.Store(key, 0);
  int visits = 0;
  map.Range([&](const std::string&, int) { return ++visits < 2; });
  EXPECT_EQ(visits, 2);
}

TEST(MapTest, RangeMayRewriteTheMap) {
  Map<int, int> map;
  for (int key = 0; key < 1000; ++key) map.Store(key, 0);
  std::set<int> pairs;
  map.Range([&](int key, int) {
    if (key >= 1000) return true;
    EXPECT_TRUE(pairs.insert(key / 2).second) << "visited after its deletion";
    map.Delete(key ^ 1);
    for (int i = 1; i <= 8; ++i) map.Store(key + i * 1000, 0);
    return true;
  });
  EXPECT_EQ(pairs.size(), 500u);
}

TEST(MapTest, SteadyKeysStayVisibleWhileOthersChurn) {
  Map<int, int> map;
  for (int key = 0; key < 100; ++key) map.Store(key, key);
  InParallel(6, [&](int user) {
    for (int round = 0; round < 20; ++round) {
      for (int i = 0; i < 300; ++i) {
        if (user % 2 == 0) {
          map.Store(i % 100, i % 100);
          round % 2 == 0 ? map.Store(100 + i, 0) : map.Delete(100 + i);
        } else {
          ASSERT_EQ(map.Load(i % 100), i % 100);
        }
      }
      const std::map<int, int> contents = Contents(map);
      ASSERT_EQ(std::distance(contents.begin(), contents.lower_bound(100)),
                100);
    }
  });
}

TEST(MapTest, CompareAndSwapLosesNoUpdate) {
  Map<int, std::string> map;
  std::atomic<int> stores = 0;
  InParallel(4, [&](int) {
    stores += !map.LoadOrStore(0, "0").second;
    for (int added = 0; added < 2000;) {
      const std::string old = *map.Load(0);
      added += map.CompareAndSwap(0, old, std::to_string(std::stoi(old) + 1));
    }
  });
  EXPECT_EQ(stores, 1);
  EXPECT_EQ(map.Load(0), "8000");
}

// Its copy constructor calls a hook first.
struct Hooked {
  Hooked(const std::function<void()>& on_copy, std::string text)
      : hook(&on_copy), text(std::move(text)) {}
  Hooked(Hooked&&) = default;
  Hooked(const Hooked& other) : hook(other.hook) {
    (*hook)();
    text = other.text;
  }

  const std::function<void()>* hook;
  std::string text;
  std::shared_ptr<int> token;  // No copy has it.
};

// So many readers that their hazard pointers outgrow the first table.
TEST(MapTest, AReplacedValueLastsJustAsLongAsReadersThatBlock) {
  WaitGroup gate, readers;
  gate.Add(1);
  const std::function<void()> wait = [&] { gate.Wait(); };
  const auto make = [&](char letter, std::shared_ptr<int> token) {
    Hooked value(wait, std::string(100, letter));
    value.token = std::move(token);
    return value;
  };
  const auto first = std::make_shared<int>(), later = std::make_shared<int>();
  Map<int, Hooked> map;
  map.Store(0, make('x', first));
  for (int i = 0; i < (internal::kRaceDetector ? 20 : 1100); ++i) {
    readers.Go([&] { EXPECT_EQ(map.Load(0)->text, std::string(100, 'x')); });
  }
  AwaitAllBlocked();
  for (int i = 0; i < 100; ++i) {
    map.Store(0, make('y', later));
    map.Clear();
  }
  EXPECT_EQ(first.use_count(), 2);
  EXPECT_EQ(later.use_count(), 1);
  gate.Done();
  readers.Wait();
  EXPECT_EQ(first.use_count(), 1);
}

TEST(MapTest, AThrowingCopyChangesNothing) {
  std::function<void()> hook = [] { throw Panic("no copy"); };
  Map<int, Hooked> map;
  map.Store(0, Hooked(hook, "kept"));
  EXPECT_EQ(PanicOf([&] { return map.Swap(0, Hooked(hook, "")); }), "no copy");
  EXPECT_EQ(PanicOf([&] { return map.LoadAndDelete(0); }), "no copy");
  hook = [] {};
  EXPECT_EQ(map.LoadAndDelete(0)->text, "kept");
}

TEST(MapTest, LoadOrStoreStoresNothingWhicheverCopyThrows) {
  struct CopyOnly {
    explicit CopyOnly(int* copies) : copies_left(copies) {}
    CopyOnly(const CopyOnly& other) : copies_left(other.copies_left) {
      if ((*copies_left)-- == 0) throw Panic("no copy");
    }
    int* copies_left;
  };
  for (int allowed = 0; allowed < 6; ++allowed) {
    Map<int, CopyOnly> map;
    int copies = allowed;
    const bool threw = PanicOf([&] {
                         return map.LoadOrStore(0, CopyOnly(&copies));
                       }) == "no copy";
    copies = -1;
    EXPECT_EQ(map.Load(0).has_value(), !threw) << allowed;
  }
}

TEST(MapTest, MayBeFreedByWhoeverSeesTheLastWrite) {
  using Words = std::array<uint64_t, sizeof(Map<int, int>) / sizeof(uint64_t)>;
  Words pattern;
  pattern.fill(kPattern);
  for (int i = 0; i < 1000; ++i) {
    std::variant<Map<int, int>, Words> memory;
    auto& map = std::get<0>(memory);
    map.Store(i, i);
    WaitGroup wg;
    wg.Go([&] { i % 2 == 0 ? map.Clear() : map.Delete(i); });
    while (map.Load(i)) Gosched();
    memory.emplace<Words>(pattern);
    wg.Wait();
    ASSERT_EQ(std::get<Words>(memory), pattern);
  }
}

TEST(MapTest, DestroysEveryValueByItsOwnEnd) {
  const auto token = std::make_shared<int>();
  {
    Map<int, std::shared_ptr<int>> map;
    InParallel(4, [&](int) {
      for (int i = 0; i < 2000; ++i) map.Store(i % 50, token);
    });
  }
  EXPECT_EQ(token.use_count(), 1);
}

TEST(MapTest, EachRemovalDestroysTheValueBeforeItReturns) {
  using Token = std::shared_ptr<int>;
  OnThreadAndGoroutine([] {
    const auto token = std::make_shared<int>();
    Map<int, Token> map;
    const std::function<void()> removals[] = {
        [&] { map.Store(0, nullptr); },
        [&] { map.Swap(0, nullptr); },
        [&] { map.CompareAndSwap(0, token, nullptr); },
        [&] { map.Delete(0); },
        [&] { map.LoadAndDelete(0); },
        [&] { map.CompareAndDelete(0, token); },
        [&] { map.Clear(); }};
    for (const auto& remove : removals) {
      map.Store(0, token);
      EXPECT_EQ(map.Load(0), token);
      remove();
      EXPECT_EQ(token.use_count(), 1) << &remove - removals;
    }
  });
}

TEST(MapTest, ADestructorMayUseItsMapOrEndIt) {
  auto map = std::make_shared<Map<int, std::shared_ptr<void>>>();
  const std::weak_ptr watch = map;
  auto& same = *map;
  same.Store(0, {nullptr, [&](void*) { same.Delete(1); }});
  same.Store(1, std::move(map));
  same.Delete(0);
  EXPECT_TRUE(watch.expired());
}

// Each token is destroyed by the writer or a reader, with no later write to
// help.
TEST(MapTest, AValueThatIsBeingReadIsDestroyedWithoutAnotherWrite) {
  Map<int, std::shared_ptr<void>> map;
  std::atomic<bool> finished = false;
  InParallel(3, [&](int user) {
    for (int i = 0; user != 0 && !finished; ++i) {
      map.Load(0);
      if (i % 64 == 0) Gosched();
    }
    for (int i = 0; user == 0 && i < 2000; ++i) {
      WaitGroup alive;
      alive.Add(1);
      map.Store(0, {nullptr, [&](void*) { alive.Done(); }});
      map.Delete(0);
      alive.Wait();
    }
    if (user == 0) finished = true;
  });
}

TEST(MapTest, NoKeyIsSeenAfterAnotherHasBeenCleared) {
  constexpr int kKeys = 500;
  Map<int, int> map;
  for (int round = 0; round < 50; ++round) {
    for (int key = 0; key < kKeys; ++key) map.Store(key, 0);
    std::atomic<bool> reading = false;
    InParallel(2, [&](int user) {
      if (user == 0) {
        while (!reading) Gosched();
        return map.Clear();
      }
      reading = true;
      for (int key = 0; map.Load(key % kKeys);) ++key;
      for (int key = 0; key < 64; ++key) ASSERT_FALSE(map.Load(key));
    });
  }
}

// If Ranges all began at one place, each would walk over what the others had
// deleted, and emptying a map by them would take quadratic time.
TEST(MapTest, RangesBeginAllOverTheMap) {
  Map<int, int> map;
  for (int key = 0; key < 1000; ++key) map.Store(key, 0);
  std::set<int> firsts;
  for (int i = 0; i < 1000; ++i) {
    map.Range([&](int key, int) { return firsts.insert(key), false; });
  }
  EXPECT_GT(firsts.size(), 300u);
  int deleted = 0;
  for (int i = 0; i < 1001; ++i) {
    map.Range([&](int key, int) { return map.Delete(key), ++deleted, false; });
  }
  EXPECT_EQ(deleted, 1000);
}

TEST(PoolTest, MakesAnObjectOnlyWhenItHasNone) {
  Pool<int> pool;
  EXPECT_EQ(pool.Get(), nullptr);
  pool.New = [] { return std::make_unique<int>(-1); };
  pool.Put(nullptr);
  pool.Put(std::make_unique<int>(7));
  EXPECT_EQ(*pool.Get(), 7);
  EXPECT_EQ(*pool.Get(), -1);
}

TEST(PoolTest, ObjectsTravelFromGoroutinesToOtherUsers) {
  Pool<int> pool;
  OnGoroutine([&] {
    for (int i = 0; i < 1000; ++i) pool.Put(std::make_unique<int>(i));
  });
  std::set<int> seen;
  while (const auto object = pool.Get()) {
    EXPECT_TRUE(seen.insert(*object).second);
  }
  EXPECT_GT(seen.size(), 500u);  // Each P may keep a few.
}

TEST(PoolTest, LendsEachObjectToOneUserAndDestroysAll) {
  const auto token = std::make_shared<int>();
  {
    using Object = std::pair<int, std::shared_ptr<int>>;
    Pool<Object> pool([&] { return std::make_unique<Object>(0, token); });
    InParallel(6, [&](int user) {
      for (int round = 0; round < 100; ++round) {
        std::vector<std::unique_ptr<Object>> held(round);
        for (auto& object : held) (object = pool.Get())->first = user;
        Gosched();
        for (auto& object : held) {
          ASSERT_EQ(object->first, user);
          pool.Put(std::move(object));
        }
      }
    });
    EXPECT_LT(token.use_count(), 6 * 100 * 99 / 2 / 4);
  }
  EXPECT_EQ(token.use_count(), 1);
}

TEST(PoolTest, DestroysWhatLiesUnused) {
  WaitGroup alive;
  const auto token = [&] {
    alive.Add(1);
    return std::shared_ptr<void>(nullptr, [&](void*) { alive.Done(); });
  };
  Pool<std::shared_ptr<void>> pool;
  OnThreadAndGoroutine(
      [&] { pool.Put(std::make_unique<std::shared_ptr<void>>(token())); });
  alive.Wait();
  EXPECT_EQ(pool.Get(), nullptr);
}

TEST(PoolTest, DestructorWaitsForASweepUnlessTheSweepCallsIt) {
  using Object = std::shared_ptr<void>;
  OnGoroutine([] {});  // Only a runtime that has started sweeps.
  WaitGroup swept;
  swept.Add(2);
  auto* const owned = new Pool<Object>;
  owned->Put(std::make_unique<Object>(nullptr, [&](void*) {
    delete owned;
    swept.Done();
  }));
  std::atomic<bool> ended = false;
  WaitGroup destroyed;
  destroyed.Add(1);
  {
    Pool<Object> pool;
    pool.Put(std::make_unique<Object>(nullptr, [&](void*) {
      swept.Done();
      EXPECT_FALSE(destroyed.WaitFor(std::chrono::milliseconds(20)));
      ended = true;
    }));
    swept.Wait();
  }
  destroyed.Done();
  EXPECT_TRUE(ended);
}

}  // namespace
}  // namespace gort::sync
