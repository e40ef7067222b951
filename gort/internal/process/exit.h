// The end of the process. An exit begins when a thread calls exit, or when main
// or Main returns. That thread is the *exiting thread*, and always a plain one.
//
// Goroutines stop before each exit handler (a static's destructor is one), so
// that none races with it. They go on only while the exiting thread waits for
// them, which is known in three ways:
//
//  - It blocks in a gort call, and says so itself.
//  - It is stuck on a futex, as in a lock or a join. Sysmon sees that.
//  - One handler has taken very long. It may be polling, so sysmon lets them
//    run until the next.
//
// The last makes sure that no handler waits for ever for a stopped goroutine.

#ifndef GORT_INTERNAL_PROCESS_EXIT_H_
#define GORT_INTERNAL_PROCESS_EXIT_H_

#include "gort/internal/base/clock.h"

namespace gort::internal {

// Once the runtime has started. Until then there is nothing to stop.
void StopGoroutinesAtExit();
// Whether that was called, and not before a fork.
bool RuntimeRunsHere();

// On a thread that is in exit, before its first handler and between the others.
// Returns with goroutines stopped. If another thread is in exit, it waits for
// that one to end the process.
void BeforeExitHandler();

bool IsExitingThread();

// On Main's goroutine, as it ends: no other is resumed from now on.
void EndMain();
// Then on Main's caller: returns with goroutines stopped.
void ExitFromMain();

// For sysmon. Returns the latest time for the next call.
Nanos WatchExit(Nanos now);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_PROCESS_EXIT_H_
