#include "gort/testing/synctest.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "gort/internal/base/clock.h"
#include "gort/internal/base/upcalls.h"
#include "gort/testing/internal/bubble.h"
#include "gort/testing/internal/diagnosis.h"
#include "gtest/gtest-spi.h"
#include "gtest/gtest.h"

namespace gort::synctest {
namespace {

using ::gort::internal::TestBubble;

// GoogleTest keeps its traces, and the reporter that gets each result, for each
// thread, and gort makes that each goroutine. This gives every goroutine of a
// bubble a reporter that passes results to the caller of Test's, with the
// caller's traces added.
class Relay final : public testing::ScopedFakeTestPartResultReporter {
 public:
  struct Caller {
    std::string traces;
    // Null once Test has returned. Any later results are dropped.
    std::atomic<testing::TestPartResultReporterInterface*> reporter;
  };

  explicit Relay(std::shared_ptr<Caller> caller)
      : ScopedFakeTestPartResultReporter(nullptr), caller_(std::move(caller)) {}

  // GoogleTest calls it under its own mutex.
  void ReportTestPartResult(const testing::TestPartResult& result) override {
    testing::TestPartResultReporterInterface* target = caller_->reporter;
    if (target == nullptr) return;
    target->ReportTestPartResult(
        {result.type(), result.file_name(), result.line_number(),
         (result.message() + caller_->traces).c_str()});
  }

 private:
  const std::shared_ptr<Caller> caller_;
};

// GoogleTest shows its traces only in the text of a result.
std::string CurrentTraces() {
  testing::TestPartResultArray results;
  const testing::ScopedFakeTestPartResultReporter capture(&results);
  SUCCEED();
  const std::string text = results.GetTestPartResult(0).summary();
  return text.substr(std::min(text.find('\n'), text.size()));
}

TestBubble& OwnBubble() {
  TestBubble* bubble = TestBubble::Current();
  if (bubble == nullptr) internal::ThrowPanic("goroutine is not in a bubble");
  return *bubble;
}

}  // namespace

void Test(absl::FunctionRef<void()> body, const char* file, int line) {
  TestBubble::RefuseNesting();
  const auto caller = std::make_shared<Relay::Caller>();
  caller->traces = CurrentTraces();
  // This is the one kind of reporter that passes results to the one it
  // replaces.
  testing::internal::HasNewFatalFailureHelper callers_reporter;
  caller->reporter = &callers_reporter;
  const auto relayed = [&](absl::FunctionRef<void()> function) {
    const Relay relay(caller);
    function();
  };
  const internal::GoroutineWrapper wrapper = relayed;
  const internal::RunPlan plan = {
      .seed = static_cast<uint64_t>(internal::RealNow()),
      .caller_is_goroutine = internal::ThisThread().goroutine != nullptr,
      .wrapper = &wrapper};
  internal::RunResult result;
  TestBubble::Run(body, plan, result, [&] {
    const internal::Diagnosis diagnosis = Diagnose(result);
    ADD_FAILURE_AT(file, line) << diagnosis.summary << diagnosis.stacks;
  });
  caller->reporter = nullptr;
}

void Wait() { OwnBubble().AwaitOthersBlocked(); }

std::string LiveChannels() { return OwnBubble().DescribeLiveChannels(); }

}  // namespace gort::synctest
