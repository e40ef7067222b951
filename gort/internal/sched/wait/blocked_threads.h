// The plain threads that are asleep in gort, for dumps.

#ifndef GORT_INTERNAL_SCHED_WAIT_BLOCKED_THREADS_H_
#define GORT_INTERNAL_SCHED_WAIT_BLOCKED_THREADS_H_

#include <sys/types.h>

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "gort/internal/sched/wait/wait_reason.h"

namespace gort::internal {

struct Waiter;

struct BlockedThread {
  const Waiter& waiter;
  WaitReason reason;
  const void* object;
  pid_t tid = 0;
  const void* sp = nullptr;  // As if gort_switch had left it there.
};

// Lists the calling thread for as long as `sleep` runs, unless its reason is
// kNone.
void SleepListed(BlockedThread self, absl::FunctionRef<void()> sleep);

// In the child of a fork, which has none of them.
void ForgetBlockedThreads();

// Each thread that is listed has a slot with a number below this.
inline constexpr size_t kBlockedThreadSlots = 1 << 14;

bool HoldsBlockedThread(size_t slot);

// Calls `use` if the slot holds a thread, whose stack stays as it is meanwhile.
// The caller is pinned: the thread cannot go on before `use` returns.
void WithBlockedThread(size_t slot,
                       absl::FunctionRef<void(const BlockedThread&)> use);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_WAIT_BLOCKED_THREADS_H_
