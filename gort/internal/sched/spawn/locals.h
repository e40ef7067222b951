// The untyped core of GoroutineLocal. A value belongs both to a *key*, which is
// its GoroutineLocal, and to an *owner*, which is the goroutine or plain thread
// that made it. Whichever of the two ends first destroys it. locals.cc has the
// protocol.

#ifndef GORT_INTERNAL_SCHED_SPAWN_LOCALS_H_
#define GORT_INTERNAL_SCHED_SPAWN_LOCALS_H_

#include <atomic>
#include <cstdint>

#include "gort/internal/base/list.h"

namespace gort::internal {

struct LocalTable;
struct Waiter;

// An owner's values.
struct Locals {
  // Those of the calling goroutine or plain thread.
  static Locals& Current();

  // For the owner, at its end. The newest value goes first. A destructor may
  // block, and may make more values.
  void DestroyAll();

  LocalTable* table = nullptr;  // Null while it has had none.
};

class LocalKey {
 public:
  struct Value {
    virtual ~Value() = default;
  };
  // A value's place in its key's list.
  struct Link {
    ListLinks<Link> links;
  };

  constexpr LocalKey() = default;
  LocalKey(const LocalKey&) = delete;
  LocalKey& operator=(const LocalKey&) = delete;
  // Destroys the key's values, unless the process is exiting. Waits for those
  // that their owners are destroying, since their destructors may use the
  // object that this key is in.
  ~LocalKey();

  // The caller's value, or null. It does not allocate.
  Value* Find() const;
  // Gives the caller a value, and takes ownership of it.
  void Add(Value* value) const;

 private:
  friend struct Locals;

  // Under the lock. Leaves all of the key's values to their owners.
  void Disown();

  // Given by the first Add. Unlike an address, it is never reused.
  mutable std::atomic<uint64_t> id_ = 0;
  // Under the lock.
  mutable List<Link> values_;
  mutable Waiter* destructor_ = nullptr;  // Set while ~LocalKey is parked.
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_SPAWN_LOCALS_H_
