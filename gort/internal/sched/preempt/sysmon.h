// The monitor thread. It has no P, and never allocates or waits for a
// goroutine, so it keeps going whatever they do. It ends slices, takes Ps from
// goroutines that block or compute, stands in for Ps that neglect their timers
// and sockets, and does the housekeeping. It sleeps while the program does.

#ifndef GORT_INTERNAL_SCHED_PREEMPT_SYSMON_H_
#define GORT_INTERNAL_SCHED_PREEMPT_SYSMON_H_

namespace gort::internal {

void StartSysmon();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_PREEMPT_SYSMON_H_
