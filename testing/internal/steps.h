// A run's log as text, a line for each thing that happened.

#ifndef GORT_TESTING_INTERNAL_STEPS_H_
#define GORT_TESTING_INTERNAL_STEPS_H_

#include <string>

#include "gort/testing/internal/objects.h"
#include "gort/testing/internal/outcome.h"

namespace gort::internal {

// Repeats are folded. Of a list that is still long it keeps the end, and before
// that the steps that involve the culprit or a blocked goroutine. No address
// appears, so a replay prints the same. Leaves in `numbers` the objects that
// were alive at the end.
std::string DescribeSteps(const RunOutcome& outcome, ObjectNumbers& numbers);

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_STEPS_H_
