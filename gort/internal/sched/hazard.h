// Hazard pointers: destroying an object that readers use without a lock, as
// soon as the last of them has finished. verification/memory runs this code
// under a model checker.
//
// A reader writes into a slot the region that it is about to search, such as
// one key of one map, and only then loads a pointer. A writer unlinks an
// object, and only then looks at every slot. So either the reader cannot find
// the object, or the writer finds the reader. Naming a region, not an address,
// lets one fence cover a whole search. A reader that has found its object
// narrows the slot to that address, and so delays nothing else.
//
// A writer never waits for a reader: it leaves the object in the reader's slot,
// and the reader goes on with the scan when it has finished. That is the same
// race again. The writer sets `has_garbage` and looks at the slot once more;
// the reader sets kLeaving and looks at `has_garbage`. One of them sees the
// other.
//
// Each race needs a fence on both sides. A reader in a shared slot has its own,
// in an atomic operation. A "light" reader, in the slot of its M, has none: the
// writer's HeavyFence serves for both. Only atomic::Value has light readers.

#ifndef GORT_INTERNAL_SCHED_HAZARD_H_
#define GORT_INTERNAL_SCHED_HAZARD_H_

#include <atomic>
#include <cstdint>

#include "gort/internal/base/arch.h"
#include "gort/internal/base/chaos.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/base/thread_state.h"

namespace gort::internal {

// A container's address above kHashBits of a key's hash. It is odd, unlike an
// object's address.
enum class Region : uint64_t {};
inline constexpr int kHashBits = 16;

// With no `hash`, all of `container`.
inline Region RegionOf(const void* container, uint64_t hash = 0) {
  return Region{reinterpret_cast<uintptr_t>(container) << kHashBits |
                hash % (1 << kHashBits) | 1};
}

struct Reclaimable {
  virtual ~Reclaimable() = default;

  // Whether a reader may have it by `TryClaimLightly`.
  virtual bool HasLightReaders() const { return false; }

  // Bracket each use. For the race detector, the use follows a RaceRelease of
  // the object by its maker, and precedes its destruction.
  void BeginUse() const { RaceAcquire(this); }
  void EndUse() const { RaceRelease(&next); }

  Region region = {};           // Where readers find it.
  Reclaimable* next = nullptr;  // In a slot's `garbage`.
};

// Deletes `object`, now or when its last reader leaves. The caller has unlinked
// it by a sequentially consistent write, and holds no lock: this runs user
// code.
void Retire(Reclaimable& object);

// Enough slots for all the readers that can run at once.
uint32_t UsualHazardSlots();

// A slot for one M to keep, or null once there are none left. It needs
// membarrier.
HazardSlot* NewLightHazardSlot();

// A reader may block, or change thread, while it has a slot.
struct alignas(kCacheLine) HazardSlot {
  // What `word` holds, if neither a Region nor an object's address.
  static constexpr uint64_t kFree = 0;
  static constexpr uint64_t kLeaving = 2;  // Its reader needs nothing more.
  static constexpr uint64_t kClosed = 4;   // Writers no longer scan it.

  // Takes any free slot. The compare-and-swap is also the reader's fence.
  [[gnu::always_inline]] static HazardSlot& Claim(Region region) {
    const RaceHidden hidden;
    HazardSlot* const hint = ThisThread().hazard_hint;
    return hint != nullptr && hint->TryClaim(region) ? *hint
                                                     : ClaimAnother(region);
  }

  // Takes the slot of the caller's M, if it has one and that
  // is free, with no atomic operation. It protects only objects that say
  // `HasLightReaders`, whose writer fences for both sides by a HeavyFence.
  [[gnu::always_inline]] static HazardSlot* TryClaimLightly(ThreadState& thread,
                                                            Region region) {
    const RaceHidden hidden;
    HazardSlot* const slot = thread.light_hazard;
    // Acquire: pairs with `Leave`, which may have run on another thread.
    if (slot == nullptr || slot->word.load(std::memory_order_acquire) != kFree)
        [[unlikely]] {
      return nullptr;
    }
    slot->Set(static_cast<uint64_t>(region));
    std::atomic_signal_fence(std::memory_order_seq_cst);  // See `Retire`.
    return slot;
  }

  // The reader has finished with everything but `object`.
  void Narrow(const Reclaimable& object) {
    const RaceHidden hidden;
    Set(reinterpret_cast<uintptr_t>(&object));
  }

  // Each of these frees the slot, and may run destructors.
  void Release() {
    if (const RaceHidden hidden; true) word.exchange(kLeaving);
    Leave();
  }
  [[gnu::always_inline]] void ReleaseLightly() {
    if (const RaceHidden hidden; true) Set(kLeaving);
    std::atomic_signal_fence(std::memory_order_seq_cst);  // See `HandOver`.
    Leave();
  }
  // Saves the fence, and so may miss an object that is left at the last moment.
  // That waits for the slot's next reader. Only for regions in which
  // destructors do nothing but free memory.
  [[gnu::always_inline]] void ReleaseLazily() { Leave(); }

  bool TryClaim(Region region) {
    uint64_t free = kFree;
    return word.compare_exchange_strong(free, static_cast<uint64_t>(region));
  }

  // Release: a writer that sees the new word may delete what the old one
  // protected.
  void Set(uint64_t value) { word.store(value, std::memory_order_release); }

  [[gnu::always_inline]] void Leave() {
    ChaosPoint();
    if (const RaceHidden hidden; !has_garbage.load()) [[likely]] {
      return Set(kFree);
    }
    LeaveWithGarbage();
  }
  void LeaveWithGarbage();
  static HazardSlot& ClaimAnother(Region region);

  std::atomic<uint64_t> word = kFree;
  std::atomic<bool> has_garbage = false;  // Written under `lock`.
  SpinLock lock;
  Reclaimable* garbage = nullptr;  // Guarded by `lock`.
  uint32_t next_index = 0;         // Where its scan goes on. Guarded by `lock`.
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_HAZARD_H_
