// Comes before each of gort's files, and makes `std::atomic` mean the checker's
// there: inside namespace gort, the name `std` finds gort::std first.

#ifndef GORT_VERIFICATION_MEMORY_CHECKED_ATOMIC_H_
#define GORT_VERIFICATION_MEMORY_CHECKED_ATOMIC_H_

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

// These keep the real atomics.
#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/stack/context.h"
#include "gort/verification/memory/checker.h"

namespace gort::std {

using namespace ::std;  // NOLINT(google-build-using-namespace)

// For integers, enums and pointers.
template <typename T>
class atomic {
  using Site = checker::Site;

 public:
  static constexpr bool is_always_lock_free = true;

  constexpr atomic() : word_(0) {}
  constexpr atomic(T value) : word_(Bits(value)) {}
  atomic(const atomic&) = delete;
  atomic& operator=(const atomic&) = delete;

  T load(memory_order order = memory_order_seq_cst,
         Site site = Site::current()) const {
    return Value(word_.Load(order, site));
  }
  void store(T value, memory_order order = memory_order_seq_cst,
             Site site = Site::current()) {
    word_.Store(Bits(value), order, site);
  }
  T exchange(T value, memory_order order = memory_order_seq_cst,
             Site site = Site::current()) {
    const auto replace = [](uint64_t, uint64_t b) { return b; };
    return Value(word_.Update(replace, Bits(value), order, site));
  }
  T fetch_add(T value, memory_order order = memory_order_seq_cst,
              Site site = Site::current()) {
    const auto add = [](uint64_t a, uint64_t b) { return Bits(Value(a + b)); };
    return Value(word_.Update(add, Bits(value), order, site));
  }
  T fetch_and(T value, memory_order order = memory_order_seq_cst,
              Site site = Site::current()) {
    const auto mask = [](uint64_t a, uint64_t b) { return a & b; };
    return Value(word_.Update(mask, Bits(value), order, site));
  }
  bool compare_exchange_weak(T& expected, T value,
                             memory_order order = memory_order_seq_cst,
                             Site site = Site::current()) {
    return CompareExchange(expected, value, /*weak=*/true, order, site);
  }
  bool compare_exchange_strong(T& expected, T value,
                               memory_order order = memory_order_seq_cst,
                               Site site = Site::current()) {
    return CompareExchange(expected, value, /*weak=*/false, order, site);
  }

  operator T() const { return load(); }
  atomic& operator=(T value) {
    store(value);
    return *this;
  }
  void operator|=(T value) {
    const auto mask = [](uint64_t a, uint64_t b) { return a | b; };
    word_.Update(mask, Bits(value), memory_order_seq_cst, Site::current());
  }

 private:
  static constexpr uint64_t Bits(T value) {
    if constexpr (is_pointer_v<T>) {
      return value == nullptr ? 0 : bit_cast<uint64_t>(value);
    } else {
      return static_cast<uint64_t>(value);
    }
  }
  static T Value(uint64_t bits) {
    if constexpr (is_pointer_v<T>) {
      return bit_cast<T>(bits);
    } else {
      return static_cast<T>(bits);
    }
  }

  bool CompareExchange(T& expected, T value, bool weak, memory_order order,
                       Site site) {
    uint64_t bits = Bits(expected);
    const bool swapped =
        word_.CompareExchange(bits, Bits(value), weak, order, site);
    expected = Value(bits);
    return swapped;
  }

  checker::Word word_;
};

}  // namespace gort::std

#endif  // GORT_VERIFICATION_MEMORY_CHECKED_ATOMIC_H_
