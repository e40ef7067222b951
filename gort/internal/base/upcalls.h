// Every call that a layer makes to one above it. Each is declared here and
// defined above, so the linker binds it and no header points up.

#ifndef GORT_INTERNAL_BASE_UPCALLS_H_
#define GORT_INTERNAL_BASE_UPCALLS_H_

#include "gort/internal/base/arch.h"

struct ucontext_t;

namespace gort::internal {

struct Goroutine;
struct ThreadState;

// In process/. Starts the runtime, unless it has started.
void EnsureStarted();

// In libc/, and null where that is not linked. Called as the runtime starts.
// The build gives the linker this name, to keep all of that library.
[[gnu::weak]] void StartLibcLocks() asm("gort_libc_locks");

// In process/. Called before and after a plain thread's wait, other than a
// sleep, once the process is exiting. If that is the exiting thread, goroutines
// run meanwhile.
void BeginWaitAtExit();
void EndWaitAtExit();

// In process/. For the pause signal's handler, outside the runtime's code, once
// the process is exiting. Holds the thread while goroutines are stopped.
// Returns false if this is no place to pause it.
bool StopForExit(ThreadState& thread, ucontext_t& interrupted);

// In report/. Prints `fatal error: `, the text and the stacks that GOTRACEBACK
// asks for, and exits with 2. In a bubble that takes failures it ends only the
// run, so report misuse with no runtime lock held.
[[noreturn, gnu::cold]] void Fatal(const char* text);

// In report/. Like `Fatal`, for a program that cannot go on as a whole: prints
// the stacks of all goroutines.
[[noreturn]] void ReportDeadlock(const char* text);

// In report/. Keeps the caller's stack, at a throw that will leave `goroutine`.
void RecordThrow(const Goroutine& goroutine);

// In report/. For the handler that caught what left a goroutine. Returns only
// in a bubble.
void ReportPanic();

// In report/. For an M's signal handlers: walks the interrupted stack, if a
// dump wants it. Returns true if one did, and the thread was found not to hold
// the unwinder's lock.
bool AnswerStackRequest(const ThreadState& thread);

// In gort/panic.cc. Throws `Panic(text)`.
[[noreturn, gnu::cold]] void ThrowPanic(const char* text);

// Throws what Go does at the use of a nil pointer.
[[noreturn, gnu::cold]] void ThrowNilDereference();

// Every public handle uses its pointer, plain or smart, through one of these
// two, so that a null handle panics.
template <typename Pointer>
const Pointer& NotNil(const Pointer& pointer) {
  if (!pointer) ThrowNilDereference();
  return pointer;
}

// The copy keeps the object alive through a call that waits, even if the handle
// is reassigned meanwhile.
template <typename Pointer>
Pointer Retain(const Pointer& pointer) {
  return NotNil(pointer);
}

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_UPCALLS_H_
