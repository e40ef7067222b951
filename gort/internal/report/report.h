// Crash reports. Each report goes to standard error, with the stacks
// that GOTRACEBACK asks for, and ends the process with exit code 2.

#ifndef GORT_INTERNAL_REPORT_REPORT_H_
#define GORT_INTERNAL_REPORT_REPORT_H_

#include "absl/functional/function_ref.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/report/traceback.h"
#include "gort/internal/sched/goroutine.h"
#include <cstdint>
#include <string_view>

namespace gort::internal {

// From sysmon.
[[noreturn]] void ReportDeadlock(const char* text);

// For CaughtException. TakeThrow moves out the latest stack that RecordThrow
// kept for `goroutine`, if it still has one. AmendThrow replaces it, if it came
// after CountThrows returned `mark`.
bool TakeThrow(const Goroutine& goroutine, Traceback& traceback);
uint64_t CountThrows();
void AmendThrow(const Goroutine& goroutine, uint64_t mark,
                const Traceback& traceback);

// Makes SIGQUIT a report, unless the program has set its action.
void ReportOnQuitSignal();

// For a thread that is about to exit: lets a failure that is under way be
// reported, and decide the exit code.
void YieldToReport();

// Adds to what GOTRACEBACK asks for. Returns false for an unknown `level`.
bool SetTracebackLevel(std::string_view level);

// Dying reliably. The thread that reports a failure may be pinned, hold any
// lock, be in a signal handler or a forked child, or have no memory left. So it
// allocates only inside TryEvenIfDying, and if it faults or stalls elsewhere
// the process ends all the same.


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

// Telling a stack overflow from any other fault.


// Makes a fault below a goroutine's stack a report of stack overflow.
void CatchStackOverflows();

// What gdb needs to be told.


// Fills `gort_layout`, by which debug/gort_gdb.py finds the goroutines in a
// process or a core file, with no need of debugging information.
void PublishLayout();

// GODEBUG=schedtrace=N: the scheduler's state on standard error, every N
// milliseconds. With scheddetail=1, a line for each P, M and G.


// For sysmon.
class SchedTrace {
 public:
  SchedTrace();

  void PrintIfDue(Nanos now);
  Nanos next() const { return next_; }

 private:
  const Nanos period_;
  const bool detailed_;
  const Nanos began_ = RealNow();
  Nanos next_;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_REPORT_REPORT_H_
