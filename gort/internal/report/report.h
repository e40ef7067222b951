// Crash reports, and what the runtime shows to people outside the program. A
// report goes to standard error, with the stacks that GOTRACEBACK asks for, and
// ends the process with exit code 2. base/upcalls.h declares Fatal, the most
// common way to one.

#ifndef GORT_INTERNAL_REPORT_REPORT_H_
#define GORT_INTERNAL_REPORT_REPORT_H_

#include <csignal>
#include <string_view>

#include "gort/internal/base/clock.h"

namespace gort::internal {

// At start-up. Makes a fault below a goroutine's stack a report of stack
// overflow, and lets a stack walk recover from a fault.
void CatchStackOverflows();
// Lets walks recover from faults even if the program has since installed its
// own handlers, which still get every other fault. Unblocks the signals of
// faults on the calling thread, and returns its previous mask.
sigset_t CatchFaultsInWalks();
// Makes a `signal` that ends the process first call `Bubble::OnCrash`, if the
// thread is in a bubble. The two functions above do that too.
void CatchCrash(int signal);

// At start-up. Makes SIGQUIT a report, unless the program has set its action.
void ReportOnQuitSignal();

// For a thread that is about to exit. Lets a panic that is still unwinding be
// reported, and so decide the exit code.
void YieldToReport();

// Does not return if another thread is writing a report.
void StopIfDying();
// Whether the caller is the thread that is writing a report.
bool CallerIsDying();
// For when no descriptor is free. If the caller is dying, closes a few that no
// report can be going to, and returns whether it could.
bool FreeDescriptorsIfDying();

// Adds to what GOTRACEBACK asks for. Returns false for an unknown `level`.
bool SetTracebackLevel(std::string_view level);

// Takes over `fd`, which may be -1, as a second place for reports.
void ReplaceCrashOutput(int fd);

// At start-up. Fills `gort_layout`, by which debug/gort_gdb.py finds the
// goroutines in a process or a core file without debugging information.
void PublishLayout();

// For sysmon. With GODEBUG=schedtrace=N, prints the scheduler's state to
// standard error every N milliseconds; with scheddetail=1, a line for each P, M
// and G as well. Returns when it is next due.
Nanos PrintSchedTraceIfDue(Nanos now);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_REPORT_REPORT_H_
