// A home for a bubble's supervisor. A plain thread would need two futex calls
// at each of its turns, where a goroutine only switches.

#ifndef GORT_TESTING_INTERNAL_HIDDEN_GOROUTINE_H_
#define GORT_TESTING_INTERNAL_HIDDEN_GOROUTINE_H_

#include "absl/functional/function_ref.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/park.h"

namespace gort::internal {

// Runs `fn` on a goroutine that no count or dump shows, and waits for it.
inline void RunOnHiddenGoroutine(absl::FunctionRef<void()> fn) {
  EnsureStarted();
  Waiter& caller = PrepareToPark(WaitReason::kSynctestRun, nullptr);
  static constexpr SpawnOptions kHidden = {.system = true};
  Spawn(
      [fn, &caller] {
        fn();
        RaceRelease(&caller);
        Ready(caller);
      },
      &kHidden);
  Park([] { return false; });
  RaceAcquire(&caller);
}

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_HIDDEN_GOROUTINE_H_
