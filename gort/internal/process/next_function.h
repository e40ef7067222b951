// For a function of libc's that gort defines again: the definition that it
// hides.

#ifndef GORT_INTERNAL_PROCESS_NEXT_FUNCTION_H_
#define GORT_INTERNAL_PROCESS_NEXT_FUNCTION_H_

#include <atomic>

#include "gort/internal/base/race.h"

// Weak, so that a program may define its own.
#define GORT_INTERNAL_WEAK [[gnu::used, gnu::weak]]

// For one that a sanitizer defines too. That is weak as well, and comes first
// on the link line.
#if defined(GORT_INTERNAL_TSAN) || defined(GORT_INTERNAL_ASAN)
#define GORT_INTERNAL_OVER_SANITIZER [[gnu::used]]
#else
#define GORT_INTERNAL_OVER_SANITIZER GORT_INTERNAL_WEAK
#endif

namespace gort::internal {

// `interceptor` is a sanitizer's second name for the function, or null. Returns
// null in a program that was linked with -static. Takes the loader's lock.
void* FindNextFunction(const char* name, void (*interceptor)());

template <typename Function>
class NextFunction {
 public:
  // `without_loader` stands in where the program was linked with -static.
  constexpr explicit NextFunction(const char* name,
                                  Function* without_loader = nullptr,
                                  void (*interceptor)() = nullptr)
      : name_(name),
        without_loader_(without_loader),
        interceptor_(interceptor) {}

  // Relaxed: the pointer is all that is published.
  Function* get() {
    void* found = found_.load(std::memory_order_relaxed);
    if (found == nullptr) {
      found = FindNextFunction(name_, interceptor_);
      if (found == nullptr) found = reinterpret_cast<void*>(without_loader_);
      found_.store(found, std::memory_order_relaxed);
    }
    return reinterpret_cast<Function*>(found);
  }

 private:
  const char* const name_;
  Function* const without_loader_;
  void (*const interceptor_)();
  std::atomic<void*> found_ = nullptr;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_PROCESS_NEXT_FUNCTION_H_
