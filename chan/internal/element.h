// How the type-erased channel handles its elements.

#ifndef GORT_CHAN_INTERNAL_ELEMENT_H_
#define GORT_CHAN_INTERNAL_ELEMENT_H_

#include <cstddef>
#include <new>
#include <type_traits>
#include <utility>

#include "gort/chan/internal/box.h"
#include "gort/internal/base/arch.h"

namespace gort::internal {

// Constructs a `Stored<T>` at `to` from whatever the sender has at `from`.
using EmplaceFn = void (*)(void* to, void* from);

template <typename T, typename From>
Stored<T> MakeStored(From&& from) {
  if constexpr (kBoxed<T>) {
    return Box::Of<T>(std::forward<From>(from));
  } else {
    return static_cast<T>(std::forward<From>(from));
  }
}

template <typename T>
T& ElementOf(Stored<T>& stored) {
  if constexpr (kBoxed<T>) {
    return stored.template value<T>();
  } else {
    return stored;
  }
}

template <typename T, typename From>
void Emplace(void* to, void* from) {
  auto& source = *static_cast<std::remove_reference_t<From>*>(from);
  if constexpr (kBoxed<T>) {
    ::new (to) Box(Box::Of<T>(std::forward<From>(source)));
  } else {
    ::new (to) T(std::forward<From>(source));
  }
}

template <typename T>
void Destroy(void* element) {
  static_cast<T*>(element)->~T();
}

template <typename T>
void Relocate(void* to, void* from) {
  Emplace<T, MoveSource<T>>(to, from);
  Destroy<T>(from);
}

// An element that takes no room in a buffer, as Go's struct{} does not.
template <typename T>
inline constexpr size_t kElementSize =
    std::is_empty_v<T> && std::is_trivially_copyable_v<T> ? 0 : sizeof(T);

struct ElementType {
  size_t size;
  size_t alignment;
  EmplaceFn relocate;      // Moves, then destroys the source. Never throws.
  void (*destroy)(void*);  // Null if trivial.
};

template <typename T>
inline constexpr ElementType kElementType = {
    kElementSize<T>, alignof(T), &Relocate<T>,
    std::is_trivially_destructible_v<T> ? nullptr : &Destroy<T>};

}  // namespace gort::internal

#endif  // GORT_CHAN_INTERNAL_ELEMENT_H_
