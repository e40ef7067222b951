// An element whose move may throw travels through its channel on the heap. The
// channel then moves only a pointer, however dear the element is to copy, and a
// receiver that fails to take the element out can give it back.

#ifndef GORT_CHAN_INTERNAL_BOX_H_
#define GORT_CHAN_INTERNAL_BOX_H_

#include <cstdint>
#include <new>
#include <type_traits>
#include <utility>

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

}  // namespace gort::internal

#endif  // GORT_CHAN_INTERNAL_BOX_H_
