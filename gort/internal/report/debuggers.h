// What gdb needs to be told.

#ifndef GORT_INTERNAL_REPORT_DEBUGGERS_H_
#define GORT_INTERNAL_REPORT_DEBUGGERS_H_

namespace gort::internal {

// Fills `gort_layout`, by which debug/gort_gdb.py finds the goroutines in a
// process or a core file, with no need of debugging information.
void PublishLayout();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_REPORT_DEBUGGERS_H_
