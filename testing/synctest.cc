#include "gort/testing/synctest.h"

#include <string>

#include "gort/internal/base/fatal.h"
#include "gort/testing/internal/arena.h"
#include "gtest/gtest.h"

namespace gort::synctest {

using ::gort::internal::Arena;

void Test(absl::FunctionRef<void()> body, const char* file, int line) {
  Arena::RefuseNesting();
  Arena::Run(body, /*search=*/nullptr, [&](const std::string& failure) {
    ADD_FAILURE_AT(file, line) << failure;
  });
}

void Wait() {
  Arena* arena = Arena::Current();
  if (arena == nullptr) internal::ThrowPanic("goroutine is not in a bubble");
  arena->AwaitOthersBlocked();
}

}  // namespace gort::synctest
