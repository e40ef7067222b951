// An asymmetric fence, for a protocol with a frequent side and a rare one. A
// LightFence and a HeavyFence order memory like two sequentially consistent
// fences. The light one is nearly free, because the heavy one has the kernel
// run a fence on every thread of the process (membarrier).

#ifndef GORT_INTERNAL_BASE_FENCE_H_
#define GORT_INTERNAL_BASE_FENCE_H_

#include <atomic>

namespace gort::internal {

// Set once membarrier is known to work, and never cleared.
extern std::atomic<bool> membarrier_ready;

// Asks the kernel for membarrier, once. Returns whether it is available.
bool EnableMembarrier();

// A real sequentially consistent fence.
void FullFence();

inline void LightFence() {
  // Relaxed: whoever sees true knows that every HeavyFence uses membarrier.
  if (membarrier_ready.load(std::memory_order_relaxed)) [[likely]] {
    std::atomic_signal_fence(std::memory_order_seq_cst);
  } else {
    FullFence();
  }
}

// Takes some microseconds, and interrupts each running thread.
void HeavyFence();
// Returns false where HeavyFence would be a fatal error.
[[nodiscard]] bool TryHeavyFence();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_FENCE_H_
