// The runtime's lock: one atomic operation to take, a plain store to drop.
//
// Its holder is never paused by preemption and must not park. A lock that is
// ever taken while pinned (by a timer callback, say) must never be held across
// allocation or user code, nor while waiting for a lock that is: a paused
// thread may own malloc's lock, and needs a P to give it back.

#ifndef GORT_INTERNAL_BASE_SPIN_LOCK_H_
#define GORT_INTERNAL_BASE_SPIN_LOCK_H_

#include <atomic>

#include "gort/internal/base/race.h"
#include "gort/internal/base/thread_state.h"

namespace gort::internal {

// Waits for another thread's short critical section. It spins at first, and
// then gives up the core, in case the other thread is waiting for that.
// Preserves errno.
class Backoff {
 public:
  void Wait();
  bool spinning() const;

 private:
  int round_ = 0;
};

class SpinLock {
 public:
  constexpr SpinLock() = default;

  [[gnu::always_inline]] void Lock() {
    if (!EnterAndTry()) [[unlikely]] {
      Contend(/*patient=*/true);
    }
  }

  // Like Lock, but fails where the holder does not let go in microseconds.
  [[nodiscard]] bool LockIfSoon() {
    return EnterAndTry() || Contend(/*patient=*/false);
  }

  bool IsLocked() const { return holder_.load() != nullptr; }

  // For a signal handler. Relaxed: only this thread writes its own address.
  bool HeldByCaller() const {
    return holder_.load(std::memory_order_relaxed) == &ThisThread();
  }

  // Returns once the present holder, if there is one, will touch the lock no
  // more, so that it can be freed. This and locking are sequentially
  // consistent, so no earlier holder is missed.
  void AwaitUnlocked() {
    const RaceHidden hidden;
    if (IsLocked()) [[unlikely]] {
      Lock();
      Unlock();
    }
  }

  // Nothing touches the lock after the store, since the next holder may free
  // it.
  [[gnu::always_inline]] void Unlock() {
    // Release: pairs with `TryAs` and `AwaitUnlocked`.
    holder_.store(nullptr, std::memory_order_release);
    ThisThread().locks.Leave();
    RaceShow();
  }

 private:
  [[gnu::always_inline]] bool EnterAndTry() {
    RaceHide();
    ThreadState& thread = ThisThread();
    thread.locks.Enter();
    return TryAs(thread);
  }

  [[gnu::always_inline]] bool TryAs(ThreadState& thread) {
    ThreadState* none = nullptr;
    return holder_.compare_exchange_strong(none, &thread);
  }

  bool Contend(bool patient);

  std::atomic<ThreadState*> holder_ = nullptr;
};

class [[nodiscard]] SpinLockHolder {
 public:
  explicit SpinLockHolder(SpinLock& lock) : lock_(lock) { lock_.Lock(); }
  SpinLockHolder(const SpinLockHolder&) = delete;
  SpinLockHolder& operator=(const SpinLockHolder&) = delete;
  ~SpinLockHolder() { lock_.Unlock(); }

 private:
  SpinLock& lock_;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_SPIN_LOCK_H_
