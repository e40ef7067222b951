// Reading an ELF file's debug information, with elfutils' libdw. That library
// is loaded on first use, so neither building nor running gort needs it.
//
// One thread at a time. It allocates, and needs some hundred KiB of stack.

#ifndef GORT_INTERNAL_REPORT_DWARF_H_
#define GORT_INTERNAL_REPORT_DWARF_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace gort::internal {

// A place in a function.
struct SourceFrame {
  std::string function = "?";
  std::string file;
  int line = 0;
};

// Whether `fd` is an ELF file that has a table of source lines. Unlike the
// rest, this needs no libdw and does not allocate.
bool HasLineTable(int fd);

class DebugInfo {
 public:
  // Null if the file has none, or there is no libdw. `fd` may then be closed.
  static std::unique_ptr<DebugInfo> Read(int fd);

  virtual ~DebugInfo() = default;

  // The calls that are active at an address in the file, innermost first. All
  // but the last were inlined.
  virtual std::vector<SourceFrame> FramesAt(uintptr_t address) = 0;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_REPORT_DWARF_H_
