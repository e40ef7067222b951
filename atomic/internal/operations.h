// The atomic operations on a plain word, under both of Go's spellings.

#ifndef GORT_ATOMIC_INTERNAL_OPERATIONS_H_
#define GORT_ATOMIC_INTERNAL_OPERATIONS_H_

#include <atomic>
#include <type_traits>

#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {

template <typename T>
struct AtomicOperations {
  static T Load(const T* word) { return Open(Op::kAtomicLoad, word).load(); }

  static void Store(T* word, T value) {
    Open(Op::kAtomicStore, word).store(value);
  }

  static T Swap(T* word, T value) {
    return Open(Op::kAtomicSwap, word).exchange(value);
  }

  static bool CompareAndSwap(T* word, T old, T value) {
    return Open(Op::kAtomicCompareAndSwap, word)
        .compare_exchange_strong(old, value);
  }

  static T Add(T* word, T delta) {
    using Bits = std::make_unsigned_t<T>;  // Wraps around.
    const T old = Open(Op::kAtomicAdd, word).fetch_add(delta);
    return static_cast<T>(static_cast<Bits>(old) + static_cast<Bits>(delta));
  }

  static T And(T* word, T mask) {
    return Open(Op::kAtomicAnd, word).fetch_and(mask);
  }

  static T Or(T* word, T mask) {
    return Open(Op::kAtomicOr, word).fetch_or(mask);
  }

 private:
  static std::atomic_ref<T> Open(Op operation, const T* word) {
    BubblePoint(operation, word);
    return std::atomic_ref<T>(*const_cast<T*>(word));
  }
};

}  // namespace gort::internal

#endif  // GORT_ATOMIC_INTERNAL_OPERATIONS_H_
