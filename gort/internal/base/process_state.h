// Where the process is in its life: whether it is the child of a fork, and
// whether it is exiting.

#ifndef GORT_INTERNAL_BASE_PROCESS_STATE_H_
#define GORT_INTERNAL_BASE_PROCESS_STATE_H_

#include <atomic>
#include <optional>

#include "gort/internal/base/arch.h"

namespace gort::internal {

// Only process/ writes it. The functions below read it for everyone else.
struct ProcessState {
  std::atomic<bool> forked = false;
  std::atomic<bool> exiting = false;
  std::optional<int> child_status;  // What a forked child has passed to exit.
};
extern ProcessState process_state;

// Whether this is the child of a fork that came after the runtime had started.
// The runtime's threads are gone there, and may have held locks.
bool ProcessIsForked();
// Fatal in such a child. If the child is exiting, this only abandons the exit
// handler that is running, and goes on with the others.
void CheckNotForked();

// Whether the process is running its exit handlers, or Main has returned.
bool ProcessIsExiting();

// For TSan: whatever a goroutine did before its last switch happens before Main
// returns, and before the exit handlers run.
inline constexpr char kEndOfMain = 0;

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_PROCESS_STATE_H_
