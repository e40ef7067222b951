// Where a GoroutineLocal's value lies. It has two owners, its GoroutineLocal
// and its goroutine or plain thread, and whichever ends first destroys it.
//
// Both hold the slot, and take the value out of it by an exchange, so neither
// needs the other to be alive. The empty slot stays with the other owner until
// its list has doubled.

#ifndef GORT_INTERNAL_SCHED_SPAWN_LOCAL_SLOT_H_
#define GORT_INTERNAL_SCHED_SPAWN_LOCAL_SLOT_H_

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace gort::internal {

class Locals;

struct LocalValue {
  virtual ~LocalValue() = default;
};

struct LocalSlot {
  uint64_t key = 0;
  std::atomic<LocalValue*> value = nullptr;
  // The goroutine's side, from before its exchange until the value is gone.
  std::atomic<const Locals*> destroyer = nullptr;
  bool awaited = false;  // Guarded by the slot's SemaQueue.
};

// Oldest first.
struct LocalSlotList {
  static constexpr size_t kFewSlots = 8;

  // Returns whether it dropped the empty ones, which takes amortized constant
  // time.
  bool Add(std::shared_ptr<LocalSlot> slot) {
    const bool sweep = slots.size() >= sweep_at;
    if (sweep) {
      std::erase_if(slots, [](const auto& s) {
        return s->value == nullptr && s->destroyer == nullptr;
      });
      sweep_at = std::max(kFewSlots, 2 * slots.size());
    }
    slots.push_back(std::move(slot));
    return sweep;
  }

  std::vector<std::shared_ptr<LocalSlot>> slots;
  size_t sweep_at = kFewSlots;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_SPAWN_LOCAL_SLOT_H_
