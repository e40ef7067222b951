// Where the process is in its life: forked, inside Main, or exiting.

#ifndef GORT_INTERNAL_BASE_PROCESS_STATE_H_
#define GORT_INTERNAL_BASE_PROCESS_STATE_H_

#include <atomic>

#include "gort/internal/base/arch.h"

namespace gort::internal {

// Fatal in the child of a fork that came after the runtime had started: its
// threads are gone, and may have held locks. If that child is exiting, this
// only abandons the exit handler that is running, and goes on with the others.
void CheckNotForked();
bool ProcessIsForked();
void MarkForked();
// For such a child, as its exit begins.
void MarkChildExiting(int status);

// Whether the process is running its exit handlers, or Main has returned.
bool ProcessIsExiting();
void MarkExiting();

enum class MainState { kUnused, kRunning, kGoexited, kReturned };
extern std::atomic<MainState> main_state;

// For TSan: whatever a goroutine did before its last switch happens before Main
// returns, and before the exit handlers run.
inline constexpr char kEndOfMain = 0;

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_PROCESS_STATE_H_
