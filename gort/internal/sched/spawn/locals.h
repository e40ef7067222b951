// The values behind GoroutineLocal, for one goroutine or plain thread.

#ifndef GORT_INTERNAL_SCHED_SPAWN_LOCALS_H_
#define GORT_INTERNAL_SCHED_SPAWN_LOCALS_H_

#include <atomic>
#include <cstdint>

#include "gort/internal/base/arch.h"

namespace gort::internal {

// Names a GoroutineLocal. Unlike an address, it is never reused.
class LocalKey {
 public:
  uint64_t id() const;

 private:
  mutable std::atomic<uint64_t> id_ = 0;
};

struct LocalValue {
  virtual ~LocalValue() = default;

  uint64_t key = 0;
  LocalValue* next = nullptr;
};

class Locals {
 public:
  // The caller's.
  static Locals& Current();

  LocalValue* Find(const LocalKey& key) const;
  // Takes ownership.
  void Add(const LocalKey& key, LocalValue* value);

  // Newest first. Destructors may block, and may add more.
  void DestroyAll();

 private:
  LocalValue* newest_ = nullptr;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_SPAWN_LOCALS_H_
