// The words of a failure's report, apart from its steps.

#ifndef GORT_TESTING_INTERNAL_DIAGNOSIS_H_
#define GORT_TESTING_INTERNAL_DIAGNOSIS_H_

#include <string>

#include "gort/testing/internal/objects.h"
#include "gort/testing/internal/outcome.h"
#include "gort/testing/internal/test_bubble.h"

namespace gort::internal {

// What went wrong, in a few lines. The first is the headline: under Test it is
// Go's, where Go has one, and under Explore the most exact. Under Explore
// goroutines go by their numbers in the run, since ids would differ in a
// replay.
std::string Diagnose(const RunOutcome& outcome, const RunPlan& plan,
                     ObjectNumbers& numbers);

// Each begins with an empty line. Equal ones are printed once.
std::string DescribeStacks(const RunOutcome& outcome, const RunPlan& plan);

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_DIAGNOSIS_H_
