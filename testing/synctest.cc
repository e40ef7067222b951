#include "gort/testing/synctest.h"

#include <cstdint>
#include <string>

#include "gort/internal/base/clock.h"
#include "gort/internal/base/upcalls.h"
#include "gort/testing/internal/diagnosis.h"
#include "gort/testing/internal/objects.h"
#include "gort/testing/internal/outcome.h"
#include "gort/testing/internal/test_bubble.h"
#include "gtest/gtest.h"

namespace gort::synctest {
namespace {

using ::gort::internal::TestBubble;

TestBubble& OwnBubble() {
  TestBubble* bubble = TestBubble::Current();
  if (bubble == nullptr) internal::ThrowPanic("goroutine is not in a bubble");
  return *bubble;
}

}  // namespace

void Test(absl::FunctionRef<void()> body, const char* file, int line) {
  TestBubble::RefuseNesting();
  const internal::RunPlan plan = {
      .seed = static_cast<uint64_t>(internal::RealNow())};
  internal::RunOutcome outcome;
  TestBubble::Run(body, plan, outcome, [&] {
    internal::ObjectNumbers numbers;
    ADD_FAILURE_AT(file, line)
        << Diagnose(outcome, plan, numbers) << DescribeStacks(outcome, plan);
  });
}

void Wait() { OwnBubble().AwaitOthersBlocked(); }

std::string LiveChannels() { return OwnBubble().DescribeLiveChannels(); }

}  // namespace gort::synctest
