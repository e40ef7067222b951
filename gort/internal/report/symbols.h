// What is known about a code address: its file, its symbol, and its source
// lines. All of it may be asked in a signal handler once the process is dying.

#ifndef GORT_INTERNAL_REPORT_SYMBOLS_H_
#define GORT_INTERNAL_REPORT_SYMBOLS_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "gort/internal/report/dwarf.h"

namespace gort::internal {

// An executable segment of the program or of a shared library.
struct Segment {
  std::string_view path;
  uintptr_t bias;  // An address in memory, less that in the ELF file.
  uintptr_t begin;
  uintptr_t end;
  uintptr_t file_offset;
};

// Calls `visit` if a segment holds `pc`.
void FindSegment(uintptr_t pc, absl::FunctionRef<void(const Segment&)> visit);

// The function's name, in `buffer`; or "?". Abseil leaves some names mangled.
std::string_view SymbolAt(uintptr_t pc, std::span<char> buffer);

// The calls that are active at `pc`, innermost first. They are never freed.
// Empty without debug information or libdw, or if reading fails. It allocates.
std::span<const SourceFrame> SourceFramesAt(uintptr_t pc);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_REPORT_SYMBOLS_H_
