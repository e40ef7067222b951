// The environment, and the number of Ps.

#ifndef GORT_INTERNAL_PROCESS_MAXPROCS_H_
#define GORT_INTERNAL_PROCESS_MAXPROCS_H_

#include <string_view>

namespace gort::internal {

// The last `key=number` in GODEBUG, as it stood when first read.
int DebugSetting(std::string_view key, int fallback);

// The CPUs that the process could use when first asked.
int CpuCount();

// At start-up: from GOMAXPROCS in the environment, or else the default.
void InitProcs();

// Returns the previous number, once no more than `procs` Ps run.
int SetProcs(int procs);
void SetDefaultProcs();

// For sysmon: follows the affinity mask and the cgroup, unless the program has
// chosen.
void RefreshDefaultProcs();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_PROCESS_MAXPROCS_H_
