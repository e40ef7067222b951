// Who holds the lock that a waiter is parked on, for reports.
//
// A Mutex, a write lock and a running Once each carry the number of the
// goroutine that took them. A report may not read it there, because a lock can
// be destroyed under a leaked waiter. So contenders copy the number to the
// lock's queue in the semaphore table, which lasts as long as its waiters do.

#ifndef GORT_INTERNAL_SCHED_WAIT_HOLDER_H_
#define GORT_INTERNAL_SCHED_WAIT_HOLDER_H_

#include <cstdint>
#include <optional>

#include "gort/internal/base/thread_state.h"

namespace gort::internal {

struct Waiter;

[[gnu::always_inline]] inline HolderTag CallerAsHolder() {
  return ThisThread().holder;
}

// The id of the goroutine that took the lock for which `waiter` is parked, even
// if that goroutine has ended or the lock is gone; 0 for a plain thread.
// `object` is what the waiter gave PrepareToPark.
//
// Empty for any other wait, for a writer that waits for readers, and while the
// lock is changing hands. It never touches the lock, allocates or waits for
// more than microseconds, so a signal handler may call it.
std::optional<int64_t> HolderAwaitedBy(const Waiter& waiter,
                                       const void* object);
std::optional<int64_t> HolderAwaitedBy(const Goroutine& goroutine);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_WAIT_HOLDER_H_
