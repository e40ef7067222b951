// Starting the runtime with options. upcalls.h's EnsureStarted has the
// defaults.

#ifndef GORT_INTERNAL_PROCESS_START_H_
#define GORT_INTERNAL_PROCESS_START_H_

#include <functional>

namespace gort::internal {

// The body of gort::StartRuntime. Returns false if the runtime had started.
bool StartWith(bool handle_signals,
               const std::function<void()>& on_thread_start);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_PROCESS_START_H_
