// A schedule is the choices of one run, written down. This file reads one from
// a log or from text, replays it, and shrinks one that fails to a simpler one.

#ifndef GORT_TESTING_INTERNAL_SCHEDULE_H_
#define GORT_TESTING_INTERNAL_SCHEDULE_H_

#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "gort/internal/base/printer.h"
#include "gort/testing/internal/bubble.h"
#include "gort/testing/internal/run_log.h"
#include "gort/testing/internal/strategy.h"

namespace gort::internal {

struct Schedule {
  // A stint is the steps that one actor takes in a row.
  struct Stint {
    Actor actor;
    int64_t steps;

    auto operator<=>(const Stint&) const = default;
  };
  struct Draw {
    Actor actor;
    uint32_t value;
  };

  // The run's log must be whole.
  static Schedule Of(const RunResult& run);

  // "1x3.2.0.2:1" gives goroutine 1 three steps, goroutine 2 one and the clock
  // one, and the first number that goroutine 2 draws is 1. A last item "r7"
  // is the seed.
  static std::optional<Schedule> Parse(std::string_view text);

  int64_t Steps() const;

  std::vector<Stint> stints;
  std::vector<Draw> draws;
  std::optional<uint64_t> seed;  // If the program called Rand.
};

// Prints the schedule of a whole log, in the form that `Schedule::Parse` reads.
// It does not allocate, so a signal handler may call it.
void PrintSchedule(Printer& out, const RunLog& log, uint64_t seed);

// The same as a string, which is empty if the run's log has lost its start.
std::string ScheduleText(const RunResult& run);

// A Printer's own numbers are signed.
void PrintSeed(Printer& out, uint64_t seed);

// Follows a run's own schedule exactly, and an edited one as far as it can: a
// stint whose actor is blocked is put off. After the last stint it preempts
// nobody for a while, and then is fair.
class ReplayStrategy final : public Strategy {
 public:
  ReplayStrategy(const Schedule& schedule, int64_t max_steps);

  BubbleMember* Pick(const Candidates& candidates) override;
  uint32_t Below(uint32_t bound) override;
  bool OutOfSteps() const override;

 private:
  bool CanTake(size_t stint, const Candidates& candidates) const;
  std::optional<size_t> NextStint(const Candidates& candidates);

  std::vector<Schedule::Stint> stints_;  // With the steps that are left.
  std::map<Actor, std::vector<uint32_t>> draws_;  // Last first.
  const int64_t length_;
  const int64_t max_steps_;
  RandomStrategy rest_;
  size_t first_stint_ = 0;  // Those before it are over.
  size_t stint_ = 0;
  Actor actor_ = kClock;
  int64_t steps_ = 0;
};

// Makes a run with a schedule. With `locate` its steps get their call sites.
using Replayer =
    absl::FunctionRef<void(const Schedule&, bool locate, RunResult&)>;

// Replaces `failure` by a run that fails in the same way, with as few
// preemptions as a bounded number of replays can find. The result depends only
// on the arguments.
void Shrink(RunResult& failure, Replayer replay);

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_SCHEDULE_H_
