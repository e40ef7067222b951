// The text of a failure's report: what went wrong, the steps, and the stacks.

#ifndef GORT_TESTING_INTERNAL_DIAGNOSIS_H_
#define GORT_TESTING_INTERNAL_DIAGNOSIS_H_

#include <string>

#include "gort/testing/internal/bubble.h"
#include "gort/testing/internal/run_log.h"

namespace gort::internal {

// What went wrong, in a few lines. The first is the headline: under Test it is
// Go's, where Go has one, and under Explore the most exact. Under Explore
// goroutines go by their numbers in the run, since ids would differ in a
// replay.
std::string Diagnose(const RunResult& result, const RunPlan& plan,
                     ObjectNumbers& numbers);

// The stacks of the goroutines that were left, each after an empty line. Equal
// ones are printed once.
std::string DescribeStacks(const RunResult& result, const RunPlan& plan);

// The log, with a line for each thing that happened. Repeats are folded. Of a
// list that is still long it keeps the end, and before that the steps that
// involve the culprit or a blocked goroutine. No address appears, so a replay
// prints the same. Leaves in `numbers` the objects that were alive at the end.
std::string DescribeSteps(const RunResult& result, ObjectNumbers& numbers);

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_DIAGNOSIS_H_
