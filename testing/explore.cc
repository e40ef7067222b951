#include "gort/testing/explore.h"

#include <cstdlib>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "gort/panic.h"
#include "gort/testing/internal/expectations.h"
#include "gort/testing/internal/explorer.h"
#include "gort/testing/internal/hidden_goroutine.h"
#include "gort/testing/internal/schedule.h"
#include "gort/testing/internal/test_bubble.h"

namespace gort::synctest {
namespace {

using ::gort::internal::Explorer;
using ::gort::internal::Schedule;

void Check(const ExploreOptions& options) {
  if (options.runs <= 0 || options.max_steps <= 0 ||
      options.patience.count() <= 0) {
    throw Panic("synctest: runs, max_steps and patience must be positive");
  }
  if (options.linger.count() < 0 || options.guard.count() < 0 ||
      options.max_preemptions.value_or(0) < 0) {
    throw Panic(
        "synctest: linger, guard and max_preemptions must not be negative");
  }
}

std::string Setting(const char* name) {
  const char* value = std::getenv(name);
  return std::string(absl::StripAsciiWhitespace(value == nullptr ? "" : value));
}

ExploreOptions WithEnvironment(ExploreOptions options) {
  if (const std::string seed = Setting("GORT_SEED"); !seed.empty()) {
    if (!absl::SimpleAtoi(seed, &options.seed)) {
      throw Panic(absl::StrCat("synctest: GORT_SEED is not a seed: ", seed));
    }
    options.runs = 1;
    options.exhaustive = false;
    options.schedule = "";
  }
  if (std::string schedule = Setting("GORT_SCHEDULE"); !schedule.empty()) {
    options.schedule = std::move(schedule);
  }
  return options;
}

}  // namespace

Report Explore(const ExploreOptions& options, absl::FunctionRef<void()> body) {
  internal::TestBubble::RefuseNesting();
  Check(options);
  const ExploreOptions actual = WithEnvironment(options);
  const std::optional<Schedule> schedule = Schedule::Parse(actual.schedule);
  if (!schedule && !actual.schedule.empty()) {
    throw Panic("synctest: not a schedule from a report: " + actual.schedule);
  }
  const internal::ExpectationInterceptor interceptor;
  Report report;
  internal::RunOnHiddenGoroutine([&] {
    Explorer explorer(actual, body);
    if (schedule) {
      report = std::move(explorer).Replay(*schedule);
    } else if (actual.exhaustive) {
      report = std::move(explorer).TryAllSchedules();
    } else {
      report = std::move(explorer).TrySeeds();
    }
  });
  return report;
}

}  // namespace gort::synctest
