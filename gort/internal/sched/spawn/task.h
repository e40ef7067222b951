// A goroutine's life apart from scheduling: its making, its function, its end.

#ifndef GORT_INTERNAL_SCHED_SPAWN_TASK_H_
#define GORT_INTERNAL_SCHED_SPAWN_TASK_H_

#include "gort/internal/sched/goroutine.h"

namespace gort::internal {

// Runs all of a goroutine's user code, unpinned.
void RunTask(Goroutine& goroutine);

// These are called pinned, with the caller's P or null. `sp` is where the
// goroutine last was.
void ReleaseStack(Processor* processor, Goroutine& goroutine, const void* sp);
void FreeGoroutine(Processor* processor, Goroutine& goroutine);

// Derives from nothing, so that only `catch (...)` can intercept it.
struct GoexitSignal {
  explicit GoexitSignal(bool exiting);
  ~GoexitSignal();

  bool repeated;          // The goroutine was exiting already.
  bool received = false;  // By the runtime, which carries it out.
};

[[noreturn]] void ThrowGoexit();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_SPAWN_TASK_H_
