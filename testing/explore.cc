// One call of Explore: it makes runs until one fails, and then replays that
// run, shrinks its schedule and describes it.

#include "gort/testing/explore.h"

#include <algorithm>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/printer.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/report/snapshot.h"
#include "gort/panic.h"
#include "gort/testing/internal/bubble.h"
#include "gort/testing/internal/diagnosis.h"
#include "gort/testing/internal/exhaustive.h"
#include "gort/testing/internal/run_log.h"
#include "gort/testing/internal/schedule.h"
#include "gort/testing/internal/strategy.h"
#include "gtest/gtest-spi.h"
#include "gtest/gtest.h"

namespace gort::internal {
namespace {

using ::gort::synctest::ExploreOptions;
using ::gort::synctest::Failure;

// Makes a failed GoogleTest expectation end the explored run that it is in.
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

// While any call of Explore lasts, the process has that reporter and our signal
// handlers. GoogleTest has one reporter for all threads, and no way to pass a
// result on. So results from elsewhere are kept, and the last call to end
// reports them.
constinit std::mutex mutex;  // Guards the next three.
constinit int calls = 0;
constinit std::optional<testing::TestPartResultArray> others;
constinit std::optional<Reporter> reporter;

void BeginCall() {
  const std::lock_guard hold(mutex);
  if (++calls == 1) reporter.emplace(others.emplace());
  CatchCrashes();
}

void EndCall() {
  const std::lock_guard hold(mutex);
  if (--calls > 0) return;
  StopCatchingCrashes();
  reporter.reset();
  for (int i = 0; i < others->size(); ++i) {
    const testing::TestPartResult& result = others->GetTestPartResult(i);
    GTEST_MESSAGE_AT_(result.file_name(), result.line_number(),
                      result.message(), result.type());
  }
  others.reset();
}

// A body that varies may repeat a failure by chance, so it is replayed often.
constexpr int64_t kMostReplays = 16;
constexpr int64_t kMostReplayedSteps = 100'000;
constexpr size_t kLongestPrintedSchedule = 200;
// With the default `max_steps`, a run that is still at work gets this many.
constexpr int64_t kOvertime = 1'000'000;
// The first wait in the kernel may be a slow call that will return by itself,
// and to go on meanwhile would spoil replays. Once one has outlasted the long
// grace, the body evidently has such waits, and each would cost as much.
constexpr Nanos kShortKernelGrace = 400 * kMicrosecond;
// The whole search makes this many runs before the bounded ones join in.
constexpr int64_t kHeadStart = 100;

// Such as "1 run" or "2 runs".
std::string Count(int64_t count, const char* noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

// A sentence about what a schedule does, or nothing if there is no schedule.
std::string HowToUse(const std::string& schedule, const char* effect) {
  if (schedule.empty()) return "";
  return schedule.size() <= kLongestPrintedSchedule
             ? "GORT_SCHEDULE=" + schedule + effect
             : std::string("The report's `schedule`") + effect;
}

class Explorer {
 public:
  Explorer(const ExploreOptions& options, absl::FunctionRef<void()> body)
      : options_(options), body_(body) {}

  // Runs on a goroutine of its own, once.
  synctest::Report Explore(const std::optional<Schedule>& schedule) &&;

 private:
  // How to make a run: by a search, or else by a schedule, or else by its seed.
  struct RunSpec {
    uint64_t seed;
    ExhaustiveSearch* search = nullptr;
    const Schedule* schedule = nullptr;
    RandomStrategy::Mode mode = RandomStrategy::Mode::kAnyTimer;
    std::optional<int64_t> locate = {};  // See `RunPlan`.
  };

  void TrySeeds();
  void TryAllSchedules();
  // Makes the search's next run. Returns whether it has more to make.
  bool Search(ExhaustiveSearch& search);
  bool WantsMoreRuns() const;
  // The run is a replay of `found_`, unless that is the `result`.
  void Run(const RunSpec& spec, RunResult& result);

  // These concern `found_`.
  bool IsNew(std::vector<Failure>& list);
  void Excuse();
  void NoteFailure(const RunSpec& spec, bool replays);
  std::string ReplayFailure(RunSpec spec);

  const ExploreOptions options_;
  const absl::FunctionRef<void()> body_;
  const bool caller_is_goroutine_ = ThisThread().goroutine != nullptr;
  Nanos kernel_grace_ = RunPlan().kernel_grace;
  synctest::Report report_;
  // The position of each distinct failure in either of the report's lists.
  std::map<std::pair<const std::vector<Failure>*, RunResult::Signature>, size_t>
      known_;
  RunResult found_;  // Of the latest run of the search.
};

synctest::Report Explorer::Explore(const std::optional<Schedule>& schedule) && {
  report_.seed = options_.seed;
  if (schedule) {
    report_.seed = schedule->seed.value_or(options_.seed);
    const RunSpec spec = {.seed = report_.seed,
                          .schedule = &*schedule,
                          .locate = schedule->Steps()};
    Run(spec, found_);
    report_.runs = 1;
    if (found_.failed()) NoteFailure(spec, /*replays=*/false);
  } else {
    options_.exhaustive ? TryAllSchedules() : TrySeeds();
  }
  for (const Failure& failure : report_.excused) {
    WriteToStderr(absl::StrCat(
        "gort: Explore excused ", Count(failure.count, "run"),
        " in which a time-out fired early, before this ", failure.message,
        "If that time-out is no guard against a hang, count these failures "
        "with `.guard = time::Duration::max()`.\n"));
  }
  return std::move(report_);
}

void Explorer::TrySeeds() {
  for (uint64_t seed = options_.seed; WantsMoreRuns(); ++seed) {
    ++report_.runs;
    if (!report_.failed) report_.seed = seed;
    RunSpec spec = {seed};
    Run(spec, found_);
    if (found_.by_guard) {
      // If the seed were just dropped, few runs of a long test would get far.
      Excuse();
      spec.mode = RandomStrategy::Mode::kNearTimers;
      Run(spec, found_);
    }
    if (found_.failed()) NoteFailure(spec, /*replays=*/true);
  }
}

// Two searches take turns. The whole one finishes in the fewest runs, but while
// it is unfinished it has varied only the ends of runs. The other deepens: it
// tries all schedules with no preemption, then with one, and so on. Most bugs
// need very few, so it has found them if `runs` is too small for the first.
void Explorer::TryAllSchedules() {
  const int bound = options_.max_preemptions.value_or(INT_MAX);
  int& covered = report_.preemptions_covered;
  ExhaustiveSearch whole(options_, found_.log);
  std::optional<ExhaustiveSearch> shallow;
  ExploreOptions next_depth = options_;
  int depth = 0;
  bool more = true;
  while (WantsMoreRuns() && (more = Search(whole))) {
    if (depth == bound || !WantsMoreRuns() ||
        report_.runs < std::min(kHeadStart, options_.runs / 4)) {
      continue;
    }
    next_depth.max_preemptions = depth;
    if (!shallow) shallow.emplace(next_depth, found_.log);
    if (Search(*shallow)) continue;
    if (shallow->complete()) covered = depth;
    shallow.reset();
    ++depth;
  }
  report_.exhausted = !more && whole.complete();
  if (report_.exhausted) covered = bound;
  if (report_.exhausted || report_.failed) return;
  WriteToStderr(absl::StrCat(
      "gort: Explore's search is not exhaustive: ",
      more ? absl::StrCat("its ", report_.runs, " runs are used up")
           : "a run was too long, did not repeat itself, waited for something "
             "outside the bubble, or used locks that are not scheduled",
      covered < 0 ? ""
                  : ". It tried every schedule with at most " +
                        Count(covered, "preemption"),
      ".\n"));
}

bool Explorer::Search(ExhaustiveSearch& search) {
  ++report_.runs;
  Run({.seed = options_.seed, .search = &search}, found_);
  if (found_.waited_for_outside || found_.shared_foreign_locks) {
    search.NoteIncomplete();
  }
  const Verdict verdict = found_.verdict;
  const bool more = search.Advance(/*cut_short=*/found_.failed() &&
                                   verdict != Verdict::kDeadlock &&
                                   verdict != Verdict::kLeak);
  // After `max_steps` it was not the search that chose a distant timer.
  if (found_.by_guard && found_.steps < options_.max_steps) {
    Excuse();
  } else if (found_.failed()) {
    const Schedule schedule = Schedule::Of(found_);
    NoteFailure({.seed = options_.seed, .schedule = &schedule},
                /*replays=*/found_.log.whole());
  }
  return more;
}

// A stuck run has taken long, and may have left a goroutine behind that spoils
// the next.
bool Explorer::WantsMoreRuns() const {
  return report_.runs < options_.runs &&
         (!report_.failed ||
          (options_.keep_going && found_.verdict != Verdict::kStuck &&
           !found_.left_goroutines));
}

void Explorer::Run(const RunSpec& spec, RunResult& result) {
  const auto run_with = [&](auto&& strategy) {
    const RunPlan plan = {
        .explores = true,
        .strategy = &strategy,
        .seed = spec.seed,
        .seed_replays = spec.search == nullptr && spec.schedule == nullptr,
        .max_steps = options_.max_steps,
        .overtime =
            options_.max_steps == ExploreOptions().max_steps ? kOvertime : 0,
        .early_timers = options_.early_timers,
        .guard = ToNanos(options_.guard),
        .linger = ToNanos(options_.linger),
        .patience = ToNanos(options_.patience),
        .waits_for_outside = &result == &found_ || found_.waited_for_outside,
        .kernel_grace = kernel_grace_,
        .outruns_outside = options_.early_timers &&
                           spec.mode != RandomStrategy::Mode::kNearTimers,
        .caller_is_goroutine = caller_is_goroutine_,
        .locate = spec.locate};
    TestBubble::Run(body_, plan, result);
  };
  if (spec.search != nullptr) {
    run_with(*spec.search);
  } else if (spec.schedule != nullptr) {
    run_with(ReplayStrategy(*spec.schedule, options_.max_steps));
  } else {
    run_with(RandomStrategy(spec.seed, options_.max_steps, spec.mode));
  }
  if (result.waited_in_kernel) kernel_grace_ = kShortKernelGrace;
}

// Counts the failure in `list`. If it is the first of its kind, it gets a new
// entry at the end.
bool Explorer::IsNew(std::vector<Failure>& list) {
  const auto [known, is_new] =
      known_.try_emplace({&list, found_.MakeSignature()}, list.size());
  if (is_new) list.push_back({.seed = found_.plan.seed});
  ++list[known->second].count;
  return is_new;
}

void Explorer::Excuse() {
  ++report_.discarded;
  if (!IsNew(report_.excused)) return;
  Failure& first = report_.excused.back();
  first.schedule = ScheduleText(found_);
  first.message = absl::StrCat(
      absl::StripTrailingAsciiWhitespace(found_.message), "\n",
      found_.plan.seed_replays
          ? absl::StrCat("The first had GORT_SEED=", first.seed, ". ")
          : "",
      HowToUse(first.schedule, " shows its steps."), "\n");
}

void Explorer::NoteFailure(const RunSpec& spec, bool replays) {
  if (!IsNew(report_.failures)) return;
  // Each replay of these would take long, or leave more goroutines or threads
  // behind.
  replays &= found_.verdict != Verdict::kStuck &&
             found_.verdict != Verdict::kOutsideUse && !found_.left_goroutines;
  const std::string difference = replays ? ReplayFailure(spec) : "";
  // A run that is out of steps counts only if it was fair.
  if (replays && difference.empty() && found_.verdict != Verdict::kOutOfSteps &&
      found_.verdict != Verdict::kRace && !found_.waited_for_outside &&
      found_.log.whole()) {
    Shrink(found_, [&](const Schedule& schedule, bool locate, RunResult& run) {
      RunSpec trial = {.seed = spec.seed, .schedule = &schedule};
      if (locate) trial.locate = schedule.Steps();
      Run(trial, run);
    });
  }

  Failure& failure = report_.failures.back();
  failure.schedule = ScheduleText(found_);
  const Diagnosis diagnosis = Diagnose(found_);
  std::string& text = failure.message = diagnosis.summary + "\n";
  if (!difference.empty()) {
    absl::StrAppend(&text, "This run could not be repeated: a replay ",
                    difference,
                    ". The body depends on something that varies, such as a "
                    "random generator of its own, real time, or state that an "
                    "earlier run has changed. If a library sets itself up on "
                    "first use, use it once before Explore.\n");
  } else {
    if (spec.schedule == nullptr) {
      absl::StrAppend(&text, "GORT_SEED=", spec.seed, " replays this run.\n");
    }
    text += HowToUse(failure.schedule, " makes just the steps below.\n");
  }
  absl::StrAppend(&text, "Steps, with ",
                  Count(found_.log.Preemptions(), "preemption"), ":\n",
                  diagnosis.steps, diagnosis.stacks);
  if (std::exchange(report_.failed, true)) return;
  report_.message = failure.message;
  report_.schedule = failure.schedule;
}

// Replays the failure, which also finds the call sites of its steps. Returns
// how a replay differed, or nothing.
std::string Explorer::ReplayFailure(RunSpec spec) {
  const int64_t replays =
      std::clamp<int64_t>(kMostReplayedSteps / found_.steps, 1, kMostReplays);
  RunResult again;
  for (int64_t i = 0; i < replays; ++i) {
    spec.locate = i == 0 ? std::optional(found_.steps) : std::nullopt;
    Run(spec, again);
    if (i == 0) found_.log.AdoptSites(again.log);
    // The sanitizer reports each race only once.
    if (found_.verdict == Verdict::kRace) break;
    if (!again.failed()) return "passed";
    if (again.MakeSignature() != found_.MakeSignature()) {
      const std::string text = Diagnose(again).summary;
      return "failed in another way (" + text.substr(0, text.find('\n')) + ")";
    }
    // What a goroutine does on its return from the kernel has no fixed place in
    // the log.
    const size_t size = found_.log.entries().size();
    if (again.log.entries().size() != size ||
        (!found_.waited_in_kernel &&
         again.log.CommonPrefix(found_.log) != size)) {
      return "took other steps";
    }
    // It may name call sites, as LiveChannels does.
    if (i == 0) found_.message = again.message;
  }
  return "";
}

}  // namespace
}  // namespace gort::internal

namespace gort::synctest {
namespace {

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
  const auto schedule = internal::Schedule::Parse(actual.schedule);
  if (!schedule && !actual.schedule.empty()) {
    throw Panic("synctest: not a schedule from a report: " + actual.schedule);
  }
  internal::BeginCall();
  const absl::Cleanup end_call = internal::EndCall;
  internal::Explorer explorer(actual, body);
  Report report;
  internal::RunOnHiddenGoroutine(
      [&] { report = std::move(explorer).Explore(schedule); });
  return report;
}

}  // namespace gort::synctest
