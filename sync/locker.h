// A reference to any lock.
//
// Calls that can wait: Lock.

#ifndef GORT_SYNC_LOCKER_H_
#define GORT_SYNC_LOCKER_H_

#include <concepts>
#include <cstddef>
#include <memory>
#include <type_traits>

#include "absl/base/thread_annotations.h"
#include "gort/internal/base/upcalls.h"

namespace gort::internal {

template <typename L>
concept GoLock = requires(L& lock) {
  lock.Lock();
  lock.Unlock();
};

template <typename L>
concept AnyLock = GoLock<L> || requires(L& lock) {
  lock.lock();
  lock.unlock();
};

struct LockMethods {
  void (*lock)(void*);
  void (*unlock)(void*);
};

template <typename L>
struct MethodsOf {
  static void Lock(void* lock) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if constexpr (GoLock<L>) {
      static_cast<L*>(lock)->Lock();
    } else {
      static_cast<L*>(lock)->lock();
    }
  }
  static void Unlock(void* lock) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if constexpr (GoLock<L>) {
      static_cast<L*>(lock)->Unlock();
    } else {
      static_cast<L*>(lock)->unlock();
    }
  }
  static constexpr LockMethods kTable = {&Lock, &Unlock};
};

}  // namespace gort::internal

namespace gort::sync {

// Go's sync.Locker: a copyable, nullable reference to anything that has Lock
// and Unlock, or lock and unlock. It does not own the lock.
//
//   void Update(sync::Locker l) { std::lock_guard hold(l); ... }
//
//   Update(mu);  // Or `&mu`, as in Go.
//   Update(rw.RLocker());
//
// Using a null one panics, as a nil interface does.
class Locker {
 public:
  constexpr Locker() = default;
  constexpr Locker(std::nullptr_t) {}

  template <typename L>
    requires(!std::same_as<std::remove_cv_t<L>, Locker> && internal::AnyLock<L>)
  constexpr Locker(L& lock) : Locker(std::addressof(lock)) {}

  template <internal::AnyLock L>
  constexpr Locker(L* lock) : Locker(lock, internal::MethodsOf<L>::kTable) {}

  void Lock() const { methods().lock(lock_); }
  void Unlock() const { methods().unlock(lock_); }

  void lock() const { Lock(); }
  void unlock() const { Unlock(); }

  friend bool operator==(const Locker&, const Locker&) = default;

 private:
  friend class Cond;
  friend class RWMutex;

  constexpr Locker(void* lock, const internal::LockMethods& methods)
      : lock_(lock), methods_(lock == nullptr ? nullptr : &methods) {}

  const internal::LockMethods& methods() const {
    return *internal::NotNil(methods_);
  }

  // The lock, if it is known to be an `L`.
  template <typename L>
  L* GetIf() const {
    return methods_ == &internal::MethodsOf<L>::kTable ? static_cast<L*>(lock_)
                                                       : nullptr;
  }

  void* lock_ = nullptr;
  const internal::LockMethods* methods_ = nullptr;
};

}  // namespace gort::sync

#endif  // GORT_SYNC_LOCKER_H_
