// Dying reliably. The thread that reports a failure may be pinned, hold any
// lock, be in a signal handler or a forked child, or have no memory left. So it
// allocates nothing, and if it faults or stalls the process ends all the same.

#ifndef GORT_INTERNAL_REPORT_CRASH_H_
#define GORT_INTERNAL_REPORT_CRASH_H_

#include <string_view>

namespace gort::internal {

// Returns on one thread, once; any other stops here. From then on no goroutine
// is resumed. With `dump_core` the end will be SIGABRT, not exit code 2.
void BeginDying(bool dump_core);

// Writes to standard error, which counts as progress.
void WriteCrashText(std::string_view text);

// Runs no exit handler, not even a sanitizer's.
[[noreturn]] void FinishDying();

// Does not return if another thread is dying.
void StopIfDying();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_REPORT_CRASH_H_
