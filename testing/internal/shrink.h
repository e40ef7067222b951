// Making a failing schedule simple.

#ifndef GORT_TESTING_INTERNAL_SHRINK_H_
#define GORT_TESTING_INTERNAL_SHRINK_H_

#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "gort/testing/internal/schedule.h"

namespace gort::internal {

struct Trial {
  int64_t steps = 0;
  bool is_last = false;  // It has spoilt the body for further runs.
  // The schedule that the run really had, if it failed in the same way.
  std::optional<Schedule> failing = {};
};

// Returns a schedule that also fails, with as few preemptions as a bounded
// number of runs can find. The result depends only on the arguments.
Schedule Shrink(Schedule failing,
                absl::FunctionRef<Trial(const Schedule&)> run);

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_SHRINK_H_
