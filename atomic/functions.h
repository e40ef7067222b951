// Atomic operations on plain variables. The types in word.h are harder to
// misuse: any other access to such a variable, while these run, is a data race.
//
//   int64_t n = 0;
//   atomic::AddInt64(&n, 1);
//
// No call here can wait.

#ifndef GORT_ATOMIC_FUNCTIONS_H_
#define GORT_ATOMIC_FUNCTIONS_H_

#include <cstdint>
#include <type_traits>

#include "gort/atomic/word.h"

namespace gort::internal {

using OnInt32 = AtomicOperations<int32_t>;
using OnInt64 = AtomicOperations<int64_t>;
using OnUint32 = AtomicOperations<uint32_t>;
using OnUint64 = AtomicOperations<uint64_t>;
using OnUintptr = AtomicOperations<uintptr_t>;

}  // namespace gort::internal

namespace gort::atomic {

// T Load(const T* word)
inline constexpr auto& LoadInt32 = internal::OnInt32::Load;
inline constexpr auto& LoadInt64 = internal::OnInt64::Load;
inline constexpr auto& LoadUint32 = internal::OnUint32::Load;
inline constexpr auto& LoadUint64 = internal::OnUint64::Load;
inline constexpr auto& LoadUintptr = internal::OnUintptr::Load;

// void Store(T* word, T value)
inline constexpr auto& StoreInt32 = internal::OnInt32::Store;
inline constexpr auto& StoreInt64 = internal::OnInt64::Store;
inline constexpr auto& StoreUint32 = internal::OnUint32::Store;
inline constexpr auto& StoreUint64 = internal::OnUint64::Store;
inline constexpr auto& StoreUintptr = internal::OnUintptr::Store;

// T Swap(T* word, T value) returns the old value.
inline constexpr auto& SwapInt32 = internal::OnInt32::Swap;
inline constexpr auto& SwapInt64 = internal::OnInt64::Swap;
inline constexpr auto& SwapUint32 = internal::OnUint32::Swap;
inline constexpr auto& SwapUint64 = internal::OnUint64::Swap;
inline constexpr auto& SwapUintptr = internal::OnUintptr::Swap;

// bool CompareAndSwap(T* word, T old, T value)
inline constexpr auto& CompareAndSwapInt32 = internal::OnInt32::CompareAndSwap;
inline constexpr auto& CompareAndSwapInt64 = internal::OnInt64::CompareAndSwap;
inline constexpr auto& CompareAndSwapUint32 =
    internal::OnUint32::CompareAndSwap;
inline constexpr auto& CompareAndSwapUint64 =
    internal::OnUint64::CompareAndSwap;
inline constexpr auto& CompareAndSwapUintptr =
    internal::OnUintptr::CompareAndSwap;

// T Add(T* word, T delta) returns the new value.
inline constexpr auto& AddInt32 = internal::OnInt32::Add;
inline constexpr auto& AddInt64 = internal::OnInt64::Add;
inline constexpr auto& AddUint32 = internal::OnUint32::Add;
inline constexpr auto& AddUint64 = internal::OnUint64::Add;
inline constexpr auto& AddUintptr = internal::OnUintptr::Add;

// T And(T* word, T mask) returns the old value.
inline constexpr auto& AndInt32 = internal::OnInt32::And;
inline constexpr auto& AndInt64 = internal::OnInt64::And;
inline constexpr auto& AndUint32 = internal::OnUint32::And;
inline constexpr auto& AndUint64 = internal::OnUint64::And;
inline constexpr auto& AndUintptr = internal::OnUintptr::And;

// T Or(T* word, T mask) returns the old value.
inline constexpr auto& OrInt32 = internal::OnInt32::Or;
inline constexpr auto& OrInt64 = internal::OnInt64::Or;
inline constexpr auto& OrUint32 = internal::OnUint32::Or;
inline constexpr auto& OrUint64 = internal::OnUint64::Or;
inline constexpr auto& OrUintptr = internal::OnUintptr::Or;

// The same for a pointer of any type, where Go has unsafe.Pointer.
template <typename T>
T* LoadPointer(T* const* word) {
  return internal::AtomicOperations<T*>::Load(word);
}

template <typename T>
void StorePointer(T** word, std::type_identity_t<T*> value) {
  internal::AtomicOperations<T*>::Store(word, value);
}

template <typename T>
T* SwapPointer(T** word, std::type_identity_t<T*> value) {
  return internal::AtomicOperations<T*>::Swap(word, value);
}

template <typename T>
bool CompareAndSwapPointer(T** word, std::type_identity_t<T*> old,
                           std::type_identity_t<T*> value) {
  return internal::AtomicOperations<T*>::CompareAndSwap(word, old, value);
}

}  // namespace gort::atomic

#endif  // GORT_ATOMIC_FUNCTIONS_H_
