// A free list for Pollables, which a late event forbids freeing.

#ifndef GORT_NET_INTERNAL_RECYCLED_H_
#define GORT_NET_INTERNAL_RECYCLED_H_

#include <utility>

#include "gort/internal/base/spin_lock.h"

namespace gort::net::internal {

// A base of `T`.
template <typename T>
class Recycled {
 protected:
  // A new object, or one as its last user left it.
  static T& Take() {
    {
      const gort::internal::SpinLockHolder hold(free_lock_);
      if (free_ != nullptr) return *std::exchange(free_, free_->next_free_);
    }
    return *new T;
  }

  void Recycle() {
    const gort::internal::SpinLockHolder hold(free_lock_);
    next_free_ = std::exchange(free_, static_cast<T*>(this));
  }

 private:
  // Guards `free_`, and each `next_free_`.
  static constinit inline gort::internal::SpinLock free_lock_;
  static constinit inline T* free_ = nullptr;

  T* next_free_ = nullptr;
};

}  // namespace gort::net::internal

#endif  // GORT_NET_INTERNAL_RECYCLED_H_
