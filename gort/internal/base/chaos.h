// Random delays that make races show, in stress tests that are built with
// GORT_CHAOS defined. Other builds compile them to nothing.

#ifndef GORT_INTERNAL_BASE_CHAOS_H_
#define GORT_INTERNAL_BASE_CHAOS_H_

namespace gort::internal {

#ifdef GORT_CHAOS
inline constexpr bool kChaos = true;
#else
inline constexpr bool kChaos = false;
#endif

void DelayAtRandom();

// Marks a spot between two steps of a protocol. The thread may stall here; the
// goroutine does not switch.
inline void ChaosPoint() {
  if constexpr (kChaos) DelayAtRandom();
}

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_CHAOS_H_
