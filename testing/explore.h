// A search for the schedule that breaks a program.

#ifndef GORT_TESTING_EXPLORE_H_
#define GORT_TESTING_EXPLORE_H_

#include <chrono>
#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"

namespace gort::synctest {

struct ExploreOptions {
  int64_t runs = 1000;
  // That of the first run. Each later run has the next number.
  uint64_t seed = 1;
  // A run that is still going after so many steps of fair scheduling is a
  // livelock. Fewer than 10,000 unfair ones come before those.
  int64_t max_steps = 100'000;
  // Whether the clock may jump to the next timer while goroutines could run, as
  // if they were slow. Without this it moves as under Test.
  bool early_timers = true;
  // A run that takes no step for so long, in real time, is stuck.
  std::chrono::milliseconds patience = std::chrono::seconds(10);
  // How long the clock runs on after the body returns.
  std::chrono::nanoseconds linger = std::chrono::minutes(1);
};

struct Report {
  bool failed = false;
  uint64_t seed = 0;  // That of the last run: the failing one, if any.
  int64_t runs = 0;   // How many were made.
  // Empty, or what went wrong, the seed, the last steps and the stacks.
  std::string message;
};

// Runs `body` again and again, each time in a new bubble (see Test) in which
// one goroutine runs at a time. At each operation on a channel, lock, atomic,
// timer or context, and at each Go, the run's seed decides who goes on.
//
//   const synctest::Report r = synctest::Explore({.runs = 1000}, body);
//   EXPECT_FALSE(r.failed) << r.message;
//
// It stops at the first deadlock, leak, livelock, panic, fatal error or failed
// GoogleTest expectation. That goes into the report and nowhere else, so check
// the report. GoogleTest need not be running.
//
// The same seed gives the same run, in any process and at any GOMAXPROCS, if
// `body` makes its own state and depends on nothing else that varies. With
// GORT_SEED=n in the environment, Explore makes just the run with seed n.
//
// Panics inside a bubble, if `runs`, `max_steps` or `patience` is not positive,
// or if GORT_SEED is not a number.
[[nodiscard]] Report Explore(const ExploreOptions& options,
                             absl::FunctionRef<void()> body);

}  // namespace gort::synctest

#endif  // GORT_TESTING_EXPLORE_H_
