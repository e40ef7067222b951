#include <unistd.h>

#include <cstdlib>

#include "gort/internal/base/race.h"
#include "gort/internal/process/exit.h"
#include "gort/internal/process/next_function.h"

namespace gort::internal {

// exit destroys its caller's thread-locals first. pthread_exit on the main
// thread does not destroy them.
void WatchMainThread() {
  struct Watch {
    ~Watch() { BeforeExitHandler(); }
  };
  if (gettid() != getpid()) return;
  [[maybe_unused]] static thread_local const Watch watch;
}

#ifndef GORT_NO_INTERPOSITION

// With -static the linker prefers libc's definitions to these weak ones.
[[noreturn]] GORT_INTERNAL_WEAK void Exit(int status) noexcept asm("exit");

void Exit(int status) noexcept {
  static constinit NextFunction<void(int)> next("exit");
  const auto libc_exit = next.get();
  BeforeExitHandler();
  libc_exit(status);
  __builtin_unreachable();
}

// TSan calls these before it is ready for instrumented code.
#ifndef GORT_INTERNAL_TSAN

namespace {

// Set inside __cxa_finalize, which runs one library's handlers: for dlclose, or
// at the very end of an exit.
constinit thread_local int finalizing = 0;

void OnHandler(void* /*unused*/) {
  if (finalizing == 0 || IsExitingThread()) BeforeExitHandler();
}

}  // namespace

[[gnu::weak]] void SanitizerAtExit() asm("__interceptor___cxa_atexit");
GORT_INTERNAL_OVER_SANITIZER int AtExit(void (*handler)(void*), void* argument,
                                        void* library) noexcept
    asm("__cxa_atexit");
GORT_INTERNAL_WEAK void Finalize(void* library) asm("__cxa_finalize");

// Handlers run in reverse order. The hook is the same library's, so dlclose
// removes both.
int AtExit(void (*handler)(void*), void* argument, void* library) noexcept {
  static constinit NextFunction<decltype(AtExit)> next("__cxa_atexit", nullptr,
                                                       &SanitizerAtExit);
  const int result = next.get()(handler, argument, library);
  if (result == 0) next.get()(&OnHandler, nullptr, library);
  return result;
}

void Finalize(void* library) {
  static constinit NextFunction<decltype(Finalize)> next("__cxa_finalize");
  ++finalizing;
  if (next.get() != nullptr) next.get()(library);
  --finalizing;
}

#endif  // GORT_INTERNAL_TSAN
#endif  // GORT_NO_INTERPOSITION

}  // namespace gort::internal
