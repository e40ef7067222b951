// What the checker runs, and the weakenings that it must reject.

// clang-format off
#include "gort/verification/memory/checked_atomic.h"
// clang-format on

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <new>
#include <optional>
#include <vector>

#include "gort/atomic/value.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/hazard.h"
#include "gort/internal/sched/run_queue.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/sync/internal/lock_word.h"
#include "gort/sync/map.h"
#include "gort/verification/memory/checker.h"

namespace gort::checker {
namespace {

using internal::Goroutine;
using internal::HazardSlot;
using internal::LockWord;
using internal::RunQueue;

// A P's owner adds goroutines and takes some, while two thieves steal. Each is
// taken once, by a thread that sees what the owner wrote to it.
template <size_t kQueuedBefore>
class Stealing final : public Scenario {
 public:
  Stealing() {
    for (size_t i = 0; i < kQueuedBefore; ++i) Push(Make());
  }
  ~Stealing() override {
    for (RunQueue& queue : queues_) {
      while (Take(queue.TakeNext()) || Take(queue.PopFront())) {
      }
    }
    for (const Plain& state : states_)
      Expect(state.Get() == kTaken, "one lost");
  }

  void Thread(int index) override {
    RunQueue& own = queues_[index];
    if (index != 0) {
      for (int i = 0; i < 2 && own.empty(); ++i) {
        Take(own.StealFrom(queues_[i == 0 ? 0 : Choose(2) * (3 - index)]));
      }
      return;
    }
    while (made_ < states_.size()) {
      Goroutine* goroutine = &Make();
      if (Choose(2) == 0) goroutine = own.SetNext(*goroutine);
      if (goroutine != nullptr) Push(*goroutine);
      if (Choose(4) == 0) Take(Choose(2) ? own.TakeNext() : own.PopFront());
    }
  }

 private:
  static constexpr size_t kGoroutines = kQueuedBefore + 4;
  enum State { kUnused, kRunnable, kTaken };

  // The queue uses only their addresses.
  static Goroutine* Goroutines() {
    static Goroutine* const all =
        std::allocator<Goroutine>().allocate(kGoroutines);
    return all;
  }

  Goroutine& Make() {
    states_[made_].Set(kRunnable);
    return Goroutines()[made_++];
  }

  // A full ring spills, as in the scheduler.
  void Push(Goroutine& goroutine) {
    while (!queues_[0].PushBack(goroutine)) {
      RunQueue::Half half;
      for (Goroutine* spilled : queues_[0].TakeHalf(half)) Take(spilled);
    }
  }

  bool Take(Goroutine* goroutine) {
    if (goroutine == nullptr) return false;
    Plain& state = states_[goroutine - Goroutines()];
    Expect(state.Get() == kRunnable, "one taken twice");
    state.Set(kTaken);
    return true;
  }

  std::array<RunQueue, kThreads> queues_;
  std::vector<Plain> states_ = std::vector<Plain>(kGoroutines);
  size_t made_ = 0;
};

// Each thread holds the lock twice, by tries, timed waits and plain ones. The
// lock is exclusive, nobody sleeps for ever, and the last holder may free it.
class Locking final : public Scenario {
 public:
  void Thread(int) override {
    LockWord& word = *word_;
    for (int round = 0; round < kRounds; ++round) {
      while (!TryOneWay(word)) Spin();
      holds_.Set(holds_.Get() + 1);
      const uint64_t bits = word.bits.load(std::memory_order_relaxed);
      Expect((bits & LockWord::kStarving) == 0 ||
                 (bits & (LockWord::kWaiters | LockWord::kWoken)) ==
                     LockWord::kWaiters,
             "kStarving without kWaiters, or with kWoken");
      const bool last = holds_.Get() == kThreads * kRounds;
      word.Release();
      if (last) {
        Expect(word.bits.load() == 0, "a bit stays set");
        word_.reset();
      }
    }
  }

 private:
  static constexpr int kRounds = 2;

  static bool TryOneWay(LockWord& word) {
    constexpr auto kReason = internal::WaitReason::kMutexLock;
    if (Choose(2) == 0 && word.TryAcquire()) return true;
    return word.Acquire(
        kReason, Choose(2) == 0
                     ? internal::kNever
                     : internal::DeadlineAfter(5 * internal::kMillisecond));
  }

  std::unique_ptr<LockWord> word_ = std::make_unique<LockWord>();
  Plain holds_;
};

// A value whose destruction races with any copy that is not ordered before it.
struct Counted {
  explicit Counted(int number) : value(number) { ++alive; }
  Counted(const Counted& other) : value(other.value) { ++alive; }
  ~Counted() { --alive; }

  static inline int alive = 0;
  Plain value;
};

// Likewise for a comparison.
struct Key {
  Key(int number) : value(number) {}
  bool operator==(const Key& other) const {
    return value.Get() == other.value.Get();
  }

  Plain value;
};

// Random calls on keys that share a shard, whose table they outgrow. Nothing is
// destroyed under a reader, and nothing outlives its last one.
class Reclaiming final : public Scenario {
 public:
  Reclaiming() {
    for (const int key : {kSteadyKey, 1}) map_.Store(key, Counted(key));
  }
  ~Reclaiming() override {
    const int alive = Counted::alive;  // Before Range tidies up.
    Expect(alive == CountEntries(), "a removed value is still alive");
  }

  void Thread(int index) override {
    for (int step = 0; step < 3; ++step) {
      const int key = Choose(2) == 0 ? kSteadyKey : Choose(4);
      const int call = Choose(index == 0 ? 4 : 12);
      if (call < 2) {
        map_.Store(key, Counted(key));
      } else if (call == 2 && key != kSteadyKey) {
        map_.Delete(key);
      } else if (call == 4) {
        Expect(CountEntries() > 0, "Range missed a key");
      } else if (const std::optional<Counted> found = map_.Load(key)) {
        Expect(found->value.Get() == key, "another key's value");
      } else {
        Expect(key != kSteadyKey, "Load missed a key");
      }
    }
  }

 private:
  static constexpr int kSteadyKey = 0;

  struct SameHash {
    size_t operator()(const Key&) const { return 0; }
  };

  int CountEntries() const {
    int count = 0;
    map_.Range([&](const Key&, const Counted&) { return ++count > 0; });
    return count;
  }

  sync::Map<Key, Counted, SameHash> map_;
};

// Readers of values that only hold memory leave without a fence. That may delay
// a value's end, but must never hasten it.
class ReclaimingLazily final : public Scenario {
 public:
  ReclaimingLazily() { map_.Store(0, {}); }
  // The next run must find no garbage in any slot.
  ~ReclaimingLazily() override {
    std::array<HazardSlot*, 12> slots;
    for (auto& slot : slots)
      slot = &HazardSlot::Claim(internal::RegionOf(this));
    for (HazardSlot* slot : slots) slot->Release();
  }

  void Thread(int index) override {
    for (int step = 0; step < 3; ++step) {
      if (index == 0) {
        map_.Store(0, {});
      } else {
        Expect(map_.Load(0)->number == 1, "a value was freed under its reader");
      }
    }
  }

 private:
  struct SlowToCopy {
    SlowToCopy() = default;
    SlowToCopy(const SlowToCopy& other) {
      Spin();
      number = other.number;
    }

    int number = 1;
  };

  sync::Map<int, SlowToCopy, std::hash<int>> map_;
};

// No reader finds one key gone, and then another present.
class Clearing final : public Scenario {
 public:
  Clearing() {
    for (int key = 0; key < kKeys; ++key) map_.Store(key, Counted(key));
  }
  ~Clearing() override {
    Expect(Counted::alive == 0, "a cleared value is still alive");
  }

  void Thread(int index) override {
    if (index == 0) return map_.Clear();
    while (map_.Load(Choose(kKeys))) Spin();
    Expect(!map_.Load(Choose(kKeys)), "a key outlasted another");
  }

 private:
  static constexpr int kKeys = 4;

  sync::Map<int, Counted, std::hash<int>> map_;
};

// Two Ms borrow a value that has been read often, and so with no fence of their
// own, while a third thread replaces it.
class Borrowing final : public Scenario {
 public:
  Borrowing() {
    value_.Store({.number = 1, .token = token_});
    for (int i = 0; i < 1024; ++i) static_cast<void>(value_.Borrow());
  }
  ~Borrowing() override {
    Expect(token_.use_count() == 1, "the replaced value is still alive");
  }

  void Thread(int index) override {
    if (index == 0) {
      for (int i = Choose(16); i > 0; --i) Spin();
      return value_.Store({.number = 1, .token = nullptr});
    }
    internal::ThisThread().light_hazard = internal::NewLightHazardSlot();
    for (int i = 0; i < 3; ++i) {
      const auto borrowed = value_.Borrow();
      if (Choose(2) == 0) Spin();
      Expect(borrowed->number == 1, "a borrowed value was freed");
    }
  }

 private:
  // No Plain: the checker cannot see the order that a shared_ptr's count gives.
  struct Config {
    int number;
    std::shared_ptr<int> token;
  };

  const std::shared_ptr<int> token_ = std::make_shared<int>();
  atomic::Value<Config> value_;
};

// In static memory, since a Map's hashes depend on its address.
template <typename S>
Scenario* Make() {
  alignas(S) static std::array<std::byte, sizeof(S)> memory;
  return new (memory.data()) S;
}

}  // namespace

const std::vector<Check>& AllChecks() {
  constexpr auto kRelease = std::memory_order_release;
  constexpr auto kAcqRel = std::memory_order_acq_rel;
  static const std::vector<Check> checks = {
      {.name = "The run queue",
       .make = Make<Stealing<0>>,
       .runs = 100'000,
       .atomics = 32,
       .weakenings = {{"RunQueue::PushBack", Access::kStore},
                      {"RunQueue::TakeHalf", Access::kLoad},
                      {"RunQueue::SetNext", Access::kStore},
                      {"RunQueue::TakeNext", Access::kUpdate}}},
      {.name = "A full run queue",
       .make = Make<Stealing<RunQueue::kCapacity - 1>>,
       .runs = 5'000,
       .atomics = 3 * RunQueue::kCapacity,
       .weakenings = {}},
      {.name = "The lock word",
       .make = Make<Locking>,
       .runs = 100'000,
       .atomics = 16,
       .weakenings = {{"LockWord::TryAcquire", Access::kUpdate},
                      {"Contender::TryTake", Access::kUpdate},
                      {"LockWord::TryReleaseQuietly", Access::kUpdate},
                      {"LockWord::Release", Access::kUpdate}}},
      {.name = "A Map's reclamation",
       .make = Make<Reclaiming>,
       .runs = 50'000,
       .atomics = 128,
       .weakenings = {{"HazardSlot::TryClaim", Access::kUpdate, kAcqRel},
                      {"HazardSlot::Release", Access::kUpdate, kAcqRel},
                      {"HazardSlot::Set", Access::kStore},
                      {"HandOver", Access::kStore, kRelease},
                      {"Writer::Replace", Access::kStore, kRelease},
                      {"Writer::Rebuild", Access::kStore, kRelease},
                      {"Table::Place", Access::kStore}}},
      {.name = "A Map's lazy reclamation",
       .make = Make<ReclaimingLazily>,
       .runs = 20'000,
       .atomics = 96,
       .weakenings = {{"HazardSlot::TryClaim", Access::kUpdate, kAcqRel}}},
      {.name = "Map::Clear",
       .make = Make<Clearing>,
       .runs = 10'000,
       .atomics = 128,
       .weakenings = {{"MapCore::TableOf", Access::kLoad}}},
      {.name = "Value::Borrow",
       .make = Make<Borrowing>,
       .runs = 3'000,
       .atomics = 48,
       .weakenings = {{"hazard.cc", Access::kHeavyFence}}},
  };
  return checks;
}

}  // namespace gort::checker
