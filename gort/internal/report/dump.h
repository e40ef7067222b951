// Goroutines as text, in Go's shape:
//
//   goroutine 7 [chan receive, 2 minutes]:
//   Worker()
//   	/srv/app+0x4a1f2
//   created by Serve() in goroutine 1
//   	/srv/app+0x4a3c0

#ifndef GORT_INTERNAL_REPORT_DUMP_H_
#define GORT_INTERNAL_REPORT_DUMP_H_

#include <string>
#include <string_view>

#include "gort/internal/base/printer.h"
#include "gort/internal/report/snapshot.h"

namespace gort::internal {

// One goroutine's block, ending in a newline; empty if it has ended. It may be
// parked, unstarted, running or the caller. Call it unpinned, with no runtime
// lock. It never parks.
std::string DescribeGoroutine(Goroutine& goroutine);

std::string Describe(const Snapshot& snapshot);

// Such as "runnable" or "chan receive".
std::string_view StateText(GoroutineStatus status, WaitReason reason);

// With `verbose`, the runtime's own frames too. Does not allocate.
void PrintSnapshot(Printer& out, const Snapshot& snapshot, bool verbose);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_REPORT_DUMP_H_
