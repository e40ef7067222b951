// Crash reports. Each report goes to standard error, with the stacks
// that GOTRACEBACK asks for, and ends the process with exit code 2.

#ifndef GORT_INTERNAL_REPORT_REPORT_H_
#define GORT_INTERNAL_REPORT_REPORT_H_

#include <cstdint>
#include <string_view>

#include "gort/internal/report/traceback.h"
#include "gort/internal/sched/goroutine.h"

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

}  // namespace gort::internal

#endif  // GORT_INTERNAL_REPORT_REPORT_H_
