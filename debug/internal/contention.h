// Sampling waits, for the block and mutex profiles.

#ifndef GORT_DEBUG_INTERNAL_CONTENTION_H_
#define GORT_DEBUG_INTERNAL_CONTENTION_H_

#include <cstdint>
#include <map>
#include <vector>

namespace gort::debug::internal {

// Estimates for all the waits at one stack, sampled or not.
struct Contention {
  double count = 0;
  double nanos = 0;
};

// By stack, innermost frame first.
using Contentions = std::map<std::vector<uintptr_t>, Contention>;

Contentions BlockSamples();
Contentions MutexSamples();

}  // namespace gort::debug::internal

#endif  // GORT_DEBUG_INTERNAL_CONTENTION_H_
