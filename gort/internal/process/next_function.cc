#include "gort/internal/process/next_function.h"

#include <dlfcn.h>

#include "gort/internal/base/os.h"

namespace gort::internal {
namespace {

bool InThisObject(void* function) {
  Dl_info theirs = {};
  Dl_info ours = {};
  return dladdr(function, &theirs) != 0 &&
         dladdr(reinterpret_cast<void*>(&InThisObject), &ours) != 0 &&
         theirs.dli_fbase == ours.dli_fbase;
}

}  // namespace

// A sanitizer in another object is either the next, or has called us.
void* FindNextFunction(const char* name, void (*interceptor)()) {
  const ErrnoSaver saver;
  void* const function = reinterpret_cast<void*>(interceptor);
  if (function != nullptr && InThisObject(function)) return function;
  return dlsym(RTLD_NEXT, name);
}

}  // namespace gort::internal
