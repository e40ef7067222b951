// What the runtime keeps for each thread. Every thread of the process has this
// state, which starts as zeros. A *plain thread* is one that runs no goroutine,
// so its `goroutine` is null.

#ifndef GORT_INTERNAL_BASE_THREAD_STATE_H_
#define GORT_INTERNAL_BASE_THREAD_STATE_H_

#include <array>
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
};

// Where the goroutines that this thread readies go.
enum class Delivery : uint8_t { kDirect, kFirstOfBatch, kRestOfBatch };

// A count that has one writer at a time, and so needs no atomic addition. Any
// thread may read it.
template <typename Number>
class SingleWriterCount {
 public:
  // Relaxed: for readers that only look for movement.
  void Add(Number n = 1) { value_.store(get() + n, std::memory_order_relaxed); }
  Number get() const { return value_.load(std::memory_order_relaxed); }

  // The same, for a reader that relies on what the writer did before.
  void Publish(Number n = 1) {
    value_.store(get() + n, std::memory_order_release);
  }
  Number Acquire() const { return value_.load(std::memory_order_acquire); }

 private:
  std::atomic<Number> value_ = 0;
};

using Tally = SingleWriterCount<int64_t>;

// How many sections of some kind a thread is inside. Its own signal handlers
// read it, which the signal fence orders; so does sysmon, after a HeavyFence.
struct Depth : SingleWriterCount<int32_t> {
  void Enter() {
    Add();
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  void Leave() { Publish(-1); }
  // For another thread, which then sees all that was done inside.
  bool IsZeroFromAfar() const { return Acquire() == 0; }
};

// Names the holder of a lock in the 32 bits that a lock has room for: the low
// half of a goroutine's id, or 0 for a plain thread.
using HolderTag = uint32_t;

struct ThreadState {
  std::atomic<uint32_t> attention;  // `Attention` bits.
  Depth pins;   // While positive, the P cannot be taken; see pin.h.
  Depth locks;  // Runtime locks held. While positive, no signal pauses us.
  // Locks of libc's held, which belong to this thread; see libc/locks.cc.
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
  // For the stealing heuristics in sched/search.cc: how often it has locked a
  // channel since its last switch, and how many runtime locks it found held.
  uint32_t channel_operations;
  uint32_t collisions;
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

// Where the dynamic loader records which threads hold its two locks. Both point
// to a zero, unless libc/locks.cc is linked and has found them.
extern std::array<int*, 2> loader_lock_owners;

// Whether a thread, whose id is `tid`, holds a lock that belongs to the thread
// and not to its goroutine. Every switch asks. Relaxed: a thread acts only on
// its own id, which it wrote itself.
[[gnu::always_inline]] inline bool HoldsThreadLock(const ThreadState& thread,
                                                   int tid) {
  return thread.os_locks.get() != 0 ||
         __atomic_load_n(loader_lock_owners[0], __ATOMIC_RELAXED) == tid ||
         __atomic_load_n(loader_lock_owners[1], __ATOMIC_RELAXED) == tid;
}

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_THREAD_STATE_H_
