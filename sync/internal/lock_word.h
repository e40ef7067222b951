// The exclusive lock inside Mutex and RWMutex: one word, and a queue in the
// semaphore table. verification/models/mutex.pml checks the protocol.
//
// Normally Release wakes the first waiter, who competes with newcomers and
// usually loses, since they are running already. That keeps the lock busy. A
// waiter that loses after a millisecond of waiting sets kStarving: from then on
// Release passes the lock, still locked, to the front of the queue. The mode
// ends with the queue, or with a waiter that has not waited that long.
//
// One compare-and-swap both unlocks and claims the wake-up. It is Release's
// last touch, so the next holder may free the word.

#ifndef GORT_SYNC_INTERNAL_LOCK_WORD_H_
#define GORT_SYNC_INTERNAL_LOCK_WORD_H_

#include <atomic>
#include <cstdint>

#include "gort/internal/base/clock.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/wait/operation.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {

// Callers hide these calls from the race detector, and state their own edges.
struct LockWord {
  static constexpr uint32_t kLocked = 1 << 0;
  // The queue may have waiters. Changes only with the queue locked.
  static constexpr uint32_t kWaiters = 1 << 1;
  // One contender is awake, so Release need not wake another. That contender
  // clears the bit, as it takes the lock or while someone else holds it.
  static constexpr uint32_t kWoken = 1 << 2;
  // Implies kLocked and kWaiters, and excludes kWoken.
  static constexpr uint32_t kStarving = 1 << 3;
  // Release refuses while this is set. It and all higher bits are RWMutex's.
  static constexpr uint32_t kReadersParked = 1 << 4;

  enum class Released { kUnlocked, kHandedOver, kRefused };

  // Whether a release from `state` has only to clear kLocked.
  static constexpr bool NobodyToWake(uint32_t state) {
    return (state & (kLocked | kReadersParked)) == kLocked &&
           (state & (kWaiters | kWoken)) != kWaiters;
  }

  bool locked() const { return (bits.load() & kLocked) != 0; }

  bool TryAcquire() { return (bits.fetch_or(kLocked) & kLocked) == 0; }

  // Returns false at `deadline`.
  bool Acquire(Nanos deadline = kNever);

  bool TryReleaseQuietly() {
    uint32_t state = bits.load();
    return NobodyToWake(state) &&
           bits.compare_exchange_strong(state, state - kLocked);
  }

  // Never switches, so the caller may be pinned. The word must be locked.
  Released Release();

  std::atomic<uint32_t> bits = 0;
};

// Waits for about a microsecond. Each look at a busy lock takes its cache line
// from the holder, so a contender looks seldom.
void StandBack();

// Ends an unlocking call. A goroutine gives way here, not on entry, so that it
// never waits for a P with the lock in its hands; for the same reason it lets
// the heir of a hand-over run at once.
void GiveWayAfterUnlock(Op operation, const void* object,
                        LockWord::Released how = LockWord::Released::kUnlocked);

// Holds the private lock of a container. Unlike a Mutex, it is no schedule
// point and orders nothing for the race detector.
class [[nodiscard]] LockWordHolder {
 public:
  explicit LockWordHolder(LockWord& word) : word_(word) {
    RaceHidden hidden;
    if (!word_.TryAcquire()) word_.Acquire();
    NoteHeld(&word_, 1);
  }
  LockWordHolder(const LockWordHolder&) = delete;
  LockWordHolder& operator=(const LockWordHolder&) = delete;
  ~LockWordHolder() {
    RaceHidden hidden;
    NoteHeld(&word_, -1);
    if (!word_.TryReleaseQuietly()) {
      GiveWayAfterUnlock(Op::kMutexUnlock, &word_, word_.Release());
    }
  }

 private:
  LockWord& word_;
};

}  // namespace gort::internal

#endif  // GORT_SYNC_INTERNAL_LOCK_WORD_H_
