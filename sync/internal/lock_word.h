// The exclusive lock inside Mutex and RWMutex: Go's design of a state word and
// a queue in the semaphore table. verification/memory runs this code under a
// model checker.
//
// Normally Release wakes the first waiter, who competes with newcomers and
// usually loses, since they are running already. That keeps the lock busy. A
// waiter that loses after a millisecond of waiting sets kStarving: from then on
// Release passes the lock, still locked, to the front of the queue. The mode
// ends with the queue, or with a waiter that has not waited that long.
//
// No wake-up is lost: a waiter sets kWaiters only while kLocked is set, and
// with the queue locked until it has joined. So the holder's compare-and-swap
// either comes first, and the waiter does not sleep, or sees kWaiters and finds
// the waiter in the queue.
//
// That one compare-and-swap both unlocks and claims the wake-up. Once it is
// visible the next holder may free the word, so nothing after it reads `this`.

#ifndef GORT_SYNC_INTERNAL_LOCK_WORD_H_
#define GORT_SYNC_INTERNAL_LOCK_WORD_H_

#include <atomic>
#include <cstdint>

#include "gort/internal/base/clock.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/wait/operation.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/sema.h"

namespace gort::internal {

// Callers hide these calls from the race detector, and state their own edges.
struct LockWord {
  static constexpr uint64_t kLocked = 1 << 0;
  // The queue may have waiters. Changes only with the queue locked.
  static constexpr uint64_t kWaiters = 1 << 1;
  // One contender is awake, so Release need not wake another. That contender
  // clears the bit, as it takes the lock or while someone else holds it.
  static constexpr uint64_t kWoken = 1 << 2;
  // Implies kLocked and kWaiters, and excludes kWoken.
  static constexpr uint64_t kStarving = 1 << 3;
  // RWMutex's, like the next bit and those above the holder. Release refuses
  // while this is set.
  static constexpr uint64_t kReadersParked = 1 << 4;
  // The holder's tag is written by the compare-and-swap that sets kLocked, so
  // it costs no store, and no waiter can see the one without the other.
  static constexpr int kHolderShift = 6;
  static constexpr uint64_t kHold = kLocked | uint64_t{~HolderTag{0}}
                                                  << kHolderShift;

  // The bits of kHold that the caller sets.
  [[gnu::always_inline]] static uint64_t CallersHold() {
    return kLocked | uint64_t{CallerAsHolder()} << kHolderShift;
  }
  static constexpr HolderTag HolderIn(uint64_t state) {
    return static_cast<HolderTag>(state >> kHolderShift);
  }

  // Whether a release from `state` has only to clear kHold.
  static constexpr bool NobodyToWake(uint64_t state) {
    return (state & (kLocked | kReadersParked)) == kLocked &&
           (state & (kWaiters | kWoken)) != kWaiters;
  }

  bool locked() const { return (bits.load() & kLocked) != 0; }

  // Fails only if it is locked.
  [[gnu::always_inline]] bool TryAcquire() {
    const uint64_t hold = CallersHold();
    for (uint64_t state = 0; (state & kLocked) == 0;) {
      if (bits.compare_exchange_weak(state, state | hold)) return true;
    }
    return false;
  }

  // Returns false at `deadline`.
  bool Acquire(WaitReason reason, Nanos deadline = kNever);

  [[gnu::always_inline]] bool TryReleaseQuietly() {
    // A guess is cheaper than a load of what TryAcquire has just written.
    uint64_t state = CallersHold();
    return bits.compare_exchange_strong(state, 0) ||
           (NobodyToWake(state) &&
            bits.compare_exchange_strong(state, state & ~kHold));
  }

  // Never switches, so the caller may be pinned. The word must be locked.
  // Returns false, and leaves it so, if kReadersParked is set.
  bool Release();

  std::atomic<uint64_t> bits = 0;
};

// Holds the private lock of a container. Unlike a Mutex, it is no schedule
// point and orders nothing for the race detector.
class [[nodiscard]] LockWordHolder {
 public:
  explicit LockWordHolder(LockWord& word) : word_(word) {
    RaceHidden hidden;
    if (!word_.TryAcquire()) Wait();
    NoteHeld(&word_, 1);
  }
  LockWordHolder(const LockWordHolder&) = delete;
  LockWordHolder& operator=(const LockWordHolder&) = delete;
  ~LockWordHolder() {
    RaceHidden hidden;
    NoteHeld(&word_, -1);
    if (!word_.TryReleaseQuietly()) word_.Release();
  }

 private:
  void Wait();

  LockWord& word_;
};

}  // namespace gort::internal

#endif  // GORT_SYNC_INTERNAL_LOCK_WORD_H_
