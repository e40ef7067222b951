#include "gort/testing/synctest.h"

#include <string>

#include "gort/internal/base/fatal.h"
#include "gort/testing/internal/test_bubble.h"
#include "gtest/gtest.h"

namespace gort::synctest {

using ::gort::internal::TestBubble;

void Test(absl::FunctionRef<void()> body, const char* file, int line) {
  TestBubble::RefuseNesting();
  TestBubble::Run(body, /*search=*/nullptr, [&](const std::string& failure) {
    ADD_FAILURE_AT(file, line) << failure;
  });
}

void Wait() {
  TestBubble* bubble = TestBubble::Current();
  if (bubble == nullptr) internal::ThrowPanic("goroutine is not in a bubble");
  bubble->AwaitOthersBlocked();
}

}  // namespace gort::synctest
