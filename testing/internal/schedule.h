// A schedule is the choices of one run, written down. This file reads one from
// a log or from text, replays it, and shrinks one that fails to a simpler one.

#ifndef GORT_TESTING_INTERNAL_SCHEDULE_H_
#define GORT_TESTING_INTERNAL_SCHEDULE_H_

#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "gort/internal/base/printer.h"
#include "gort/testing/internal/run_log.h"
#include "gort/testing/internal/strategy.h"

namespace gort::internal {

struct Schedule {
  // A stint is the steps that one actor takes in a row.
  struct Stint {
    Actor actor;
    int64_t steps;
    bool preempts = false;  // Whether its first step was a preemption.

    friend bool operator==(const Stint& a, const Stint& b) {
      return a.actor == b.actor && a.steps == b.steps;
    }
    template <typename H>
    friend H AbslHashValue(H hash, const Stint& stint) {
      return H::combine(std::move(hash), stint.actor, stint.steps);
    }
  };
  struct Draw {
    Actor actor;
    uint32_t value;
  };

  // `log` is whole, and of a run with `seed`.
  static Schedule Of(const RunLog& log, uint64_t seed);

  // "1x3.2.0.2:1" gives goroutine 1 three steps, goroutine 2 one and the clock
  // one, and the first number that goroutine 2 draws is 1. A last item "r7"
  // is the seed.
  static std::optional<Schedule> Parse(std::string_view text);

  int64_t Steps() const;
  int64_t Preemptions() const;

  std::vector<Stint> stints;
  std::vector<Draw> draws;
  std::optional<uint64_t> seed;  // If the program called Rand.
};

// Prints the schedule of a whole log, in the form that `Schedule::Parse` reads.
// It does not allocate, so a signal handler may call it.
void PrintSchedule(Printer& out, const RunLog& log, uint64_t seed);

// The digits of an unsigned number, which a Printer cannot make.
class Decimal {
 public:
  explicit Decimal(uint64_t number) {
    std::to_chars(&text_.front(), &text_.back(), number);
  }
  std::string_view view() const { return text_.data(); }

 private:
  std::array<char, 21> text_ = {};
};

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

// What came of running an edited schedule.
struct Trial {
  int64_t steps = 0;
  bool is_last = false;  // It left a goroutine or a lock behind.
  // The schedule that the run really had, if it failed in the same way.
  std::optional<Schedule> failing = {};
};

// Returns a schedule that also fails, with as few preemptions as a bounded
// number of runs can find. The result depends only on the arguments.
Schedule Shrink(Schedule failing,
                absl::FunctionRef<Trial(const Schedule&)> run);

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_SCHEDULE_H_
