// What the process's surroundings ask of the runtime: how many CPUs it may use,
// and the settings in its environment.

#ifndef GORT_INTERNAL_BASE_ENVIRONMENT_H_
#define GORT_INTERNAL_BASE_ENVIRONMENT_H_

#include <sched.h>
#include <sys/types.h>

#include <array>
#include <optional>
#include <string_view>

namespace gort::internal {

// The kernel refuses a mask smaller than its own. This one holds 65,536 CPUs,
// eight times what Linux can be configured for.
using CpuMask = std::array<cpu_set_t, 64>;

// The CPUs in a thread's affinity mask; at least 1.
int AffinityCpuCount(pid_t tid);

// The CPUs that the process could use when first asked. As for taskset, those
// are its main thread's.
int CpuCount();

// The CPU quota of the process's own cgroup (v1 or v2), rounded up to whole
// CPUs, or 0 if there is none. Nothing if it cannot be read just now. As in Go,
// the quotas of enclosing cgroups do not count. `root` prefixes every path that
// is opened. It allocates, so sysmon must not call it.
std::optional<int> CgroupCpuLimit(std::string_view root = "");

// Go's rule: a cgroup's `limit`, if any, lowers `cpus`, but never below 2.
int LimitedProcs(int cpus, int limit);

// The value of a variable, which is empty if it is not set.
std::string_view Environment(const char* name);

// As strict as Go: it takes a sign, digits, and nothing else.
std::optional<int> ParseNumber(std::string_view text);

// The last `key=number` in GODEBUG, as it stood when first read.
int DebugSetting(std::string_view key, int fallback);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_ENVIRONMENT_H_
