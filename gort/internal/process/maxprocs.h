// The number of Ps, which the program chooses, or else follows the CPUs that
// the process may use.

#ifndef GORT_INTERNAL_PROCESS_MAXPROCS_H_
#define GORT_INTERNAL_PROCESS_MAXPROCS_H_

namespace gort::internal {

class SchedulerLock;

// At start-up, takes the number from GOMAXPROCS in the environment, or else the
// default.
void InitProcs();

int CurrentProcs();

// Makes as many Ps run as the setting says, or none while an exit has set
// `sched.stopped`.
void UpdateProcessors(SchedulerLock& lock);

// Returns the previous number, once no more than `procs` Ps run.
int SetProcs(int procs);
void SetDefaultProcs();

// The spawner calls this each second. It follows changes of the affinity mask
// and of the cgroup's quota, unless the program has chosen a number.
void RefreshDefaultProcs();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_PROCESS_MAXPROCS_H_
