// How a bubble hears that ThreadSanitizer has reported on one of its
// goroutines.

#ifndef GORT_TESTING_INTERNAL_RACE_NOTICE_H_
#define GORT_TESTING_INTERNAL_RACE_NOTICE_H_

#include <cstddef>
#include <cstdint>

namespace gort::internal {

// Plain fields: the sanitizer's hook must call no instrumented code. Explored
// goroutines run one at a time, so the bubble's lock orders all uses.
struct RaceNotice {
  // Until the next `Clear`, the hook sets `seen` and prints the seed, which
  // would be lost if the sanitizer ended the process.
  void Arm(uint64_t seed);
  void Clear() { *this = {}; }

  bool seen = false;
  char text[96] = {};  // NOLINT(modernize-avoid-c-arrays)
  size_t size = 0;
};

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_RACE_NOTICE_H_
