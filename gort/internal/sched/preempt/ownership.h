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

enum class RetakeReason { kBlocked, kComputing };

// For sysmon. Each does nothing unless `machine` still has the P.
void RequestYield(Processor& processor, Machine& machine);
bool Retake(Processor& processor, Machine& machine, RetakeReason reason);

// For a pinned goroutine without a P: takes an idle one, if there is any.
bool Reattach(ThreadState& thread);
// Records that such a goroutine has a P again.
void MarkAttached(ThreadState& thread);

// Gives up the P at once, ahead of a call that will block. The next schedule
// point gets one again.
void EnterBlockingCall();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_PREEMPT_OWNERSHIP_H_
