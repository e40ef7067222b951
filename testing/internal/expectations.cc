#include "gort/testing/internal/expectations.h"

#include <mutex>
#include <optional>

#include "absl/strings/str_cat.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/report/snapshot.h"
#include "gort/testing/internal/test_bubble.h"
#include "gtest/gtest-spi.h"
#include "gtest/gtest.h"

namespace gort::internal {
namespace {

class Reporter final : public testing::ScopedFakeTestPartResultReporter {
 public:
  explicit Reporter(testing::TestPartResultArray& others)
      : ScopedFakeTestPartResultReporter(INTERCEPT_ALL_THREADS, &others) {}

  // Under GoogleTest's own mutex, so it must not park.
  void ReportTestPartResult(const testing::TestPartResult& result) override {
    TestBubble* bubble = TestBubble::Current();
    if (bubble == nullptr || !bubble->explores() || result.skipped()) {
      ScopedFakeTestPartResultReporter::ReportTestPartResult(result);
    } else if (result.failed()) {
      const char* file = result.file_name();
      bubble->FailRun(
          Verdict::kExpectation,
          absl::StrCat("failed expectation at ", file == nullptr ? "?" : file,
                       ":", result.line_number(), "\n", result.message()),
          SnapshotOfCaller());
    }
  }
};

void ReportAgain(const testing::TestPartResult& result) {
  GTEST_MESSAGE_AT_(result.file_name(), result.line_number(), result.message(),
                    result.type());
}

constinit std::mutex mutex;
constinit int interceptors = 0;
constinit std::optional<testing::TestPartResultArray> others;
constinit std::optional<Reporter> reporter;

}  // namespace

ExpectationInterceptor::ExpectationInterceptor() {
  const std::lock_guard hold(mutex);
  if (++interceptors == 1) reporter.emplace(others.emplace());
}

ExpectationInterceptor::~ExpectationInterceptor() {
  const std::lock_guard hold(mutex);
  if (--interceptors > 0) return;
  reporter.reset();
  for (int i = 0; i < others->size(); ++i) {
    ReportAgain(others->GetTestPartResult(i));
  }
  others.reset();
}

}  // namespace gort::internal
