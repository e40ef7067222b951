// Every call that a layer makes to one above it. Each is declared here and
// defined above, so the linker binds it and no header points up.

#ifndef GORT_INTERNAL_BASE_UPCALLS_H_
#define GORT_INTERNAL_BASE_UPCALLS_H_

#include "gort/internal/base/arch.h"

namespace gort::internal {

struct Goroutine;
struct ThreadState;

// In process/. Starts the runtime, unless it has started.
void EnsureStarted();

// In report/. Prints `fatal error: `, the text and the stacks that GOTRACEBACK
// asks for, and exits with 2. In a bubble that takes failures it ends only the
// run, so report misuse with no runtime lock held.
[[noreturn, gnu::cold]] void Fatal(const char* text);

// In report/. Keeps the caller's stack, at a throw that will leave `goroutine`.
void RecordThrow(const Goroutine& goroutine);

// In report/. For the handler that caught what left `goroutine`. Returns only
// in a bubble.
void ReportPanic(Goroutine& goroutine);

// In report/. Perhaps from a signal handler.
[[noreturn]] void ReportStackOverflow(const Goroutine& goroutine);

// In report/. For an M's signal handlers: walks the interrupted stack, if a
// dump wants it.
void AnswerStackRequest(const ThreadState& thread);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_UPCALLS_H_
