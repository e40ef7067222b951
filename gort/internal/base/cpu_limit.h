// How many CPUs the process may use. Sysmon asks once a second, so nothing here
// allocates, locks or keeps a descriptor; it needs about 32 KiB of stack.

#ifndef GORT_INTERNAL_BASE_CPU_LIMIT_H_
#define GORT_INTERNAL_BASE_CPU_LIMIT_H_

namespace gort::internal {

// The CPUs in the calling thread's affinity mask; at least 1.
int AffinityCpuCount();

// The CPUs that the process could use when first asked.
int CpuCount();

// The CPU quota of the process's own cgroup (v1 or v2), rounded up to whole
// CPUs, or 0 if there is none or it cannot be read. As in Go, the quotas of
// enclosing cgroups do not count. `root` prefixes every path that is opened.
int CgroupCpuLimit(const char* root = "");

// Go's rule: a cgroup's `limit`, if any, lowers `cpus`, but never below 2.
int LimitedProcs(int cpus, int limit);

// The default for GOMAXPROCS, from the three above. Preserves errno.
int DefaultMaxProcs(bool use_cgroup, const char* root = "");

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_CPU_LIMIT_H_
