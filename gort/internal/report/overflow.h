// Telling a stack overflow from any other fault.

#ifndef GORT_INTERNAL_REPORT_OVERFLOW_H_
#define GORT_INTERNAL_REPORT_OVERFLOW_H_

namespace gort::internal {

// Makes a fault below a goroutine's stack a report of stack overflow.
void CatchStackOverflows();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_REPORT_OVERFLOW_H_
