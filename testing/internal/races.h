// The pairs of steps in a run that could have come in the other order, to some
// effect.
//
// A step happens before a later one if one actor takes both, if it starts or
// wakes the later one's goroutine, if the two do not commute, or by a chain of
// these. They race if the only reason is that they do not commute.

#ifndef GORT_TESTING_INTERNAL_RACES_H_
#define GORT_TESTING_INTERNAL_RACES_H_

#include <cstddef>
#include <span>
#include <vector>

#include "gort/testing/internal/run_log.h"

namespace gort::internal {

class StepRaces {
 public:
  // Looks at the first `steps` steps. If `last_ends_run`, the last of them
  // failed, and so commutes with none.
  StepRaces(const RunLog& log, size_t steps, bool last_ends_run);

  size_t size() const { return steps_.size(); }
  // The first is the kStep.
  std::span<const LogEntry> EntriesOf(size_t step) const {
    return steps_[step].entries;
  }
  // The earlier steps that race with it.
  std::span<const size_t> RacesOf(size_t step) const {
    return steps_[step].races;
  }

  // The actors whose step, in place of `earlier`, can lead to `later` coming
  // before it. Any one of them will do.
  std::vector<Actor> Reversers(size_t earlier, size_t later) const;

 private:
  struct Step {
    std::span<const LogEntry> entries;
    // A vector clock: by actor, 1 + its last step that happens before this one
    // or is this one.
    std::vector<size_t> clock = {};
    size_t after = 0;  // 1 + the last step that happens before this one.
    std::vector<size_t> races = {};
  };

  Actor ActorOf(size_t step) const { return steps_[step].entries[0].actor; }
  // Returns false if that was known.
  bool Order(size_t earlier, size_t later);

  std::vector<Step> steps_;
};

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_RACES_H_
