// The text of a failure's report: what went wrong, the steps, and the stacks.

#ifndef GORT_TESTING_INTERNAL_DIAGNOSIS_H_
#define GORT_TESTING_INTERNAL_DIAGNOSIS_H_

#include <string>

#include "gort/testing/internal/bubble.h"

namespace gort::internal {

// Under Explore no address or id appears, so a replay has the same text.
struct Diagnosis {
  // What went wrong, in a few lines. The first is the headline: under Test it
  // is Go's, where Go has one, and under Explore the most exact.
  std::string summary;
  // The log, with a line for each thing that happened. Repeats are folded. Of a
  // list that is still long it keeps the end, and before that the steps that
  // involve the culprit or a blocked goroutine.
  std::string steps;
  // Those of the goroutines that were left, each after an empty line. Equal
  // ones are printed once.
  std::string stacks;
};

Diagnosis Diagnose(const RunResult& result);

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_DIAGNOSIS_H_
