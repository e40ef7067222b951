// The monitor thread. It has no P, and never allocates or waits for a
// goroutine, so it keeps going whatever they do. It ends slices, takes Ps from
// goroutines that block or compute, stands in for Ps that neglect their timers
// and sockets, and does the housekeeping. It sleeps while the program does.

#ifndef GORT_INTERNAL_SCHED_PREEMPT_SYSMON_H_
#define GORT_INTERNAL_SCHED_PREEMPT_SYSMON_H_

#include "gort/internal/base/clock.h"

namespace gort::internal {

// The upper layers' share of each tick, under sysmon's rules. `quiet` says that
// no P has run since the last tick. Returns the latest time for the next call.
using SysmonHook = Nanos (*)(Nanos now, bool quiet);

void StartSysmon(SysmonHook hook);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_PREEMPT_SYSMON_H_
