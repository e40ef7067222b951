// The number of Ps, which lifecycle.cc keeps, and the end of the process, which
// exit.cc describes step by step.

#ifndef GORT_INTERNAL_PROCESS_PROCESS_H_
#define GORT_INTERNAL_PROCESS_PROCESS_H_

#include "gort/internal/base/clock.h"

namespace gort::internal {

class SchedulerLock;

int CurrentProcs();

// Makes as many Ps run as the setting says, or none while an exit has set
// `sched.stopped`.
void UpdateProcessors(SchedulerLock& lock);

// Returns the previous number, once no more than `procs` Ps run.
int SetProcs(int procs);
void SetDefaultProcs();

// Makes a later call of exit on this thread stop the goroutines before it runs
// any handler. The thread must end only by exit, unless it is the main thread.
void WatchThreadForExit();

// Called once the runtime has started. Until then there is nothing to stop.
void StopGoroutinesAtExit();

// Called on Main's goroutine as it ends. No goroutine gets a P from now on.
void StopProcessorsAfterMain();
// Then called on the thread that called Main. Returns with goroutines stopped.
void BeginExitAfterMain();

// For each tick of sysmon. Resumes goroutines if the exit is stuck.
void WatchForStuckExit(Nanos now);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_PROCESS_PROCESS_H_
