// One call of Explore: it makes runs until one fails, and then replays that
// run, shrinks its schedule and describes it.

#include "gort/testing/explore.h"

#include <algorithm>
#include <array>
#include <climits>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/printer.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/signals.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/report/snapshot.h"
#include "gort/internal/report/traceback.h"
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

// While any call of Explore lasts, the process has two things of ours: a
// reporter, which makes a failed GoogleTest expectation end the explored run
// that it is in, and signal handlers, which say how to replay a crash.
//

// GoogleTest has one reporter for all threads, and no way to pass a result on.
// So while any interceptor lives, results from elsewhere are kept, and the last
// interceptor to go reports them.
class [[nodiscard]] Interceptor {
 public:
  Interceptor();
  Interceptor(const Interceptor&) = delete;
  Interceptor& operator=(const Interceptor&) = delete;
  ~Interceptor();
};

class Explorer {
 public:
  Explorer(const synctest::ExploreOptions& options,
           absl::FunctionRef<void()> body, bool caller_is_goroutine)
      : options_(options),
        body_(body),
        caller_is_goroutine_(caller_is_goroutine) {}

  // Each is called on a goroutine, once.
  synctest::Report TrySeeds() &&;
  synctest::Report TryAllSchedules() &&;
  synctest::Report Replay(const Schedule& schedule) &&;

 private:
  // How to make a run again: by its seed, or else by its schedule.
  struct RunSpec {
    uint64_t seed;
    RandomStrategy::Mode mode = RandomStrategy::Mode::kAnyTimer;
    std::optional<Schedule> schedule = {};
  };

  RunPlan PlanFor(uint64_t seed) const;
  void Run(const RunSpec& spec, RunPlan plan, RunResult& result);
  // The plan of a replay of `found_`.
  RunPlan ReplayPlan(uint64_t seed) const;

  bool WantsMoreRuns() const;
  // Makes the search's next run. Returns whether it has more to make.
  bool Search(ExhaustiveSearch& search);
  void PrintExcused() const;

  // These concern `found_`.
  void Excuse(uint64_t seed, bool seed_replays);
  std::string ScheduleText(uint64_t seed) const;
  void NoteFailure(const RunSpec& spec, bool replays);
  std::string ReplayFailure(const RunSpec& spec);
  void ShrinkFailure(uint64_t seed);
  synctest::Failure Describe(const RunSpec& spec,
                             const std::string& difference);
  std::string HeadlineOf(const RunResult& result) const;

  const synctest::ExploreOptions options_;
  const absl::FunctionRef<void()> body_;
  const bool caller_is_goroutine_;
  bool waited_in_kernel_ = false;  // In any run so far.
  synctest::Report report_;
  // The position of each distinct failure in `report_.failures`, and of each
  // in `report_.excused`.
  std::map<RunResult::Signature, size_t> known_;
  std::map<RunResult::Signature, size_t> known_excused_;
  RunResult found_;  // Of the latest run of the search.
};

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

constexpr std::array kCrashSignals = {SIGSEGV, SIGBUS,  SIGILL,
                                      SIGFPE,  SIGTRAP, SIGABRT};
constinit std::array<struct sigaction, NSIG> outer_actions = {};
// Set if another handler was put in front of ours while Explore ran, as a dump
// does. That one calls ours, so to install ours again would close a circle.
constinit std::array<bool, NSIG> covered = {};

// It prints first, since the handler that it passes the signal to may end the
// process. A fault in a walk of a stack is no crash: the runtime recovers.
void OnCrashSignal(int signal, siginfo_t* info, void* context) {
  if (const TestBubble* bubble = TestBubble::Current();
      bubble != nullptr && !InAttempt()) {
    RaceHideInHandler();
    Printer out(WriteToStderr);
    bubble->PrintHowToReplay(out);
    out.Flush();
    RaceShowInHandler();
  }
  struct sigaction& outer = outer_actions[signal];
  if (ForwardSignal(outer, signal, info, context)) return;
  const bool from_kernel = info->si_code > 0;
  if (from_kernel || outer.sa_handler != SIG_IGN)
    RaiseWithDefaultAction(signal, info);
}

constinit std::mutex mutex;
constinit int interceptors = 0;
constinit std::optional<testing::TestPartResultArray> others;
constinit std::optional<Reporter> reporter;

Interceptor::Interceptor() {
  const std::lock_guard hold(mutex);
  if (++interceptors > 1) return;
  reporter.emplace(others.emplace());
  EnsureStarted();  // Our handlers must come before the runtime's.
  if (!SignalHandlersAllowed()) return;
  struct sigaction action = {};
  action.sa_sigaction = &OnCrashSignal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  for (const int signal : kCrashSignals) {
    struct sigaction outer = {};
    sigaction(signal, nullptr, &outer);
    if (covered[signal] && outer.sa_handler != SIG_DFL) continue;
    sigaction(signal, &action, nullptr);
    // The program may have put ours back, after an earlier call had ended.
    if (outer.sa_sigaction != &OnCrashSignal) outer_actions[signal] = outer;
  }
}

Interceptor::~Interceptor() {
  const std::lock_guard hold(mutex);
  if (--interceptors > 0) return;
  for (const int signal : kCrashSignals) {
    struct sigaction current = {};
    sigaction(signal, nullptr, &current);
    covered[signal] = current.sa_sigaction != &OnCrashSignal;
    if (!covered[signal]) sigaction(signal, &outer_actions[signal], nullptr);
  }
  reporter.reset();
  for (int i = 0; i < others->size(); ++i) {
    ReportAgain(others->GetTestPartResult(i));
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

std::string HowToUse(const std::string& schedule) {
  return schedule.size() <= kLongestPrintedSchedule
             ? "GORT_SCHEDULE=" + schedule
             : "The report's `schedule`";
}

// Whether a failure ended the run while goroutines could go on.
bool WasCutShort(const RunResult& result) {
  return result.failed() && result.verdict != Verdict::kDeadlock &&
         result.verdict != Verdict::kLeak;
}

synctest::Report Explorer::TrySeeds() && {
  for (uint64_t seed = options_.seed; WantsMoreRuns(); ++seed) {
    ++report_.runs;
    if (!report_.failed) report_.seed = seed;
    RunSpec spec = {seed};
    Run(spec, PlanFor(seed), found_);
    if (found_.by_guard) {
      // If the seed were just dropped, few runs of a long test would get far.
      Excuse(seed, /*seed_replays=*/true);
      spec.mode = RandomStrategy::Mode::kNearTimers;
      Run(spec, PlanFor(seed), found_);
    }
    if (found_.failed()) NoteFailure(spec, /*replays=*/true);
  }
  PrintExcused();
  return std::move(report_);
}

// Two searches take turns. The whole one finishes in the fewest runs, but while
// it is unfinished it has varied only the ends of runs. The other deepens: it
// tries all schedules with no preemption, then with one, and so on. Most bugs
// need very few, so it has found them if `runs` is too small for the first.
synctest::Report Explorer::TryAllSchedules() && {
  report_.seed = options_.seed;
  const int bound = options_.max_preemptions.value_or(INT_MAX);
  ExhaustiveSearch whole(options_, found_.log);
  std::optional<ExhaustiveSearch> shallow;
  synctest::ExploreOptions next_depth = options_;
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
    if (shallow->complete()) report_.preemptions_covered = depth;
    shallow.reset();
    ++depth;
  }
  report_.exhausted = !more && whole.complete();
  if (report_.exhausted) report_.preemptions_covered = bound;
  PrintExcused();
  if (!report_.exhausted && !report_.failed) {
    const int covered = report_.preemptions_covered;
    WriteToStderr(absl::StrCat(
        "gort: Explore's search is not exhaustive: ",
        more ? absl::StrCat("its ", report_.runs, " runs are used up")
             : "a run was too long, did not repeat itself, or waited for "
               "something outside the bubble",
        covered < 0
            ? ""
            : absl::StrCat(". It tried every schedule with at most ", covered,
                           covered == 1 ? " preemption" : " preemptions"),
        ".\n"));
  }
  return std::move(report_);
}

bool Explorer::Search(ExhaustiveSearch& search) {
  RunPlan plan = PlanFor(options_.seed);
  plan.strategy = &search;
  ++report_.runs;
  TestBubble::Run(body_, plan, found_);
  waited_in_kernel_ |= found_.waited_in_kernel;
  // When the outside ends a wait is not the search's choice.
  if (found_.waited_for_outside) search.NoteIncomplete();
  const bool more = search.Advance(WasCutShort(found_));
  // After `max_steps` it was not the search that chose a distant timer.
  if (found_.by_guard && found_.steps < options_.max_steps) {
    Excuse(plan.seed, /*seed_replays=*/false);
  } else if (found_.failed()) {
    NoteFailure(
        {.seed = plan.seed, .schedule = Schedule::Of(found_.log, plan.seed)},
        /*replays=*/found_.log.whole());
  }
  return more;
}

void Explorer::Excuse(uint64_t seed, bool seed_replays) {
  ++report_.discarded;
  const auto [known, is_new] = known_excused_.try_emplace(
      found_.MakeSignature(), report_.excused.size());
  if (is_new) {
    synctest::Failure& first = report_.excused.emplace_back(
        synctest::Failure{.seed = seed, .schedule = ScheduleText(seed)});
    first.message = absl::StrCat(
        std::string(absl::StripTrailingAsciiWhitespace(found_.message)), "\n",
        seed_replays ? absl::StrCat("The first had GORT_SEED=", seed, ". ")
                     : "",
        first.schedule.empty() ? ""
                               : HowToUse(first.schedule) + " shows its steps.",
        "\n");
  }
  ++report_.excused[known->second].count;
}

void Explorer::PrintExcused() const {
  for (const synctest::Failure& failure : report_.excused) {
    WriteToStderr(absl::StrCat("gort: Explore excused ", failure.count,
                               failure.count == 1 ? " run" : " runs",
                               " in which a time-out fired early, before this ",
                               failure.message,
                               "If that time-out is no guard against a hang, "
                               "count these failures with "
                               "`.guard = time::Duration::max()`.\n"));
  }
}

// Empty if the log has lost its start.
std::string Explorer::ScheduleText(uint64_t seed) const {
  if (!found_.log.whole()) return "";
  return PrintToString(
      [&](Printer& out) { PrintSchedule(out, found_.log, seed); });
}

synctest::Report Explorer::Replay(const Schedule& schedule) && {
  const RunSpec spec = {.seed = schedule.seed.value_or(options_.seed),
                        .schedule = schedule};
  RunPlan plan = PlanFor(report_.seed = spec.seed);
  plan.locate = schedule.Steps();
  report_.runs = 1;
  Run(spec, plan, found_);
  if (found_.failed()) NoteFailure(spec, /*replays=*/false);
  return std::move(report_);
}

RunPlan Explorer::PlanFor(uint64_t seed) const {
  return {.explores = true,
          .seed = seed,
          .max_steps = options_.max_steps,
          .overtime = options_.max_steps == synctest::ExploreOptions().max_steps
                          ? kOvertime
                          : 0,
          .early_timers = options_.early_timers,
          .guard = ToNanos(options_.guard),
          .linger = ToNanos(options_.linger),
          .patience = ToNanos(options_.patience),
          .kernel_grace =
              waited_in_kernel_ ? kShortKernelGrace : RunPlan().kernel_grace,
          .outruns_outside = options_.early_timers,
          .caller_is_goroutine = caller_is_goroutine_};
}

RunPlan Explorer::ReplayPlan(uint64_t seed) const {
  RunPlan plan = PlanFor(seed);
  plan.waits_for_outside = found_.waited_for_outside;
  return plan;
}

void Explorer::Run(const RunSpec& spec, RunPlan plan, RunResult& result) {
  plan.seed_replays = !spec.schedule;
  if (spec.mode == RandomStrategy::Mode::kNearTimers)
    plan.outruns_outside = false;
  const auto run_with = [&](Strategy&& strategy) {
    plan.strategy = &strategy;
    TestBubble::Run(body_, plan, result);
    waited_in_kernel_ |= result.waited_in_kernel;
  };
  if (spec.schedule) {
    run_with(ReplayStrategy(*spec.schedule, options_.max_steps));
  } else {
    run_with(RandomStrategy(spec.seed, options_.max_steps, spec.mode));
  }
}

// A stuck run has taken long, and may have left a goroutine behind that spoils
// the next.
bool Explorer::WantsMoreRuns() const {
  return report_.runs < options_.runs &&
         (!report_.failed ||
          (options_.keep_going && found_.verdict != Verdict::kStuck &&
           !found_.left_goroutines));
}

void Explorer::NoteFailure(const RunSpec& spec, bool replays) {
  const auto [known, is_new] =
      known_.try_emplace(found_.MakeSignature(), report_.failures.size());
  if (!is_new) {
    ++report_.failures[known->second].count;
    return;
  }
  std::string difference;
  // Each replay of these would take long, or leave more goroutines or threads
  // behind.
  if (replays && found_.verdict != Verdict::kStuck &&
      found_.verdict != Verdict::kOutsideUse && !found_.left_goroutines) {
    difference = ReplayFailure(spec);
    if (difference.empty()) ShrinkFailure(spec.seed);
  }
  const synctest::Failure& failure =
      report_.failures.emplace_back(Describe(spec, difference));
  if (std::exchange(report_.failed, true)) return;
  report_.message = failure.message;
  report_.schedule = failure.schedule;
}

// Replays the failure, which also finds the call sites of its steps. Returns
// how a replay differed, or nothing.
std::string Explorer::ReplayFailure(const RunSpec& spec) {
  const int64_t replays =
      std::clamp<int64_t>(kMostReplayedSteps / found_.steps, 1, kMostReplays);
  RunResult again;
  for (int64_t i = 0; i < replays; ++i) {
    RunPlan plan = ReplayPlan(spec.seed);
    if (i == 0) plan.locate = found_.steps;
    Run(spec, plan, again);
    if (i == 0) found_.log.AdoptSites(again.log);
    // The sanitizer reports each race only once.
    if (found_.verdict == Verdict::kRace) break;
    if (again.MakeSignature() != found_.MakeSignature()) {
      return again.failed()
                 ? "failed in another way (" + HeadlineOf(again) + ")"
                 : "passed";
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

void Explorer::ShrinkFailure(uint64_t seed) {
  // A run that is out of steps counts only if it was fair.
  if (found_.verdict == Verdict::kOutOfSteps ||
      found_.verdict == Verdict::kRace || found_.waited_for_outside ||
      !found_.log.whole()) {
    return;
  }
  const RunResult::Signature signature = found_.MakeSignature();
  RunResult trial;
  const auto fails_alike = [&](const Schedule& schedule, bool locate) {
    RunPlan plan = ReplayPlan(seed);
    if (locate) plan.locate = schedule.Steps();
    Run({.seed = seed, .schedule = schedule}, plan, trial);
    return trial.MakeSignature() == signature && trial.log.whole() &&
           (!trial.by_guard || found_.by_guard);
  };
  const Schedule original = Schedule::Of(found_.log, seed);
  const Schedule simplest = Shrink(original, [&](const Schedule& schedule) {
    const bool fails = fails_alike(schedule, /*locate=*/false);
    return Trial{.steps = trial.steps,
                 .is_last = trial.verdict == Verdict::kStuck ||
                            trial.verdict == Verdict::kLeftLock,
                 .failing = fails ? std::optional(Schedule::Of(trial.log, seed))
                                  : std::nullopt};
  });
  if (simplest.stints == original.stints) return;
  if (fails_alike(simplest, /*locate=*/true)) found_ = std::move(trial);
}

synctest::Failure Explorer::Describe(const RunSpec& spec,
                                     const std::string& difference) {
  synctest::Failure failure = {.count = 1, .seed = spec.seed};
  const Schedule schedule = Schedule::Of(found_.log, spec.seed);
  failure.schedule = ScheduleText(spec.seed);

  const RunPlan plan = PlanFor(spec.seed);
  ObjectNumbers numbers;
  const std::string steps = DescribeSteps(found_, numbers);
  std::string& text = failure.message;
  text = Diagnose(found_, plan, numbers) + "\n";
  if (!difference.empty()) {
    absl::StrAppend(&text, "This run could not be repeated: a replay ",
                    difference,
                    ". The body depends on something that varies, such as a "
                    "random generator of its own, real time, or state that an "
                    "earlier run has changed. If a library sets itself up on "
                    "first use, use it once before Explore.\n");
  } else {
    if (!spec.schedule) {
      absl::StrAppend(&text, "GORT_SEED=", spec.seed, " replays this run.\n");
    }
    if (!failure.schedule.empty()) {
      absl::StrAppend(&text, HowToUse(failure.schedule),
                      " makes just the steps below.\n");
    }
  }
  const int64_t preemptions = schedule.Preemptions();
  absl::StrAppend(&text, "Steps, with ", preemptions,
                  preemptions == 1 ? " preemption:\n" : " preemptions:\n",
                  steps, DescribeStacks(found_, plan));
  return failure;
}

std::string Explorer::HeadlineOf(const RunResult& result) const {
  ObjectNumbers numbers;
  const std::string text = Diagnose(result, ReplayPlan(/*seed=*/0), numbers);
  return text.substr(0, text.find('\n'));
}

}  // namespace
}  // namespace gort::internal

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
  const internal::Interceptor interceptor;
  Report report;
  const bool on_goroutine = internal::ThisThread().goroutine != nullptr;
  internal::RunOnHiddenGoroutine([&] {
    Explorer explorer(actual, body, on_goroutine);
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
