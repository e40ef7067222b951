// Starting the runtime, and Main. The runtime starts on first use, and is never
// destroyed.

#ifndef GORT_INTERNAL_PROCESS_LIFECYCLE_H_
#define GORT_INTERNAL_PROCESS_LIFECYCLE_H_

#include <functional>

#include "absl/functional/function_ref.h"

namespace gort::internal {

// The body of gort::StartRuntime. Returns false if the runtime had started.
bool StartWith(bool handle_signals,
               const std::function<void()>& on_thread_start);

// The body of gort::Main.
int RunMain(absl::FunctionRef<int()> fn);

// Installs the runtime's handler for `signal` again, if it has one and has
// started. For a caller that has restored an action from before the start.
void ResumeHandling(int signal);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_PROCESS_LIFECYCLE_H_
