// Work stealing, and when it pays.
//
// Moving a goroutine to another core costs several cache misses, and so does
// every later message between it and the goroutines it left. So a thief takes
// only work that would otherwise wait: from a P that has stopped switching, or
// whose ring is not getting through.
//
// It then measures the *migration*: the time from the steal until its own queue
// is empty again. If that was over in no time, or kept colliding with another P
// on the runtime's locks, the work was better left where it was. The thief then
// naps, and for longer after each such loss. After a gain it trusts that more
// work of the same size will follow, and takes from a ring without waiting.

#ifndef GORT_INTERNAL_SCHED_STEAL_H_
#define GORT_INTERNAL_SCHED_STEAL_H_

#include "gort/internal/base/clock.h"
#include "gort/internal/sched/machine.h"
#include "gort/internal/sched/processor.h"

namespace gort::internal {

class Thief {
 public:
  Thief(Machine& machine, Processor& processor)
      : thread_(*machine.thread),
        history_(machine.steal_history),
        processor_(processor) {}

  // One round of the other Ps. The own queue must be empty.
  Goroutine* Steal();

  // Whether there was work that its own P was getting through; and so much of
  // it that looking further would only slow that P down.
  bool saw_work() const { return refusals_ > 0; }
  bool discouraged() const { return refusals_ > 1; }

  void BeginMigration();
  // For an empty queue. Returns true if that ends a migration, at a loss.
  bool EndMigrationAtALoss();

  // Returns true if a migration collides so often that it should end now, with
  // work in hand.
  bool ShouldRetreat();

  // How long to sleep before looking again.
  Nanos Nap();

 private:
  Goroutine* StealFrom(Processor& victim);

  ThreadState& thread_;
  StealHistory& history_;
  Processor& processor_;
  int refusals_ = 0;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_STEAL_H_
