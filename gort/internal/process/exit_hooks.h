// How gort learns that an exit has begun. libc has no hook for that, and a
// handler of gort's own would run after those that were registered later. So:
//
//  - `__cxa_atexit`, which is behind atexit and every static's destructor, is
//    interposed to put a hook in front of each handler. That covers every way
//    into exit, such as `err`, from every thread.
//  - `exit` is interposed, and the main thread has a thread_local with a
//    destructor. These come before libc takes the first handler off its list,
//    so that of two threads which exit at once only one runs handlers.

#ifndef GORT_INTERNAL_PROCESS_EXIT_HOOKS_H_
#define GORT_INTERNAL_PROCESS_EXIT_HOOKS_H_

namespace gort::internal {

// When gort is loaded: watches for the main thread's exit, and for its end by
// pthread_exit. Does nothing on another thread.
void WatchMainThread();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_PROCESS_EXIT_HOOKS_H_
