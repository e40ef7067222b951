#include "gort/internal/sched/run_queue.h"

#include <algorithm>

namespace gort::internal {

std::span<Goroutine*> RunQueue::TakeHalf(Half& half) {
  for (;;) {
    // Acquire: pairs with `Claim`, so that the tail read next is no older.
    const uint32_t head = head_.load(std::memory_order_acquire);
    ChaosPoint();
    // Acquire: pairs with `PushBack`, and makes the slots readable.
    const uint32_t size = tail_.load(std::memory_order_acquire) - head;
    if (size > kCapacity) continue;  // The head is stale.
    const uint32_t count = size - size / 2;
    for (uint32_t i = 0; i < count; ++i) {
      // Relaxed: after the tail, and `Claim` rejects a rewritten slot.
      half[i] = slot(head + i).load(std::memory_order_relaxed);
    }
    if (count == 0 || Claim(head, count)) return std::span(half).first(count);
  }
}

Goroutine* RunQueue::StealFrom(RunQueue& victim) {
  Half half;
  const std::span<Goroutine*> taken = victim.TakeHalf(half);
  if (taken.empty()) return victim.TakeNext();
  for (Goroutine* rest : taken.subspan(1)) static_cast<void>(PushBack(*rest));
  return taken.front();
}

int RunQueue::size() const {
  const uint32_t first = head();
  return std::clamp<int>(static_cast<int32_t>(tail() - first), 0, kCapacity) +
         (has_next() ? 1 : 0);
}

}  // namespace gort::internal
