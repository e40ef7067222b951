#include "gort/testing/internal/explorer.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gort/internal/base/clock.h"
#include "gort/testing/internal/diagnosis.h"
#include "gort/testing/internal/exhaustive.h"
#include "gort/testing/internal/objects.h"
#include "gort/testing/internal/random_strategy.h"
#include "gort/testing/internal/shrink.h"
#include "gort/testing/internal/steps.h"

namespace gort::internal {
namespace {

// A body that varies may repeat a failure by chance, so it is replayed often.
constexpr int64_t kMostReplays = 16;
constexpr int64_t kMostReplayedSteps = 100'000;
constexpr size_t kLongestPrintedSchedule = 200;

// Whether a failure ended the run while goroutines could go on.
bool WasCutShort(const RunOutcome& outcome) {
  return outcome.failed() && outcome.verdict != Verdict::kDeadlock &&
         outcome.verdict != Verdict::kLeak;
}

}  // namespace

synctest::Report Explorer::TrySeeds() && {
  for (uint64_t seed = options_.seed; WantsMoreRuns(); ++seed) {
    ++report_.runs;
    if (!report_.failed) report_.seed = seed;
    RunSpec spec = {seed};
    Run(spec, PlanFor(seed), found_);
    if (found_.by_guard) {
      // If the seed were just dropped, few runs of a long test would get far.
      ++report_.discarded;
      spec.mode = RandomStrategy::Mode::kNearTimers;
      Run(spec, PlanFor(seed), found_);
    }
    if (found_.failed()) NoteFailure(spec, /*replays=*/true);
  }
  return std::move(report_);
}

synctest::Report Explorer::TryAllSchedules() && {
  ExhaustiveSearch search(options_, found_.log);
  RunPlan plan = PlanFor(report_.seed = options_.seed);
  plan.strategy = &search;
  bool more = true;
  while (more && WantsMoreRuns()) {
    ++report_.runs;
    TestBubble::Run(body_, plan, found_);
    more = search.Advance(WasCutShort(found_));
    // After `max_steps` it was not the search that chose a distant timer.
    if (found_.by_guard && found_.steps < options_.max_steps) {
      ++report_.discarded;
    } else if (found_.failed()) {
      NoteFailure(
          {.seed = plan.seed, .schedule = Schedule::Of(found_.log, plan.seed)},
          /*replays=*/found_.log.whole());
    }
  }
  report_.exhausted = !more && search.complete();
  return std::move(report_);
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
          .early_timers = options_.early_timers,
          .guard = ToNanos(options_.guard),
          .linger = ToNanos(options_.linger),
          .patience = ToNanos(options_.patience)};
}

RunPlan Explorer::ReplayPlan(uint64_t seed) const {
  RunPlan plan = PlanFor(seed);
  plan.waits_for_outside = found_.waited_for_outside;
  return plan;
}

void Explorer::Run(const RunSpec& spec, RunPlan plan,
                   RunOutcome& outcome) const {
  const auto run_with = [&](Strategy&& strategy) {
    plan.strategy = &strategy;
    TestBubble::Run(body_, plan, outcome);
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
          (options_.keep_going && found_.verdict != Verdict::kStuck));
}

void Explorer::NoteFailure(const RunSpec& spec, bool replays) {
  const auto [known, is_new] =
      known_.try_emplace(found_.MakeSignature(), report_.failures.size());
  if (!is_new) {
    ++report_.failures[known->second].count;
    return;
  }
  std::string difference;
  if (replays && found_.verdict != Verdict::kStuck) {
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
  RunOutcome again;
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
    const size_t size = found_.log.entries().size();
    if (again.log.entries().size() != size ||
        again.log.CommonPrefix(found_.log) != size) {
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
  const RunOutcome::Signature signature = found_.MakeSignature();
  RunOutcome trial;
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
  if (simplest.ToString() == original.ToString()) return;
  if (fails_alike(simplest, /*locate=*/true)) found_ = std::move(trial);
}

synctest::Failure Explorer::Describe(const RunSpec& spec,
                                     const std::string& difference) {
  synctest::Failure failure = {.count = 1, .seed = spec.seed};
  const Schedule schedule = Schedule::Of(found_.log, spec.seed);
  if (found_.log.whole()) failure.schedule = schedule.ToString();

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
                    "earlier run has changed.\n");
  } else {
    if (!spec.schedule) {
      absl::StrAppend(&text, "GORT_SEED=", spec.seed, " replays this run.\n");
    }
    if (!failure.schedule.empty()) {
      absl::StrAppend(&text,
                      failure.schedule.size() <= kLongestPrintedSchedule
                          ? "GORT_SCHEDULE=" + failure.schedule
                          : "The report's `schedule`",
                      " makes just the steps below.\n");
    }
  }
  const int64_t preemptions = schedule.Preemptions();
  absl::StrAppend(&text, "Steps, with ", preemptions,
                  preemptions == 1 ? " preemption:\n" : " preemptions:\n",
                  steps, DescribeStacks(found_, plan));
  return failure;
}

std::string Explorer::HeadlineOf(const RunOutcome& outcome) const {
  ObjectNumbers numbers;
  const std::string text = Diagnose(outcome, ReplayPlan(/*seed=*/0), numbers);
  return text.substr(0, text.find('\n'));
}

}  // namespace gort::internal
