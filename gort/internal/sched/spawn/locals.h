// Where a GoroutineLocal's value lies. It has two owners, its GoroutineLocal
// and its goroutine or plain thread, and whichever ends first destroys it.
//
// Both hold the slot, and take the value out of it by an exchange, so neither
// needs the other to be alive. The empty slot stays with the other owner until
// its list has doubled.

#ifndef GORT_INTERNAL_SCHED_SPAWN_LOCALS_H_
#define GORT_INTERNAL_SCHED_SPAWN_LOCALS_H_

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "gort/internal/base/arch.h"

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

// A goroutine's or a plain thread's side of its GoroutineLocal values; see
// local_slot.h.

class Locals {
 public:
  // The caller's.
  static Locals& Current();

  // Null if there is none.
  LocalValue* Find(uint64_t key) const;
  void Add(const std::shared_ptr<LocalSlot>& slot);

  // Newest first. Destructors may block, and may add more.
  void DestroyAll();

 private:
  class Table;

  Table* table_ = nullptr;
};

// A GoroutineLocal's side of its values; see local_slot.h.

class LocalKey {
 public:
  struct Value : LocalValue {
    // After the user's value, so it ends the wait in ~LocalKey.
    ~Value() override;

    LocalSlot* slot = nullptr;  // Whoever destroys this holds it.
  };

  constexpr LocalKey() = default;
  LocalKey(const LocalKey&) = delete;
  LocalKey& operator=(const LocalKey&) = delete;
  // Waits for the values that their goroutines are destroying, which may use
  // the object that this is in.
  ~LocalKey();

  // The caller's value, or null.
  Value* Find() const;
  // Takes ownership.
  void Add(Value* value) const;

 private:
  struct State;

  mutable std::atomic<State*> state_ = nullptr;  // Made by the first Add.
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_SPAWN_LOCALS_H_
