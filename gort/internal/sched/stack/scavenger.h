// The thread that gives stack memory back to the kernel: all that of free
// stacks which go unused, and the pages below parked goroutines' frames. It is
// not sysmon's job because it takes long, and may wait for the loader's lock.

#ifndef GORT_INTERNAL_SCHED_STACK_SCAVENGER_H_
#define GORT_INTERNAL_SCHED_STACK_SCAVENGER_H_

namespace gort::internal {

void StartScavenger();

// Has it do one round. Sysmon calls this about once a second.
void WakeScavenger();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_STACK_SCAVENGER_H_
