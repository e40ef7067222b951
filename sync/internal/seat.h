// A place for one holder of a lock, who leaves it by a plain store. That halves
// the cost of an uncontended hold. verification/models/seat.pml checks it.
//
// The price falls on whoever must sleep until the holder leaves: only a
// HeavyFence makes sure that the holder sees the sleeper. So a sleeper closes
// the seat, and it opens again only when enough holds have gone by to pay for
// the next fence.
//
// Only the owner of the lock's LockWord closes or opens the seat.

#ifndef GORT_SYNC_INTERNAL_SEAT_H_
#define GORT_SYNC_INTERNAL_SEAT_H_

#include <atomic>
#include <cstdint>

#include "gort/internal/base/chaos.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/fence.h"
#include "gort/internal/sched/wait/wait_reason.h"

namespace gort::internal {

// Callers hide these calls from the race detector.
class Seat {
  static constexpr uint32_t kHoldsPerFence = kChaos ? 8 : 4096;

 public:
  // Lower values also mean closed: they count the holds since the last fence.
  enum State : uint32_t { kNew = 0, kClosed = kHoldsPerFence, kFree, kTaken };

  constexpr explicit Seat(State state) : state_(state) {}

  bool closed() const { return state_.load() <= kClosed; }
  bool free() const { return state_.load() == kFree; }
  bool taken() const { return state_.load() == kTaken; }

  // Tries to change it from kFree.
  bool TryMake(State wanted) {
    uint32_t expected = kFree;
    return state_.compare_exchange_strong(expected, wanted);
  }

  bool TryClose() { return closed() || TryMake(kClosed); }

  // The store is the last touch. Never switches.
  void Leave() {
    std::atomic<uint32_t>& sleepers = SleepersNear(this);
    Set(kFree);
    LightFence();  // Pairs with the HeavyFence in `SleepAndClose`.
    if (sleepers.load() != 0) [[unlikely]] {
      WakeSleeper(this);
    }
  }

  // Waits for the holder, if any, to leave. Returns false at `deadline`.
  bool Close(WaitReason reason, const void* lock, Nanos deadline = kNever);

  // Counts one hold of the LockWord, if the seat must stay closed for now.
  // Returns whether it did.
  bool Repay() {
    const uint32_t holds = state_.load();
    if (holds >= kClosed) return false;
    Set(holds + 1);
    return true;
  }

  // Changes a seat that nobody else can: a closed one, or the caller's.
  void Set(uint32_t state) {
    // Release: pairs with every load and compare-and-swap of the seat.
    state_.store(state, std::memory_order_release);
  }

 private:
  static constexpr uintptr_t kSleeperCounts = 512;

  // Outside the seat, which may be freed as soon as it is left.
  static std::atomic<uint32_t>& SleepersNear(const Seat* seat) {
    return sleepers_[reinterpret_cast<uintptr_t>(seat) / 8 % kSleeperCounts];
  }
  static void WakeSleeper(const Seat* seat);

  bool SleepAndClose(WaitReason reason, const void* lock, Nanos deadline);

  static std::atomic<uint32_t> sleepers_[kSleeperCounts];

  std::atomic<uint32_t> state_;
};

}  // namespace gort::internal

#endif  // GORT_SYNC_INTERNAL_SEAT_H_
