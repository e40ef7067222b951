// Starting the runtime, and Main. The runtime starts on first use, and is never
// destroyed.

#ifndef GORT_INTERNAL_PROCESS_LIFECYCLE_H_
#define GORT_INTERNAL_PROCESS_LIFECYCLE_H_

#include "absl/functional/function_ref.h"
#include "gort/internal/base/arch.h"
#include <functional>

namespace gort::internal {

// The body of gort::Main.
int RunMain(absl::FunctionRef<int()> fn);

// For whoever has put back an action that may date from before the start:
// installs the runtime's handler for `signal`, if it has one and has started.
void ResumeHandling(int signal);

// Starting the runtime with options. upcalls.h's EnsureStarted has the
// defaults.


// The body of gort::StartRuntime. Returns false if the runtime had started.
bool StartWith(bool handle_signals,
               const std::function<void()>& on_thread_start);

// A process holds one copy of gort, for good. Two would each take the other's
// goroutines for plain threads, and wake waiters in the wrong tables.


// When this copy is loaded. Fatal if the process has another; otherwise keeps
// dlclose from unmapping the code that the runtime's threads and handlers run.
void CheckSingleCopy();

// The verdict that nothing can ever run again.


// For sysmon: ends the process if it is deadlocked, under Main.
void CheckForDeadlock();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_PROCESS_LIFECYCLE_H_
