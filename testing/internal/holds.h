// The locks and counts that a bubble's goroutines hold.

#ifndef GORT_TESTING_INTERNAL_HOLDS_H_
#define GORT_TESTING_INTERNAL_HOLDS_H_

#include <cstdint>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/testing/internal/run_log.h"

namespace gort::internal {

struct Holder {
  Actor number;
  int64_t id;
  bool reads;
};

class Holds {
 public:
  // A lock that was taken outside may be released inside, and one goroutine may
  // release another's.
  void Lock(const void* lock, const Holder& holder);
  void Unlock(const void* lock, Actor by);
  void Count(const void* object, int delta);

  bool Has(const void* object) const {
    return locks_.contains(object) || counts_.contains(object);
  }
  std::span<const Holder> HoldersOf(const void* lock) const;

  // For a run whose goroutines are all gone. Remembers the locks that they did
  // not release, for `AwaitsLeftLock`, and clears the rest.
  void EndRun();

 private:
  absl::flat_hash_map<const void*, absl::InlinedVector<Holder, 1>> locks_;
  absl::flat_hash_map<const void*, int64_t> counts_;
};

// Whether a parked goroutine waits for a lock that an earlier run left held.
// Does not call malloc.
bool AwaitsLeftLock(const Goroutine& goroutine);

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_HOLDS_H_
