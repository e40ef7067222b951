#include "gort/testing/synctest.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "gort/internal/base/clock.h"
#include "gort/internal/base/upcalls.h"
#include "gort/testing/internal/bubble.h"
#include "gort/testing/internal/diagnosis.h"
#include "gort/testing/internal/run_log.h"
#include "gtest/gtest-spi.h"
#include "gtest/gtest.h"

namespace gort::synctest {
namespace {

using ::gort::internal::TestBubble;

// GoogleTest keeps its traces, and the reporter that gets each result, for each
// thread, and gort makes that each goroutine. This gives every goroutine of a
// bubble a reporter that passes results to the caller of Test's, with the
// caller's traces added.
class ResultRelay final : public internal::GoroutineWrapper,
                          public std::enable_shared_from_this<ResultRelay> {
 public:
  // GoogleTest shows its traces only in the text of a result.
  ResultRelay() {
    testing::TestPartResultArray results;
    const testing::ScopedFakeTestPartResultReporter capture(&results);
    SUCCEED();
    const std::string_view text = results.GetTestPartResult(0).summary();
    traces_ = text.substr(std::min(text.find('\n'), text.size()));
  }

  // While `target` is null, as for a goroutine that outlives Test, results are
  // dropped.
  void SendTo(testing::TestPartResultReporterInterface* target) {
    target_ = target;
  }

  void Run(absl::FunctionRef<void()> function) override {
    const Reporter reporter(*this);
    function();
  }

 private:
  class Reporter final : public testing::ScopedFakeTestPartResultReporter {
   public:
    explicit Reporter(ResultRelay& relay)
        : ScopedFakeTestPartResultReporter(nullptr),
          relay_(relay.shared_from_this()) {}

    // GoogleTest calls it under its own mutex.
    void ReportTestPartResult(const testing::TestPartResult& result) override {
      testing::TestPartResultReporterInterface* target = relay_->target_;
      if (target == nullptr) return;
      target->ReportTestPartResult(
          {result.type(), result.file_name(), result.line_number(),
           (result.message() + relay_->traces_).c_str()});
    }

   private:
    const std::shared_ptr<ResultRelay> relay_;
  };

  std::string traces_;
  std::atomic<testing::TestPartResultReporterInterface*> target_ = nullptr;
};

TestBubble& OwnBubble() {
  TestBubble* bubble = TestBubble::Current();
  if (bubble == nullptr) internal::ThrowPanic("goroutine is not in a bubble");
  return *bubble;
}

}  // namespace

void Test(absl::FunctionRef<void()> body, const char* file, int line) {
  TestBubble::RefuseNesting();
  const auto relay = std::make_shared<ResultRelay>();
  // This is the one kind of reporter that passes results to the one it
  // replaces.
  testing::internal::HasNewFatalFailureHelper callers_reporter;
  relay->SendTo(&callers_reporter);
  const internal::RunPlan plan = {
      .seed = static_cast<uint64_t>(internal::RealNow()),
      .caller_is_goroutine = internal::ThisThread().goroutine != nullptr,
      .wrapper = relay.get()};
  internal::RunResult result;
  TestBubble::Run(body, plan, result, [&] {
    internal::ObjectNumbers numbers;
    ADD_FAILURE_AT(file, line)
        << Diagnose(result, plan, numbers) << DescribeStacks(result, plan);
  });
  relay->SendTo(nullptr);
}

void Wait() { OwnBubble().AwaitOthersBlocked(); }

std::string LiveChannels() { return OwnBubble().DescribeLiveChannels(); }

}  // namespace gort::synctest
