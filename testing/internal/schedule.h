// The choices of a run, written down, and the strategy that makes them again.

#ifndef GORT_TESTING_INTERNAL_SCHEDULE_H_
#define GORT_TESTING_INTERNAL_SCHEDULE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gort/testing/internal/random_strategy.h"
#include "gort/testing/internal/run_log.h"
#include "gort/testing/internal/strategy.h"

namespace gort::internal {

struct Schedule {
  // Steps in a row by one actor.
  struct Turn {
    Actor actor;
    int64_t steps;
    bool preempts = false;  // Its first step did, in the run that was logged.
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
  std::string ToString() const;

  int64_t Steps() const;
  int64_t Preemptions() const;

  std::vector<Turn> turns;
  std::vector<Draw> draws;
  std::optional<uint64_t> seed;  // If the program called Rand.
};

// Follows a run's own schedule exactly, and an edited one as far as it can: a
// turn whose actor is blocked is put off. After the last turn it preempts
// nobody for a while, and then is fair.
class ReplayStrategy final : public Strategy {
 public:
  ReplayStrategy(const Schedule& schedule, int64_t max_steps);

  Member* Pick(const Candidates& candidates) override;
  uint32_t Below(uint32_t bound) override;
  bool OutOfSteps() const override;

 private:
  bool CanTake(size_t turn, const Candidates& candidates) const;
  std::optional<size_t> NextTurn(const Candidates& candidates);

  std::vector<Schedule::Turn> turns_;  // With the steps that are left.
  std::map<Actor, std::vector<uint32_t>> draws_;  // Last first.
  const int64_t length_;
  const int64_t max_steps_;
  RandomStrategy rest_;
  size_t first_turn_ = 0;  // Those before it are over.
  size_t turn_ = 0;
  Actor actor_ = kClock;
  int64_t steps_ = 0;
};

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_SCHEDULE_H_
