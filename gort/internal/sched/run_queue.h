// A P's runnable goroutines: `runnext`, then a lock-free ring.
//
// Only the P's owner adds, so `tail_` has one writer. The owner and thieves
// take: each reads slots and then claims them by a CAS on `head_`. A slot is
// rewritten only after `head_` has passed it, so a reader of a rewritten slot
// fails its CAS. verification/memory runs this code under a model checker.

#ifndef GORT_INTERNAL_SCHED_RUN_QUEUE_H_
#define GORT_INTERNAL_SCHED_RUN_QUEUE_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <span>

#include "gort/internal/base/chaos.h"
#include "gort/internal/sched/goroutine.h"

namespace gort::internal {

class RunQueue {
 public:
  static constexpr uint32_t kCapacity = 256;
  using Half = std::array<Goroutine*, kCapacity / 2>;

  // For the owner.

  // Returns false if the ring is full.
  [[nodiscard]] bool PushBack(Goroutine& goroutine) {
    const uint32_t tail = tail_.load(std::memory_order_relaxed);  // Ours.
    // Acquire: pairs with `Claim`, after which the slot has no reader.
    if (tail - head_.load(std::memory_order_acquire) == kCapacity) return false;
    // Relaxed: the store to `tail_` publishes it.
    slot(tail).store(&goroutine, std::memory_order_relaxed);
    ChaosPoint();
    // Release: pairs with the load of `tail_` in `TakeHalf`.
    tail_.store(tail + 1, std::memory_order_release);
    return true;
  }

  // Returns the goroutine that it displaces.
  [[nodiscard]] Goroutine* SetNext(Goroutine& goroutine) {
    // Relaxed: only the owner fills it, so empty stays empty.
    if (next_.load(std::memory_order_relaxed) != nullptr) {
      return next_.exchange(&goroutine);
    }
    // Release: pairs with the exchange in a thief's `TakeNext`.
    next_.store(&goroutine, std::memory_order_release);
    return nullptr;
  }

  Goroutine* PopFront() {
    // Relaxed: the owner wrote the tail and the slots, and `Claim` checks.
    for (;;) {
      const uint32_t head = head_.load(std::memory_order_relaxed);
      if (head == tail_.load(std::memory_order_relaxed)) return nullptr;
      Goroutine* goroutine = slot(head).load(std::memory_order_relaxed);
      if (!Claim(head, 1)) continue;
      Prefetch(slot(head + 2).load(std::memory_order_relaxed));
      return goroutine;
    }
  }

  // The goroutine that is `position` from the ring's front, or null. It is only
  // a guess, since a thief may take it at any time.
  const Goroutine* Peek(uint32_t position) const {
    const uint32_t first = head();
    if (position >= tail() - first) return nullptr;
    return ring_[(first + position) % kCapacity].load(
        std::memory_order_relaxed);
  }

  // Moves half of `victim`'s ring to this one, which must be empty, and returns
  // the oldest of them. Takes `runnext` if the ring has nothing.
  Goroutine* StealFrom(RunQueue& victim);

  // For anyone.

  // Removes the older half of the ring, rounded up, into `half`.
  std::span<Goroutine*> TakeHalf(Half& half);

  Goroutine* TakeNext() {
    // Relaxed: a hint, which the exchange confirms.
    if (next_.load(std::memory_order_relaxed) == nullptr) return nullptr;
    ChaosPoint();
    return next_.exchange(nullptr);
  }

  // Relaxed: exact for the owner, and hints for others.
  uint32_t head() const { return head_.load(std::memory_order_relaxed); }
  uint32_t tail() const { return tail_.load(std::memory_order_relaxed); }
  bool has_next() const {
    return next_.load(std::memory_order_relaxed) != nullptr;
  }
  bool empty() const { return !has_next() && head() == tail(); }
  int size() const;

 private:
  std::atomic<Goroutine*>& slot(uint32_t position) {
    return ring_[position % kCapacity];
  }

  // A stale or null slot does no harm.
  static void Prefetch(const Goroutine* goroutine) {
    const auto address = reinterpret_cast<uintptr_t>(goroutine);
    for (size_t line = 0; line < sizeof(Goroutine); line += kCacheLine) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(address + line));
    }
  }

  bool Claim(uint32_t head, uint32_t count) {
    ChaosPoint();
    return head_.compare_exchange_strong(head, head + count);
  }

  std::atomic<Goroutine*> next_ = nullptr;
  std::atomic<uint32_t> head_ = 0;
  std::atomic<uint32_t> tail_ = 0;
  std::array<std::atomic<Goroutine*>, kCapacity> ring_ = {};
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_RUN_QUEUE_H_
