#include <dlfcn.h>
#include <elf.h>
#include <link.h>

#include <cstdint>
#include <cstring>
#include <span>
#include <string>

#include "gort/internal/base/process_state.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/process/lifecycle.h"

namespace gort::internal {
namespace {

struct Search {
  const char* first = nullptr;   // The name of the first object with a copy.
  const char* in_use = nullptr;  // Of the one that this code is bound to.
};

[[gnu::no_sanitize_address]] bool HasOurNote(uintptr_t at,
                                             const Elf64_Phdr& segment) {
  const auto padded = [&](size_t size) {
    const size_t unit = segment.p_align == 8 ? 8 : 4;
    return (size + unit - 1) / unit * unit;
  };
  for (const uintptr_t end = at + segment.p_memsz;
       at + sizeof(Elf64_Nhdr) <= end;) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto* note = reinterpret_cast<const Elf64_Nhdr*>(at);
    if (note->n_namesz == sizeof "gort" &&
        std::memcmp(note + 1, "gort", sizeof "gort") == 0) {
      return true;
    }
    at += padded(sizeof *note + note->n_namesz) + padded(note->n_descsz);
  }
  return false;
}

int Visit(dl_phdr_info* object, size_t /*size*/, void* argument) {
  Search& search = *static_cast<Search*>(argument);
  for (const Elf64_Phdr& segment :
       std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    const uintptr_t begin = object->dlpi_addr + segment.p_vaddr;
    if (segment.p_type == PT_LOAD &&
        reinterpret_cast<uintptr_t>(&main_state) - begin < segment.p_memsz) {
      search.in_use = object->dlpi_name;
    } else if (segment.p_type == PT_NOTE && search.first == nullptr &&
               HasOurNote(begin, segment)) {
      search.first = object->dlpi_name;
    }
  }
  return 0;
}

std::string Describe(const char* name) {
  return *name == '\0' ? "the program" : name;
}

}  // namespace

// Objects come in the order of loading. A later copy does no harm if the loader
// has bound its symbols to the first.
void CheckSingleCopy() {
  Search search;
  dl_iterate_phdr(&Visit, &search);
  if (search.first != nullptr && search.first != search.in_use) {
    Fatal(("the process has two copies of gort, in " + Describe(search.first) +
           " and in " + Describe(search.in_use) +
           ": link both to the shared library (BUILD_SHARED_LIBS in CMake, "
           "linkstatic = False in Bazel)")
              .c_str());
  }
  if (*search.in_use != '\0') {
    dlopen(search.in_use, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  }
}

}  // namespace gort::internal
