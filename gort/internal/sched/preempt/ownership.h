// How a P is taken from a goroutine that has not given it up.
//
// The goroutine pins with a plain store and then reads `attention`. Sysmon sets
// kRetaking, issues a HeavyFence, and then reads `pins`. So at least one sees
// the other. If both do, one atomic update of `attention` settles it: sysmon's
// turns kRetaking into kDetached, and the goroutine's clears it.
// verification/models/ownership.pml checks this, with store buffers.

#ifndef GORT_INTERNAL_SCHED_PREEMPT_OWNERSHIP_H_
#define GORT_INTERNAL_SCHED_PREEMPT_OWNERSHIP_H_

#include "gort/internal/sched/machine.h"
#include "gort/internal/sched/processor.h"

namespace gort::internal {

// For sysmon: ends the slice that it has observed, if that still runs.
void RequestYield(Processor& processor);

// For sysmon: takes every P that has a verdict, unless its thread is pinned.
// One fence serves them all. Returns whether any was blocked.
bool RetakeProcessors(Nanos now);

// For a pinned goroutine without a P: takes an idle one, if there is any.
bool Reattach(ThreadState& thread);
// Records that such a goroutine has a P again.
void MarkAttached(ThreadState& thread);

// Says whether the caller is inside `Blocking`, and returns whether it was. It
// keeps its P until sysmon finds it in the same call twice.
bool SetInBlockingCall(bool inside);

// For a call that is likely to be long. Just after a hand-off sysmon looks so
// often that it would take the P anyway, so this gives it up at once. A caller
// that then waits long for a P finds hand-offs rare again, and keeps the next.
void HandOffIfFrequent();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_PREEMPT_OWNERSHIP_H_
