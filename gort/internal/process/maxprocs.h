// The number of Ps.

#ifndef GORT_INTERNAL_PROCESS_MAXPROCS_H_
#define GORT_INTERNAL_PROCESS_MAXPROCS_H_

namespace gort::internal {

class SchedulerLock;

// At start-up: from GOMAXPROCS in the environment, or else the default.
void InitProcs();

int CurrentProcs();

// Makes the number of Ps the setting, or none while `sched.stopped`.
void UpdateProcessors(SchedulerLock& lock);

// Returns the previous number, once no more than `procs` Ps run.
int SetProcs(int procs);
void SetDefaultProcs();

// For the spawner: follows the affinity mask and the cgroup, unless the program
// has chosen.
void RefreshDefaultProcs();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_PROCESS_MAXPROCS_H_
