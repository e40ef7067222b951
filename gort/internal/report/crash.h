// Dying reliably. The thread that reports a failure may be pinned, hold any
// lock, be in a signal handler or a forked child, or have no memory left. So it
// allocates only inside TryEvenIfDying, and if it faults or stalls elsewhere
// the process ends all the same.

#ifndef GORT_INTERNAL_REPORT_CRASH_H_
#define GORT_INTERNAL_REPORT_CRASH_H_

#include <string_view>

#include "absl/functional/function_ref.h"

namespace gort::internal {

// Returns on one thread, once; any other stops here. From then on no goroutine
// is resumed. With `dump_core` the end will be SIGABRT, not exit code 2.
void BeginDying(bool dump_core);

// Writes to standard error and the crash output. A report that writes nothing
// for five seconds is abandoned.
void WriteCrashText(std::string_view text);

bool CallerIsDying();

// For the dying thread, when no descriptor is free: closes a few that no report
// can be going to.
void FreeSomeDescriptors();

// Calls `fn`, which may allocate. If the caller is dying, and `fn` faults or
// stalls, it is abandoned and the report goes on; later calls then do nothing.
// It does nothing either if it cannot handle signals, in a forked child, or
// under TSan. The caller has moved off the signal stack, if it was there.
void TryEvenIfDying(absl::FunctionRef<void()> fn);

// Takes over `fd`, which may be -1, as the crash output.
void ReplaceCrashOutput(int fd);

// Runs no exit handler, not even a sanitizer's.
[[noreturn]] void FinishDying();

// Does not return if another thread is dying.
void StopIfDying();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_REPORT_CRASH_H_
