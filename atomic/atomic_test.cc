#include "gort/atomic/atomic.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "gort/gort.h"
#include "gort/sync/test_support.h"
#include "gort/sync/wait_group.h"
#include "gort/testing/support/helpers.h"
#include "gtest/gtest.h"

namespace gort::atomic {
namespace {

using sync::InParallel;

static_assert(sizeof(Int32) == 4 && !std::is_copy_constructible_v<Int32>);

template <typename Word>
class IntegerTest : public testing::Test {};
using Integers = testing::Types<Int32, Int64, Uint32, Uint64>;
TYPED_TEST_SUITE(IntegerTest, Integers, );

TYPED_TEST(IntegerTest, ReturnsWhatGoReturns) {
  TypeParam word;
  using T = decltype(word.Load());
  EXPECT_EQ(word.Add(12), T{12});
  EXPECT_EQ(word.And(6), T{12});
  EXPECT_EQ(word.Or(1), T{4});
  EXPECT_FALSE(word.CompareAndSwap(4, 9));
  EXPECT_TRUE(word.CompareAndSwap(5, 9));
  EXPECT_EQ(word.Swap(std::numeric_limits<T>::max()), T{9});
  EXPECT_EQ(word.Add(1), std::numeric_limits<T>::min());
  word.Store(3);
  EXPECT_EQ(word.Load(), T{3});
}

TEST(WordTest, BoolsAndPointers) {
  static constinit Bool flag;
  flag.Store(false);
  EXPECT_FALSE(flag.Swap(true));
  EXPECT_TRUE(flag.Load());
  int target = 0;
  Pointer<int> pointer;
  EXPECT_TRUE(pointer.CompareAndSwap(nullptr, &target));
  EXPECT_EQ(pointer.Load(), &target);
}

TEST(FunctionsTest, WorkOnPlainVariables) {
  uint32_t bits = 0;
  StoreUint32(&bits, 12);
  EXPECT_EQ(AndUint32(&bits, 6), 12u);
  EXPECT_EQ(OrUint32(&bits, 1), 4u);
  EXPECT_EQ(AddUint32(&bits, ~uint32_t{0}), 4u);
  EXPECT_EQ(SwapUint32(&bits, 8), 4u);
  EXPECT_TRUE(CompareAndSwapUint32(&bits, 8, 9));
  EXPECT_EQ(LoadUint32(&bits), 9u);

  uint32_t* pointer = nullptr;
  StorePointer(&pointer, &bits);
  EXPECT_FALSE(CompareAndSwapPointer(&pointer, nullptr, nullptr));
  EXPECT_EQ(SwapPointer(&pointer, nullptr), &bits);
  EXPECT_EQ(LoadPointer(&pointer), nullptr);
}

TEST(FunctionsTest, LoseNoUpdate) {
  int64_t plain = 0;
  Uintptr word;
  InParallel(4, [&](int) {
    for (int i = 0; i < 20'000; ++i) {
      AddInt64(&plain, -1);
      word.Add(1);
    }
  });
  EXPECT_EQ(plain, -80'000);
  EXPECT_EQ(word.Load(), 80'000u);
}

TEST(ValueTest, StartsEmptyAndComparesByValue) {
  Value<std::string> value;
  EXPECT_EQ(value.Load(), nullptr);
  EXPECT_FALSE(value.CompareAndSwap("", "a"));
  EXPECT_TRUE(value.CompareAndSwap(std::nullopt, "a"));
  EXPECT_FALSE(value.CompareAndSwap(std::nullopt, "b"));
  EXPECT_FALSE(value.CompareAndSwap("b", "c"));
  EXPECT_TRUE(value.CompareAndSwap("a", "c"));
  EXPECT_EQ(*value.Swap("d"), "c");
}

TEST(ValueTest, KeepsALoadedValueAliveAndNoLonger) {
  Value<std::unique_ptr<int>> value;
  value.Store(std::make_unique<int>(1));
  auto loaded = value.Load();
  const std::weak_ptr watch = loaded;
  value.Store(std::make_unique<int>(2));
  EXPECT_EQ(**loaded, 1);
  loaded.reset();
  EXPECT_TRUE(watch.expired());
}

TEST(ValueTest, ABorrowerKeepsItsOwnValueAndNoOther) {
  for (const int warm_up : {0, 20'000}) {
    OnThreadAndGoroutine([&] {
      const auto first = std::make_shared<int>(1),
                 second = std::make_shared<int>(2);
      std::optional<Value<std::shared_ptr<int>>> value(std::in_place);
      EXPECT_FALSE(value->Borrow());
      value->Store(first);
      for (int i = 0; i < warm_up; ++i) ASSERT_EQ(*value->Load(), first);
      {
        const auto outer = value->Borrow();
        {
          const auto inner = value->Borrow();
          OnGoroutine([&] { value->Store(second); });
          EXPECT_EQ(*value->Borrow(), second);
          value.reset();
          EXPECT_EQ(second.use_count(), 1);
          EXPECT_EQ(*inner, first);
        }
        EXPECT_EQ(first.use_count(), 2);
      }
      EXPECT_EQ(first.use_count(), 1);
    });
  }
}

// The writer waits for each old value's end, and now and then for enough reads
// to change the way in which they are made.
// Each is given a slot far from the first ones, and the slots of those that end
// are used again.
TEST(ValueTest, ManyOpenBorrowsEachKeepTheirValue) {
  using Token = std::shared_ptr<int>;
  using Borrowed = Value<Token>::Borrowed;
  constexpr int kOpen = 1'200;
  Value<Token> value;
  std::vector<std::unique_ptr<Borrowed>> borrows(kOpen);
  std::vector<std::weak_ptr<int>> tokens(kOpen);
  for (int i = 0; i < 3 * kOpen; ++i) {
    const size_t place = i * 7 % kOpen;
    if (i >= kOpen) {
      ASSERT_EQ(***borrows[place], i - kOpen);
      borrows[place] = nullptr;
      ASSERT_TRUE(tokens[place].expired());
    }
    Token token = std::make_shared<int>(i);
    tokens[place] = token;
    value.Store(std::move(token));
    borrows[place].reset(new Borrowed(value.Borrow()));
  }
}

TEST(ValueTest, EveryReplacedValueEndsUnderSteadyReads) {
  struct Token {
    std::shared_ptr<void> end;
    std::string text;
  };
  const std::string text(40, 'x');
  Value<Token> value;
  std::atomic<int> reads = 0;
  std::atomic<bool> finished = false;
  value.Store({nullptr, text});
  InParallel(4, [&](int user) {
    while (user != 0 && !finished) {
      for (int i = 0; i < 100; ++i) {
        ASSERT_EQ(user == 1 ? value.Load()->text : value.Borrow()->text, text);
      }
      reads += 100;
      Gosched();
    }
    for (int i = 0; user == 0 && i < 200; ++i) {
      sync::WaitGroup alive;
      alive.Add(1);
      value.Store({{nullptr, [&](void*) { alive.Done(); }}, text});
      for (reads = 0; i % 4 == 0 && reads < 4000;) Gosched();
      value.Store({nullptr, text});
      alive.Wait();
    }
    if (user == 0) finished = true;
  });
}

TEST(ValueTest, AWeakPointerHoldsWhileItsValueIsPresent) {
  Value<int> value;
  value.Store(7);
  for (int i = 0; i < 5000; ++i) {
    const std::weak_ptr watch = value.Load();
    ASSERT_EQ(watch.lock(), value.Load());
  }
}

TEST(ValueTest, CompareAndSwapLosesNoUpdate) {
  Value<int> value;
  value.Store(0);
  InParallel(4, [&](int) {
    for (int added = 0; added < 2000;) {
      const int old = *value.Load();
      added += value.CompareAndSwap(old, old + 1);
    }
  });
  EXPECT_EQ(*value.Load(), 8000);
}

TEST(SharedPointerTest, AReplacedObjectsDestructorMayUseIt) {
  SharedPointer<int> pointer;
  int seen = 0;
  const auto watcher = [&] {
    return std::shared_ptr<int>(nullptr, [&](int*) { seen = *pointer.Load(); });
  };
  pointer.Store(watcher());
  pointer.Store(std::make_shared<int>(1));
  EXPECT_EQ(seen, 1);
  pointer.Store(watcher());
  EXPECT_TRUE(pointer.CompareAndSwap(nullptr, std::make_shared<int>(2)));
  EXPECT_EQ(seen, 2);
}

}  // namespace
}  // namespace gort::atomic
