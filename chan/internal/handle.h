// What Chan, SendChan and RecvChan have in common. handles.h documents it.

#ifndef GORT_CHAN_INTERNAL_HANDLE_H_
#define GORT_CHAN_INTERNAL_HANDLE_H_

#include <compare>
#include <cstddef>
#include <optional>
#include <type_traits>
#include <utility>

#include "gort/chan/internal/channel.h"
#include "gort/chan/internal/element.h"
#include "gort/chan/internal/inbox.h"
#include "gort/chan/internal/selection.h"

namespace gort {
struct Unit;
}  // namespace gort

namespace gort::internal {

template <typename C>
concept CanReceiveFrom = requires(const C& c) { c.RecvOk(); };

template <typename C>
concept CanSendTo = requires(const C& c) {
  typename C::value_type;
  c.Close();
};

struct ChannelEnd {};

// For range-for: receives one element ahead of the loop's body, and no further.
template <typename T>
class ChannelIterator {
 public:
  using value_type = T;
  using difference_type = std::ptrdiff_t;

  explicit ChannelIterator(ChannelRef channel) : channel_(std::move(channel)) {
    ++*this;
  }

  MoveSource<T> operator*() const { return Movable(*value_); }

  [[gnu::always_inline]] ChannelIterator& operator++() {
    value_.reset();
    Inbox<T> inbox;
    if (Channel::Receive<T>(channel_.get(), inbox.address())) {
      IntoOptional<T>{&value_}.Got(inbox, channel_.get());
    }
    return *this;
  }
  void operator++(int) { ++*this; }

  bool operator==(ChannelEnd /*end*/) const { return !value_.has_value(); }

 private:
  ChannelRef channel_;
  mutable std::optional<T> value_;
};

template <typename T>
class Handle {
 public:
  using value_type = T;

  friend bool operator==(const Handle& a, std::nullptr_t) {
    return a.channel() == nullptr;
  }
  friend bool operator==(const Handle& a, const Handle& b) {
    return a.channel() == b.channel();
  }
  friend std::strong_ordering operator<=>(const Handle& a, const Handle& b) {
    return std::compare_three_way()(a.channel(), b.channel());
  }
  template <typename State>
  friend State AbslHashValue(State state, const Handle& handle) {
    return State::combine(std::move(state), handle.channel());
  }

 protected:
  constexpr Handle() = default;
  explicit Handle(ChannelRef reference) : reference_(std::move(reference)) {}

  // A copy is made before the lock is taken.
  [[gnu::always_inline]] void SendCopy(const T& value) const {
    Stored<T> copy = MakeStored<T>(value);
    Channel::Send(channel(), copy);
  }
  [[gnu::always_inline]] void SendMoved(T& value) const {
    Channel::Send(channel(), value);
  }

  bool TrySendCopy(const T& value) const {
    if (Channel::SurelyBlocks(channel(), /*send=*/true)) return false;
    Stored<T> copy = MakeStored<T>(value);
    return TrySendMoved(copy);
  }
  // `From` is T or Stored<T>.
  template <typename From>
  bool TrySendMoved(From& value) const {
    return !Channel::SurelyBlocks(channel(), /*send=*/true) &&
           Poll({channel(), __builtin_addressof(value),
                 &Emplace<From, MoveSource<From>>})
                   .index == 0;
  }

  // `Result` is T or std::optional<T>, and is value-initialized at the end.
  template <typename Result, typename... InPlace>
  [[gnu::always_inline]] Result Receive(InPlace... in_place) const {
    Channel* const from = channel();
    const ChannelRef keep = Inbox<T>::KeepAlive(from);
    Inbox<T> inbox;
    if (!Channel::Receive<T>(from, inbox.address())) return Result();
    return inbox.Deliver(from, [&](MoveSource<T> element) {
      return Result(in_place..., static_cast<MoveSource<T>>(element));
    });
  }

  template <typename Sink>
  [[gnu::always_inline]] bool TryReceive(Sink sink) const {
    Channel* const from = channel();
    if (Channel::SurelyBlocks(from, /*send=*/false)) return false;
    const ChannelRef keep = Inbox<T>::KeepAlive(from);
    Inbox<T> inbox;
    const Choice choice = Poll({from, inbox.address(), nullptr});
    if (choice.index != 0) return false;
    choice.ok ? sink.Got(inbox, from) : sink.Closed();
    return true;
  }

  ChannelIterator<T> Begin() const { return ChannelIterator<T>(reference_); }
  Channel* channel() const { return reference_.get(); }

 private:
  template <typename U>
  friend const ChannelRef& ReferenceOf(const Handle<U>& handle);

  ChannelRef reference_;
};

// The base of the handles that can send.
template <typename T>
class SendingHandle : public Handle<T> {
 protected:
  constexpr SendingHandle() = default;
  explicit SendingHandle(ChannelRef reference)
      : Handle<T>(std::move(reference)) {}
};

template <typename T>
const ChannelRef& ReferenceOf(const Handle<T>& handle) {
  return handle.reference_;
}

template <typename T>
Channel* ChannelOf(const Handle<T>& handle) {
  return ReferenceOf(handle).get();
}

struct HashHandle {
  template <typename T>
  size_t operator()(const Handle<T>& handle) const noexcept {
    return reinterpret_cast<size_t>(ChannelOf(handle));
  }
};

}  // namespace gort::internal

#endif  // GORT_CHAN_INTERNAL_HANDLE_H_
