// The runtime's per-thread words. Every thread has them, zeroed: a plain thread
// is one whose `goroutine` is null.

#ifndef GORT_INTERNAL_BASE_THREAD_STATE_H_
#define GORT_INTERNAL_BASE_THREAD_STATE_H_

#include <atomic>
#include <cstdint>

#include "gort/internal/base/arch.h"

namespace gort::internal {

class Bubble;
struct Goroutine;
struct HazardSlot;
struct Machine;
struct Processor;

// Reasons for a gort call to leave its fast path.
enum Attention : uint32_t {
  kYieldRequested = 1 << 0,  // The time slice is over.
  kRetaking = 1 << 1,        // Sysmon is about to take the P.
  kDetached = 1 << 2,        // The goroutine runs without a P.
  kNeedsFence = 1 << 3,      // No membarrier: pinning takes a real fence.
  kInBubble = 1 << 4,        // `bubble` is set.
  kForked = 1 << 5,          // This is the child of a fork.
  kPointAtUnlock = 1 << 6,   // See RequestPointAtUnlock.
};

// Where the goroutines that this thread readies go; see wake.cc.
enum class Delivery : uint8_t { kDirect, kFirstOfBatch, kRestOfBatch };

// A nesting count with one writer: its own thread.
class Depth {
 public:
  // Relaxed: the readers are this thread's signal handlers, which the signal
  // fence orders, and sysmon, which issues a HeavyFence first.
  void Enter() {
    value_.store(get() + 1, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  // Release: pairs with `IsZeroFromAfar`.
  void Leave() { value_.store(get() - 1, std::memory_order_release); }
  uint32_t get() const { return value_.load(std::memory_order_relaxed); }
  // Acquire: pairs with `Leave`, and so hands the P's state to sysmon.
  bool IsZeroFromAfar() const {
    return value_.load(std::memory_order_acquire) == 0;
  }

 private:
  std::atomic<uint32_t> value_;
};

// What a lock has room for: the low half of a goroutine's id, or 0 for a plain
// thread.
using HolderTag = uint32_t;

struct ThreadState {
  std::atomic<uint32_t> attention;  // `Attention` bits.
  Depth pins;   // While positive, the P cannot be taken; see ownership.h.
  Depth locks;  // Runtime locks held. While positive, no signal pauses us.
  // Locks held that belong to this thread; see thread_locks.h.
  Depth os_locks;
  uint16_t race_depth;  // See race.h.
  Delivery delivery;
  HolderTag holder;  // The running goroutine's.
  Goroutine* goroutine;
  Processor* processor;  // Meaningful only while pinned.
  Machine* machine;
  Bubble* bubble;
  HazardSlot* hazard_hint;   // The shared slot to try first; see hazard.h.
  HazardSlot* light_hazard;  // A copy of its M's.
  uint64_t random;
  uint32_t collisions;  // Runtime locks found held; see steal.h.
};

// The result is stale after anything that may park or yield.
[[gnu::always_inline]] inline ThreadState& ThisThread() {
  return *static_cast<ThreadState*>(ThreadStateAddress());
}

// Relaxed: a hint, which the slow path confirms.
[[gnu::always_inline]] inline bool NeedsAttention(const ThreadState& thread,
                                                  uint32_t mask) {
  return (thread.attention.load(std::memory_order_relaxed) & mask) != 0;
}

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_THREAD_STATE_H_
