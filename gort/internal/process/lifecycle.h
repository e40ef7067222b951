// The runtime's beginning, and the ways in which a process ends or splits. The
// runtime starts on first use, and is never destroyed.

#ifndef GORT_INTERNAL_PROCESS_LIFECYCLE_H_
#define GORT_INTERNAL_PROCESS_LIFECYCLE_H_

#include "absl/functional/function_ref.h"

namespace gort::internal {

void EnsureStarted();

// Fatal in the child of a fork that came after the runtime had started: its
// threads are gone, and may have held locks.
void CheckNotForked();

// Makes `ProcessIsExiting` true as soon as the calling thread calls exit.
void WatchForExitCall();

// The body of gort::Main.
int RunMain(absl::FunctionRef<int()> fn);

enum class MainState { kUnused, kRunning, kGoexited, kReturned };
MainState CurrentMainState();

// For TSan: whatever a goroutine did before its last switch happens before Main
// returns.
inline constexpr char kEndOfMain = 0;

}  // namespace gort::internal

#endif  // GORT_INTERNAL_PROCESS_LIFECYCLE_H_
