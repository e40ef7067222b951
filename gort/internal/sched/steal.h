// Work stealing, and when it pays.
//
// Moving a goroutine to another core costs several cache misses, and so does
// every later message between it and the goroutines it left. So a thief takes
// only work that would otherwise wait: from a P that has stopped switching, or
// whose queue is not getting through. If what it took turns out to be over in
// no time, or keeps colliding with another P on the runtime's locks, it takes a
// nap, and a longer one the next time.

#ifndef GORT_INTERNAL_SCHED_STEAL_H_
#define GORT_INTERNAL_SCHED_STEAL_H_

#include "gort/internal/base/clock.h"
#include "gort/internal/sched/machine.h"
#include "gort/internal/sched/processor.h"

namespace gort::internal {

class Thief {
 public:
  Thief(Machine& machine, Processor& processor)
      : machine_(machine), processor_(processor) {}

  // One round of the other Ps. The own queue must be empty.
  Goroutine* Steal();

  // Whether there was work that its own P was getting through; and so much of
  // it that looking further would only slow that P down.
  bool saw_work() const { return refusals_ > 0; }
  bool discouraged() const { return refusals_ > 1; }

  // A stint lasts from taking others' work until the own queue is empty again.
  void BeginStint();
  // Returns true if one has ended that was not worth the move.
  bool EndStintAtALoss();

  // Returns true if one should end now, with work in hand.
  bool ShouldRetreat();

  // How long to sleep before looking again.
  static Nanos Nap();

 private:
  Machine& machine_;
  Processor& processor_;
  int refusals_ = 0;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_STEAL_H_
