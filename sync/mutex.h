// A mutual exclusion lock that parks goroutines, not threads.
//
// Calls that can wait: Lock and TryLockFor.

#ifndef GORT_SYNC_MUTEX_H_
#define GORT_SYNC_MUTEX_H_

#include "absl/base/thread_annotations.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/sync/internal/lock_word.h"

namespace gort::sync {

// Go's sync.Mutex.
//
//   sync::Mutex mu;
//   int hits ABSL_GUARDED_BY(mu) = 0;
//
//   void Hit() {
//     std::lock_guard lock(mu);
//     ++hits;
//   }
//
// It belongs to no goroutine: one may lock it and another unlock it, and plain
// threads may do either. It is not recursive. A newcomer may overtake waiters,
// until one of them has waited for a millisecond; then they are served in
// order. Each Unlock happens before the next successful lock.
//
// It takes eight bytes and can be a `constinit` global. Its last user may
// destroy it while an earlier Unlock has yet to return.
class ABSL_LOCKABLE Mutex {
 public:
  constexpr Mutex() = default;
  Mutex(const Mutex&) = delete;
  Mutex& operator=(const Mutex&) = delete;

  // Blocks until the caller has the lock.
  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    if (internal::SchedulePointPending() || !TryAcquire()) [[unlikely]] {
      LockSlow();
    }
  }

  // Takes the lock if it is free. A failure orders nothing.
  [[nodiscard]] bool TryLock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true);

  // Like Lock, but returns false once `timeout` has passed. Go has no such
  // call.
  [[nodiscard]] bool TryLockFor(AnyDuration timeout)
      ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) {
    return LockWithin(timeout.nanos);
  }

  // If it is not locked, that is the fatal error "sync: unlock of unlocked
  // mutex".
  void Unlock() ABSL_UNLOCK_FUNCTION() {
    if (internal::InBubble() || !TryRelease()) [[unlikely]] {
      UnlockSlow();
    }
  }

  // The standard library's names, for std::lock_guard and its kin.
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { Lock(); }
  [[nodiscard]] bool try_lock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) {
    return TryLock();
  }
  [[nodiscard]] bool try_lock_for(AnyDuration timeout)
      ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) {
    return TryLockFor(timeout);
  }
  void unlock() ABSL_UNLOCK_FUNCTION() { Unlock(); }

 private:
  friend class Cond;

  [[gnu::always_inline]] bool TryAcquire() {
    internal::RaceHidden hidden;
    if (!word_.TryAcquire()) return false;
    internal::RaceAcquire(this);
    return true;
  }

  [[gnu::always_inline]] bool TryRelease() {
    internal::RaceHidden hidden;
    internal::RaceRelease(this);
    return word_.TryReleaseQuietly();
  }

  void LockSlow();
  bool LockWithin(internal::Nanos timeout);
  bool LockBefore(internal::Nanos deadline);
  void UnlockSlow();
  // An unlock in two steps, for Cond::Wait. The second may run pinned.
  void PrepareToUnlock();
  void Release() {
    internal::RaceHidden hidden;
    word_.Release();
  }

  internal::LockWord word_;
};

}  // namespace gort::sync

#endif  // GORT_SYNC_MUTEX_H_
