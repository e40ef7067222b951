// How the type-erased channel handles its elements.

#ifndef GORT_CHAN_INTERNAL_ELEMENT_H_
#define GORT_CHAN_INTERNAL_ELEMENT_H_

#include <cstddef>
#include <new>
#include <type_traits>
#include <utility>

#include "gort/internal/base/arch.h"

namespace gort::internal {

// Constructs an element at `to` from whatever the sender has at `from`.
using EmplaceFn = void (*)(void* to, void* from);

template <typename T, typename From>
void Emplace(void* to, void* from) {
  ::new (to)
      T(std::forward<From>(*static_cast<std::remove_reference_t<From>*>(from)));
}

// What a copy-only type with a deleted move constructor is "moved" from.
template <typename T>
using MoveSource =
    std::conditional_t<std::is_move_constructible_v<T>, T&&, const T&>;

template <typename T>
MoveSource<T> Movable(T& value) {
  return static_cast<MoveSource<T>>(value);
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
  EmplaceFn relocate;      // Moves, then destroys the source.
  void (*destroy)(void*);  // Null if trivial.
};

template <typename T>
inline constexpr ElementType kElementType = {
    kElementSize<T>, alignof(T), &Relocate<T>,
    std::is_trivially_destructible_v<T> ? nullptr : &Destroy<T>};

// Where a receive constructs its element.
template <typename T>
class Inbox {
 public:
  // Destroys a received element.
  class [[nodiscard]] Contents {
   public:
    explicit Contents(Inbox& inbox)
        : value_(*std::launder(reinterpret_cast<T*>(inbox.bytes_))) {}
    Contents(const Contents&) = delete;
    Contents& operator=(const Contents&) = delete;
    ~Contents() { value_.~T(); }

    MoveSource<T> Take() const { return Movable(value_); }

   private:
    T& value_;
  };

  void* address() { return bytes_; }

 private:
  alignas(T) std::byte bytes_[sizeof(T)];
};

}  // namespace gort::internal

#endif  // GORT_CHAN_INTERNAL_ELEMENT_H_
