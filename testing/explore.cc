#include "gort/testing/explore.h"

#include <cstdlib>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/wait_reason.h"
#include "gort/panic.h"
#include "gort/testing/internal/expectations.h"
#include "gort/testing/internal/test_bubble.h"

namespace gort::synctest {
namespace {

using ::gort::internal::TestBubble;

ExploreOptions Checked(ExploreOptions options) {
  if (options.runs <= 0 || options.max_steps <= 0 ||
      options.patience.count() <= 0) {
    throw Panic("synctest: runs, max_steps and patience must be positive");
  }
  const char* seed = std::getenv("GORT_SEED");
  if (seed == nullptr || *seed == '\0') return options;
  if (!absl::SimpleAtoi(seed, &options.seed)) {
    throw Panic(absl::StrCat("synctest: GORT_SEED is not a seed: ", seed));
  }
  options.runs = 1;
  return options;
}

Report Search(ExploreOptions options, absl::FunctionRef<void()> body) {
  Report report;
  for (; report.runs < options.runs && !report.failed; ++options.seed) {
    ++report.runs;
    report.seed = options.seed;
    TestBubble::Run(body, &options, [&](const std::string& failure) {
      report.failed = true;
      report.message = failure;
    });
  }
  return report;
}

// A thread would need two futex calls for each run, where a goroutine switches.
void RunOnHiddenGoroutine(absl::FunctionRef<void()> fn) {
  internal::EnsureStarted();
  internal::Waiter& caller =
      PrepareToPark(internal::WaitReason::kSynctestRun, nullptr);
  static constexpr internal::SpawnOptions kHidden = {.system = true};
  internal::Spawn(
      [fn, &caller] {
        fn();
        internal::RaceRelease(&caller);
        internal::Ready(caller);
      },
      &kHidden);
  internal::Park([] { return false; });
  internal::RaceAcquire(&caller);
}

}  // namespace

Report Explore(const ExploreOptions& options, absl::FunctionRef<void()> body) {
  TestBubble::RefuseNesting();
  const ExploreOptions checked = Checked(options);
  const internal::ExpectationInterceptor interceptor;
  Report report;
  RunOnHiddenGoroutine([&] { report = Search(checked, body); });
  return report;
}

}  // namespace gort::synctest
