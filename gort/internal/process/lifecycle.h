// The life of the process: the runtime's start, Main and the number of Ps
// (lifecycle.cc), and the exit (exit.cc). The runtime starts on first use, and
// is never destroyed.

#ifndef GORT_INTERNAL_PROCESS_LIFECYCLE_H_
#define GORT_INTERNAL_PROCESS_LIFECYCLE_H_

#include <functional>

#include "absl/functional/function_ref.h"
#include "gort/internal/base/clock.h"

namespace gort::internal {

class SchedulerLock;

// The body of gort::StartRuntime. Returns false if the runtime had started.
bool StartWith(bool handle_signals,
               const std::function<void()>& on_thread_start);

// The body of gort::Main.
int RunMain(absl::FunctionRef<int()> fn);

// Installs the runtime's handler for `signal` again, if it has one and has
// started. For a caller that has restored an action from before the start.
void ResumeHandling(int signal);

// The number of Ps that GOMAXPROCS reports.
int CurrentProcs();

// Makes as many Ps run as the setting says, or none while an exit has set
// `sched.stopped`.
void UpdateProcessors(SchedulerLock& lock);

// Returns the previous number, once no more than `procs` Ps run. With 0, the
// number follows the CPUs that the process may use.
int SetProcs(int procs);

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

#endif  // GORT_INTERNAL_PROCESS_LIFECYCLE_H_
