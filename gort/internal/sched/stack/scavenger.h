// The thread that gives the memory of unused free stacks back to the kernel. It
// is not sysmon's job because it takes long.

#ifndef GORT_INTERNAL_SCHED_STACK_SCAVENGER_H_
#define GORT_INTERNAL_SCHED_STACK_SCAVENGER_H_

namespace gort::internal {

void StartScavenger();

// Has it do one round. Sysmon calls this about once a second.
void WakeScavenger();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_STACK_SCAVENGER_H_
