// Atomic integers, booleans and raw pointers.
//
// No call here can wait.

#ifndef GORT_ATOMIC_WORD_H_
#define GORT_ATOMIC_WORD_H_

#include <atomic>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {

template <typename T>
concept AtomicInteger = std::integral<T> && !std::same_as<T, bool>;

// The operations on a plain word, for the types here and for functions.h.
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
    SchedulePoint(operation, word);
    return std::atomic_ref<T>(*const_cast<T*>(word));
  }
};

}  // namespace gort::internal

namespace gort::atomic {

// The methods of every type below. Each starts at zero unless given a value,
// can be `constinit`, and cannot be copied.
template <typename T>
class Word {
 public:
  constexpr Word() = default;
  constexpr explicit Word(T value) : word_(value) {}
  Word(const Word&) = delete;
  Word& operator=(const Word&) = delete;

  T Load() const { return Operations::Load(&word_); }
  void Store(T value) { Operations::Store(&word_, value); }

  // Returns the old value.
  T Swap(T value) { return Operations::Swap(&word_, value); }

  // Stores `value` if it holds `old`. Never fails spuriously.
  bool CompareAndSwap(T old, T value) {
    return Operations::CompareAndSwap(&word_, old, value);
  }

  // Returns the new value, unlike fetch_add. Overflow wraps around.
  T Add(T delta)
    requires internal::AtomicInteger<T>
  {
    return Operations::Add(&word_, delta);
  }

  // These two return the old value.
  T And(T mask)
    requires internal::AtomicInteger<T>
  {
    return Operations::And(&word_, mask);
  }
  T Or(T mask)
    requires internal::AtomicInteger<T>
  {
    return Operations::Or(&word_, mask);
  }

 private:
  using Operations = internal::AtomicOperations<T>;

  T word_{};
};

//   atomic::Int64 requests;
//   if (requests.Add(1) == 1) std::puts("first");
using Bool = Word<bool>;
using Int32 = Word<int32_t>;
using Int64 = Word<int64_t>;
using Uint32 = Word<uint32_t>;
using Uint64 = Word<uint64_t>;
using Uintptr = Word<uintptr_t>;

// A `T*` that owns nothing. Where Go's collector would keep a replaced object
// alive for its readers, use SharedPointer.
template <typename T>
using Pointer = Word<T*>;

}  // namespace gort::atomic

#endif  // GORT_ATOMIC_WORD_H_
