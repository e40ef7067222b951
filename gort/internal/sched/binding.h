// Tying a goroutine to its thread: by LockOSThread, and for as long as it holds
// a lock that belongs to the thread. That thread then runs nothing else, and
// whichever M picks the goroutine passes it the P.

#ifndef GORT_INTERNAL_SCHED_BINDING_H_
#define GORT_INTERNAL_SCHED_BINDING_H_

#include "gort/internal/base/thread_locks.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/machine.h"

namespace gort::internal {

[[gnu::always_inline]] inline bool HoldsThreadLock(const ThreadState& thread) {
  return HoldsThreadLock(thread, thread.machine->tid);
}

// Makes `self.bound` say whether the calling goroutine must keep its thread. A
// lock costs nothing until its holder gets here, which it must before any other
// M can pick it: before it joins a wait queue or a run queue.
[[gnu::always_inline]] inline void UpdateBinding(ThreadState& thread,
                                                 Goroutine& self) {
  const bool has_lock = HoldsThreadLock(thread);
  if (has_lock || self.bound != nullptr) [[unlikely]] {
    Machine& machine = *thread.machine;
    const bool stays = has_lock || machine.bind_depth > 0;
    machine.bound = stays ? &self : nullptr;
    self.bound = stays ? &machine : nullptr;
  }
}

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_BINDING_H_
