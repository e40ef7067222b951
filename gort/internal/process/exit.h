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

// How gort learns that an exit has begun. libc has no hook for that, and a
// handler of gort's own would run after those that were registered later. So:
//
//  - `__cxa_atexit`, which is behind atexit and every static's destructor, is
//    interposed to put a hook in front of each handler. That covers every way
//    into exit, such as `err`, from every thread.
//  - `exit` is interposed, and the main thread has a thread_local with a
//    destructor. These come before libc takes the first handler off its list,
//    so that of two threads which exit at once only one runs handlers.


// When gort is loaded: watches for the main thread's exit, and for its end by
// pthread_exit. Does nothing on another thread.
void WatchMainThread();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_PROCESS_EXIT_H_
