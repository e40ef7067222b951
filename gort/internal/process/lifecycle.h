// Starting the runtime, and Main. The runtime starts on first use, and is never
// destroyed.

#ifndef GORT_INTERNAL_PROCESS_LIFECYCLE_H_
#define GORT_INTERNAL_PROCESS_LIFECYCLE_H_

#include "absl/functional/function_ref.h"

namespace gort::internal {

// The body of gort::Main.
int RunMain(absl::FunctionRef<int()> fn);

// For whoever has put back an action that may date from before the start:
// installs the runtime's handler for `signal`, if it has one and has started.
void ResumeHandling(int signal);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_PROCESS_LIFECYCLE_H_
