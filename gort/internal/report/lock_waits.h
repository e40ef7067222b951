// Who waits for whose lock, and what follows from that.

#ifndef GORT_INTERNAL_REPORT_LOCK_WAITS_H_
#define GORT_INTERNAL_REPORT_LOCK_WAITS_H_

#include "gort/internal/base/printer.h"

namespace gort::internal {

// Prints a line for each cycle of goroutines that wait for each other's locks,
// and for each goroutine that has ended with a lock that another waits for:
//
//   lock cycle: goroutine 18 -> goroutine 19 -> goroutine 18
//   goroutine 7 has ended, and still holds a lock
//
// A blank line comes before the first. It does not call malloc.
void PrintLockFindings(Printer& out);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_REPORT_LOCK_WAITS_H_
