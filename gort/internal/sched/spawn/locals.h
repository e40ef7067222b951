// A goroutine's or a plain thread's side of its GoroutineLocal values; see
// local_slot.h.

#ifndef GORT_INTERNAL_SCHED_SPAWN_LOCALS_H_
#define GORT_INTERNAL_SCHED_SPAWN_LOCALS_H_

#include <cstdint>
#include <memory>

#include "gort/internal/base/arch.h"
#include "gort/internal/sched/spawn/local_slot.h"

namespace gort::internal {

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

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_SPAWN_LOCALS_H_
