// Walking the stack of a goroutine that is not running.

#ifndef GORT_INTERNAL_SCHED_STACK_UNWIND_H_
#define GORT_INTERNAL_SCHED_STACK_UNWIND_H_

#include <link.h>
#include <unwind.h>

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "gort/internal/base/race.h"

// Defined in switch_*.S. Calls _Unwind_Backtrace from a frame whose unwind
// rules say that its caller is the stack suspended at `sp`. The first step is
// for that frame itself.
extern "C" void gort_unwind_suspended(_Unwind_Trace_Fn step, void* argument,
                                      const void* sp);
// Calls `fn(argument, sp)`. Meanwhile the caller's stack looks suspended at
// `sp`.
extern "C" void gort_call_suspended(void* argument,
                                    void (*fn)(void*, const void*));

namespace gort::internal {

// Calls `visit` for each loaded object, until it returns true.
inline void SearchObjects(absl::FunctionRef<bool(const dl_phdr_info&)> visit) {
  const RaceHidden hidden;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* argument) -> int {
        return (*static_cast<decltype(visit)*>(argument))(*object);
      },
      &visit);
}

// Some unwinders take the loader's lock, which a paused thread may hold. It is
// recursive, so whoever will walk while a P waits for that takes it first, with
// this.
inline void WithLoaderLock(absl::FunctionRef<void()> fn) {
  SearchObjects([&](const dl_phdr_info&) { return fn(), true; });
}

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_STACK_UNWIND_H_
