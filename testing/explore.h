// A search for the schedule that breaks a program.
//
// Calls that can wait: Explore.

#ifndef GORT_TESTING_EXPLORE_H_
#define GORT_TESTING_EXPLORE_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "gort/internal/base/clock.h"

namespace gort::synctest {

// The durations take any std::chrono or Abseil duration, and saturate.
struct ExploreOptions {
  int64_t runs = 1000;
  // That of the first run. Each later run has the next number.
  uint64_t seed = 1;
  // A run fails if it is still going after so many steps of fair scheduling.
  // Before those, a goroutine may be made to lag for as many. With the default,
  // a run that does more than poll or wait for timers gets a million steps.
  int64_t max_steps = 100'000;
  // Whether the clock may jump to the next timer while goroutines could run, as
  // if they were slow. Without this it moves as under Test.
  bool early_timers = true;
  // A run that takes no step for so long, in real time, is stuck.
  DurationField patience = std::chrono::seconds(10);
  // How long the clock runs on after the body returns. A goroutine that is
  // still there after that is a leak.
  DurationField linger = std::chrono::minutes(1);
  // Makes all the runs, unless one is stuck. See `Report::failures`.
  bool keep_going = false;
  // Tries every schedule, up to `runs`, in place of random ones. It skips those
  // that differ only in the order of steps on different objects, so it does not
  // vary what goroutines see through std::atomic. Up to half of the runs go to
  // the schedules with the fewest preemptions; see
  // `Report::preemptions_covered`.
  bool exhaustive = false;
  // For the exhaustive search: the most times in a run that a goroutine is
  // stopped although it could go on, or that a timer fires early.
  std::optional<int> max_preemptions = std::nullopt;
  // If a time-out fires once early timers have skipped this much time, it is
  // taken for a guard against a hang, and an expectation that fails afterwards
  // is excused: see `Report::excused`. The run's seed is then tried again
  // without distant timers. A ticker or a sleep excuses nothing, and a
  // deadlock, leak or panic that comes first always counts. With the longest
  // duration, so do all expectations.
  DurationField guard = std::chrono::milliseconds(500);
  // If not empty, makes just one run, with this schedule from a report.
  std::string schedule = {};
};

// Runs fail in the same way if their goroutines are blocked at the same places,
// or if they panic or fail an expectation at the same place.
struct Failure {
  // The rest is about the first run that failed in this way.
  int64_t count = 0;
  std::string message = {};
  uint64_t seed = 0;  // Finds it again, unless the search was exhaustive.
  std::string schedule = {};
};

// Dropping one, or keeping one that is never used, is a compiler warning.
struct [[nodiscard, gnu::warn_unused]] Report {
  bool failed = false;
  uint64_t seed = 0;  // That of the first failing run, or else of the last.
  int64_t runs = 0;   // How many were made, not counting replays.
  // Empty, or for the first failure what went wrong, how to replay it, the
  // steps and the stacks.
  std::string message = {};
  // Each distinct one, as first seen. More than one only with `keep_going`.
  std::vector<Failure> failures = {};
  // Whether an exhaustive search has tried every schedule within its bound. It
  // has not if a run waited for something outside the bubble, if goroutines
  // went on while one was blocked in the kernel, or if two took locks in C
  // code.
  bool exhausted = false;
  // The first failure's. Empty also if that took millions of steps.
  std::string schedule = {};
  int64_t discarded = 0;  // How many runs had a failure that was excused.
  // Each distinct failure that `ExploreOptions::guard` has excused. Explore
  // also prints them on standard error.
  std::vector<Failure> excused = {};
  // An exhaustive search has tried every schedule with at most this many
  // preemptions. It is -1 if there is no such number, and INT_MAX if the search
  // was exhausted and had no bound.
  int preemptions_covered = -1;
};

// Runs `body` again and again, each time in a new bubble (see Test) in which
// one goroutine runs at a time. At each operation on a channel, lock, atomic,
// timer or context, and at each Go, the run's seed decides who goes on. That
// includes std::mutex, std::shared_mutex, std::call_once and
// std::condition_variable. If a goroutine blocks in the kernel, as on a
// std::future, the others go on.
//
//   const synctest::Report r = synctest::Explore({.runs = 1000}, body);
//   EXPECT_FALSE(r.failed) << r.message;
//
// It stops at the first deadlock, leak, livelock, panic, fatal error, failed
// GoogleTest expectation or report of ThreadSanitizer's. That goes into the
// report and nowhere else, so check the report. GoogleTest need not be running.
// Before it is reported, a failure is replayed, and shrunk to few preemptions,
// which runs `body` up to some hundred times more. A crash or an abort still
// ends the process, but first prints how to replay the run.
//
// The same seed gives the same report, in any process and at any GOMAXPROCS, if
// `body` makes its own state and depends on nothing else that varies. The
// report says so if a replay differed. With GORT_SEED=n in the environment,
// Explore tries just seed n. GORT_SCHEDULE takes the place of `schedule`.
//
// Panics inside a bubble, if an option is out of range, or if one of those two
// variables is malformed.
Report Explore(const ExploreOptions& options, absl::FunctionRef<void()> body);

}  // namespace gort::synctest

#endif  // GORT_TESTING_EXPLORE_H_
