// A GoroutineLocal's side of its values; see local_slot.h.

#ifndef GORT_INTERNAL_SCHED_SPAWN_LOCAL_KEY_H_
#define GORT_INTERNAL_SCHED_SPAWN_LOCAL_KEY_H_

#include <atomic>

#include "gort/internal/sched/spawn/local_slot.h"

namespace gort::internal {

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

#endif  // GORT_INTERNAL_SCHED_SPAWN_LOCAL_KEY_H_
