// Chan<T>, and its one-way forms SendChan<T> and RecvChan<T>.
//
// Calls that can wait: Send, Recv, RecvOk, and a loop over a channel.

#ifndef GORT_CHAN_HANDLES_H_
#define GORT_CHAN_HANDLES_H_

#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "gort/chan/internal/channel.h"
#include "gort/chan/internal/handle.h"

namespace gort {

// Go's `struct{}`: an element that carries nothing, and takes no room.
struct Unit {
  friend auto operator<=>(Unit, Unit) = default;
};

template <typename T>
class Chan;

// Go's `make(chan T, capacity)`. Panics with "makechan: size out of range" if
// the capacity is negative or could not fit in an address space.
template <typename T>
[[nodiscard]] Chan<T> MakeChan(int64_t capacity = 0);

// Go's `chan T`: a pointer-sized, reference-counted handle, which can be
// compared and hashed. Copies name the same channel, and every method is const,
// so a lambda can capture it with `[=]`. The last handle to go destroys any
// elements that are left. As with a shared_ptr, one handle must not be assigned
// to while another goroutine reads it; but an operation that has blocked no
// longer depends on its handle.
//
// A default-constructed or moved-from handle is nil, and equals nullptr. Sends
// and receives on it block for ever.
//
// `T` needs a move or a copy constructor. That may run on another goroutine,
// under the channel's lock, so it is a fatal error for it to block. If it
// throws, the channel stays whole, and the send or receive throws: the
// element was not sent, or is the next to be received. That does not cover
// the last move, into a loop's variable or a handler's parameter; where a move
// may throw, declare those as `T&&`.
template <typename T>
class Chan : public internal::SendingHandle<T> {
 public:
  constexpr Chan() = default;
  constexpr Chan(std::nullptr_t) {}  // NOLINT(google-explicit-constructor)

  // Blocks until a receiver or the buffer takes the value. Panics with "send on
  // closed channel", and then has not moved from it.
  [[gnu::always_inline]] void Send(const T& value) const {
    this->SendCopy(value);
  }
  [[gnu::always_inline]] void Send(T&& value) const { this->SendMoved(value); }

  // Blocks until there is a value. Once the channel is closed and drained, Recv
  // returns `T()` and RecvOk nothing.
  [[gnu::always_inline]] T Recv() const
    requires std::is_default_constructible_v<T>
  {
    return this->template Receive<T>();
  }
  std::optional<T> RecvOk() const {
    return this->template Receive<std::optional<T>>(std::in_place);
  }

  // A select between the send and a default. Returns whether it sent, and
  // moves from the value only then.
  bool TrySend(const T& value) const { return this->TrySendCopy(value); }
  bool TrySend(T&& value) const { return this->TrySendMoved(value); }

  // A select between the case `Recv(c, ...)` and a default. Returns whether the
  // case ran, as it also does on a closed channel: `*ok` is then false, or the
  // optional empty.
  bool TryRecv() const {
    return this->TryReceive(internal::IntoHandler<T, internal::NoHandler>{});
  }
  bool TryRecv(T* value, bool* ok = nullptr) const {
    return this->TryReceive(internal::IntoVariables<T>{value, ok});
  }
  bool TryRecv(std::optional<T>* value) const {
    return this->TryReceive(internal::IntoOptional<T>{value});
  }

  // Panics with "close of closed channel" or "close of nil channel".
  void Close() const { internal::Channel::Close(this->channel()); }

  // How many elements are in the buffer, and how many it has room for. Both are
  // 0 for a nil channel, and for a timer's.
  int64_t Len() const { return internal::Channel::Len(this->channel()); }
  int64_t Cap() const { return internal::Channel::Cap(this->channel()); }

  // `for (T value : c)` receives until the channel is closed and drained.
  internal::ChannelIterator<T> begin() const { return this->Begin(); }
  internal::ChannelEnd end() const { return {}; }

 private:
  friend Chan MakeChan<T>(int64_t capacity);

  explicit Chan(internal::ChannelRef reference)
      : internal::SendingHandle<T>(std::move(reference)) {}
};

// Go's `chan<- T`. A Chan<T> converts to it.
template <typename T>
class SendChan : public internal::SendingHandle<T> {
 public:
  constexpr SendChan() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  constexpr SendChan(std::nullptr_t) {}
  SendChan(Chan<T> channel) : internal::SendingHandle<T>(std::move(channel)) {}
  // NOLINTEND(google-explicit-constructor)

  [[gnu::always_inline]] void Send(const T& value) const {
    this->SendCopy(value);
  }
  [[gnu::always_inline]] void Send(T&& value) const { this->SendMoved(value); }
  bool TrySend(const T& value) const { return this->TrySendCopy(value); }
  bool TrySend(T&& value) const { return this->TrySendMoved(value); }
  void Close() const { internal::Channel::Close(this->channel()); }
  int64_t Len() const { return internal::Channel::Len(this->channel()); }
  int64_t Cap() const { return internal::Channel::Cap(this->channel()); }
};

// Go's `<-chan T`. A Chan<T> converts to it.
template <typename T>
class RecvChan : public internal::Handle<T> {
 public:
  constexpr RecvChan() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  constexpr RecvChan(std::nullptr_t) {}
  RecvChan(Chan<T> channel) : internal::Handle<T>(std::move(channel)) {}
  // NOLINTEND(google-explicit-constructor)

  [[gnu::always_inline]] T Recv() const
    requires std::is_default_constructible_v<T>
  {
    return this->template Receive<T>();
  }
  std::optional<T> RecvOk() const {
    return this->template Receive<std::optional<T>>(std::in_place);
  }
  bool TryRecv() const {
    return this->TryReceive(internal::IntoHandler<T, internal::NoHandler>{});
  }
  bool TryRecv(T* value, bool* ok = nullptr) const {
    return this->TryReceive(internal::IntoVariables<T>{value, ok});
  }
  bool TryRecv(std::optional<T>* value) const {
    return this->TryReceive(internal::IntoOptional<T>{value});
  }
  int64_t Len() const { return internal::Channel::Len(this->channel()); }
  int64_t Cap() const { return internal::Channel::Cap(this->channel()); }

  internal::ChannelIterator<T> begin() const { return this->Begin(); }
  internal::ChannelEnd end() const { return {}; }
};

template <typename T>
Chan<T> MakeChan(int64_t capacity) {
  static_assert(std::is_object_v<T> && !std::is_const_v<T> &&
                    std::is_constructible_v<T, internal::MoveSource<T>>,
                "a channel's element must be a non-const type that can be "
                "moved or copied (for chan struct{}, use Chan<Unit>)");
  return Chan<T>(internal::ChannelRef::Adopt(internal::Channel::Make(
      internal::kElementType<internal::Stored<T>>, capacity)));
}

}  // namespace gort

template <typename T>
struct std::hash<gort::Chan<T>> : gort::internal::HashHandle {};
template <typename T>
struct std::hash<gort::SendChan<T>> : gort::internal::HashHandle {};
template <typename T>
struct std::hash<gort::RecvChan<T>> : gort::internal::HashHandle {};

#endif  // GORT_CHAN_HANDLES_H_
