// How the type-erased channel handles its elements.
//
// An element whose move may throw travels through its channel in a Box, on
// the heap. The channel then moves only a pointer, however dear the element is
// to copy, and a receiver that fails to take the element out can give it back.

#ifndef GORT_CHAN_INTERNAL_ELEMENT_H_
#define GORT_CHAN_INTERNAL_ELEMENT_H_

#include <cstddef>
#include <cstdint>
#include <new>
#include <type_traits>
#include <utility>

#include "gort/internal/base/arch.h"
#include "gort/internal/base/list.h"

namespace gort::internal {

// What a copy-only type with a deleted move constructor is "moved" from.
template <typename T>
using MoveSource =
    std::conditional_t<std::is_move_constructible_v<T>, T&&, const T&>;

template <typename T>
MoveSource<T> Movable(T& value) {
  return static_cast<MoveSource<T>>(value);
}

template <typename T>
inline constexpr bool kBoxed =
    !std::is_trivially_copyable_v<T> &&
    (!std::is_nothrow_move_constructible_v<T> ||
     (std::is_move_assignable_v<T> && !std::is_nothrow_move_assignable_v<T>));

// Where an element stood in its channel's order when a receiver took it, in
// case that receiver gives it back. Of two elements, the lower rank came first.
// Only an AsyncSelect holds an element for long, and so only it asks for a
// rank.
using Rank = uint64_t;
inline constexpr Rank kUnranked = 0;

// Owns one element, or none once it has been moved from.
class Box {
 public:
  struct Node {
    virtual ~Node() = default;
    // Becomes a `Stored<T>` at `to`, which ends the caller's ownership.
    virtual void Unbox(void* to) noexcept = 0;

    // While it waits in a channel that it was given back to.
    ListLinks<Node> links;
    Rank rank = kUnranked;
  };

  explicit Box(Node* node) : node_(node) {}
  Box(Box&& other) noexcept : node_(other.Release()) {}
  ~Box() { delete node_; }

  template <typename T, typename From>
  static Box Of(From&& from) {
    return Box(new NodeOf<T>(std::forward<From>(from)));
  }

  // `T` is the one given to `Of`.
  template <typename T>
  T& value() const {
    return static_cast<NodeOf<T>*>(node_)->value;
  }
  Node* Release() { return std::exchange(node_, nullptr); }

 private:
  template <typename T>
  struct NodeOf final : Node {
    template <typename From>
    explicit NodeOf(From&& from) : value(std::forward<From>(from)) {}
    void Unbox(void* to) noexcept override {
      if constexpr (kBoxed<T>) {
        ::new (to) Box(this);
      } else {
        ::new (to) T(Movable(value));
        delete this;
      }
    }

    T value;
  };

  Node* node_;
};

// What a channel of `T` holds.
template <typename T>
using Stored = std::conditional_t<kBoxed<T>, Box, T>;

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
