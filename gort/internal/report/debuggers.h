// What gdb and Valgrind need to be told.

#ifndef GORT_INTERNAL_REPORT_DEBUGGERS_H_
#define GORT_INTERNAL_REPORT_DEBUGGERS_H_

#include <cstddef>

namespace gort::internal {

// Fills `gort_layout`, by which debug/gort_gdb.py finds the goroutines in a
// process or a core file, with no need of debugging information.
void PublishLayout();

bool UnderValgrind();

// Valgrind then takes a jump to this stack for a switch, not for a huge frame.
// It does nothing without Valgrind.
void AnnounceStack(const std::byte* base, size_t size);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_REPORT_DEBUGGERS_H_
