#include "gort/internal/base/thread_locks.h"

#include <gnu/libc-version.h>
#include <link.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <span>

namespace gort::internal {
namespace {

struct Range {
  bool Contains(uintptr_t address) const { return address - begin < size; }

  uintptr_t begin = 0;
  uintptr_t size = 0;
};

// Written once, before there is an M. One each for libc, the loader and malloc.
constinit std::array<Range, 3> system_code = {};
constinit Range vdso_code;
constinit std::array<pthread_mutex_t, 2> no_loader = {};

// From the first to the last of the object's segments that have `flags`.
Range SegmentsOf(const dl_phdr_info& object, unsigned flags) {
  Range range;
  for (const auto& header : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
    if (header.p_type != PT_LOAD || (header.p_flags & flags) == 0) continue;
    const uintptr_t begin = object.dlpi_addr + header.p_vaddr;
    if (range.size == 0) range.begin = begin;
    range.size = begin + header.p_memsz - range.begin;
  }
  return range;
}

// glibc exports neither lock. But inside dl_iterate_phdr this thread holds the
// second, which is thus a recursive mutex in the loader's data that has our id
// and follows another recursive mutex. The third of that row is never held with
// it.
__attribute__((no_sanitize("address", "thread"))) void FindLoaderLocks(
    const dl_phdr_info& loader) {
  const pid_t self = gettid();
  for (const auto& header : std::span(loader.dlpi_phdr, loader.dlpi_phnum)) {
    if (header.p_type != PT_LOAD || (header.p_flags & PF_W) == 0) continue;
    for (size_t at = 0; at + sizeof no_loader <= header.p_memsz;
         at += alignof(pthread_mutex_t)) {
      auto* pair = reinterpret_cast<pthread_mutex_t*>(loader.dlpi_addr +
                                                      header.p_vaddr + at);
      if (pair[0].__data.__kind == PTHREAD_MUTEX_RECURSIVE_NP &&
          pair[1].__data.__kind == PTHREAD_MUTEX_RECURSIVE_NP &&
          pair[1].__data.__owner == self) {
        loader_locks = pair;
        return;
      }
    }
  }
}

int VisitObject(dl_phdr_info* object, size_t /*size*/, void* /*unused*/) {
  // The program itself, with whatever is linked into it, must stay pausable.
  if (*object->dlpi_name == '\0') return 0;
  const Range whole = SegmentsOf(*object, PF_R);
  const uintptr_t loader = getauxval(AT_BASE);
  const std::array landmarks = {
      reinterpret_cast<uintptr_t>(gnu_get_libc_version()), loader,
      reinterpret_cast<uintptr_t>(&std::malloc)};
  for (size_t i = 0; i < landmarks.size(); ++i) {
    if (whole.Contains(landmarks[i]))
      system_code[i] = SegmentsOf(*object, PF_X);
  }
  if (whole.Contains(getauxval(AT_SYSINFO_EHDR))) vdso_code = whole;
  if (whole.Contains(loader)) FindLoaderLocks(*object);
  return 0;
}

}  // namespace

constinit pthread_mutex_t* loader_locks = no_loader.data();

void InitThreadLocks() {
  FindLockFunctions();
  dl_iterate_phdr(&VisitObject, nullptr);
}

bool InVdso(uintptr_t pc) { return vdso_code.Contains(pc); }

bool InSystemLibrary(uintptr_t pc) {
  return std::ranges::any_of(system_code,
                             [&](Range code) { return code.Contains(pc); });
}

}  // namespace gort::internal
