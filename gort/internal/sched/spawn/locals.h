// The values behind GoroutineLocal. Each has two owners, its GoroutineLocal and
// its goroutine or plain thread, and whichever ends first destroys it.

#ifndef GORT_INTERNAL_SCHED_SPAWN_LOCALS_H_
#define GORT_INTERNAL_SCHED_SPAWN_LOCALS_H_

#include <atomic>

#include "gort/internal/base/arch.h"

namespace gort::internal {

struct LocalValue {
  virtual ~LocalValue() = default;
};

// A GoroutineLocal's side.
class LocalKey {
 public:
  constexpr LocalKey() = default;
  LocalKey(const LocalKey&) = delete;
  LocalKey& operator=(const LocalKey&) = delete;
  ~LocalKey();

  // The caller's value, or null.
  LocalValue* Find() const;
  // Takes ownership.
  void Add(LocalValue* value) const;

 private:
  struct State;

  mutable std::atomic<State*> state_ = nullptr;  // Made by the first Add.
};

// A goroutine's or a plain thread's side.
class Locals {
 public:
  // The caller's.
  static Locals& Current();

  // Newest first. Destructors may block, and may add more.
  void DestroyAll();

 private:
  friend LocalKey;
  class Table;

  Table* table_ = nullptr;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_SPAWN_LOCALS_H_
