// The end of a receive. The channel constructs the element in the receiver's
// Inbox. From there a *sink* passes it to the program's variable or handler. A
// sink has `Got(inbox, channel)` and `Closed()`.

#ifndef GORT_CHAN_INTERNAL_INBOX_H_
#define GORT_CHAN_INTERNAL_INBOX_H_

#include <cstddef>
#include <new>
#include <optional>
#include <type_traits>
#include <utility>

#include "gort/chan/internal/channel.h"
#include "gort/chan/internal/element.h"

namespace gort::internal {

template <typename T>
class Inbox {
 public:
  // A receive that has blocked no longer depends on its handle. So one that may
  // have to give its element back holds this until it has called `Deliver`.
  static ChannelRef KeepAlive(Channel* channel) {
    return kBoxed<T> ? ChannelRef::Share(channel) : ChannelRef();
  }

  void* address() { return bytes_; }

  // Returns `store(element)`, and destroys the element. `store` only moves it
  // somewhere. If that throws, the element goes back to `channel`.
  template <typename Store>
  [[gnu::always_inline]] auto Deliver(Channel* channel, Store store) {
    const Contents contents(*this);
    if constexpr (kBoxed<T>) {
      try {
        return store(Movable(ElementOf<T>(contents.stored)));
      } catch (...) {
        channel->GiveBack(std::move(contents.stored));
        throw;
      }
    } else {
      return store(Movable(ElementOf<T>(contents.stored)));
    }
  }

  // Calls `use(element)`, which consumes the element even if it throws.
  template <typename Use>
  void Consume(Use use) {
    const Contents contents(*this);
    use(Movable(ElementOf<T>(contents.stored)));
  }

  void GiveBack(Channel* channel, Rank rank) {
    const Contents contents(*this);
    if constexpr (kBoxed<T>) {
      channel->GiveBack(std::move(contents.stored), rank);
    } else {
      channel->GiveBack(Box::Of<T>(Movable(contents.stored)), rank);
    }
  }

 private:
  struct Contents {
    explicit Contents(Inbox& inbox)
        : stored(*std::launder(reinterpret_cast<Stored<T>*>(inbox.bytes_))) {}
    Contents(const Contents&) = delete;
    Contents& operator=(const Contents&) = delete;
    ~Contents() { Destroy<Stored<T>>(__builtin_addressof(stored)); }

    Stored<T>& stored;
  };

  alignas(Stored<T>) std::byte bytes_[sizeof(Stored<T>)];
};

struct NoHandler {
  void operator()() const {}
};

template <typename Handler, typename... Args>
void CallHandler(Handler& handler, Args&&... args) {
  static_assert(std::is_void_v<std::invoke_result_t<Handler&, Args...>>,
                "a select handler must not return a value, which would be "
                "lost: switch on Select's result to return from a case");
  handler(std::forward<Args>(args)...);
}

template <typename T>
struct IntoVariables {
  void Got(Inbox<T>& inbox, Channel* channel) const {
    inbox.Deliver(channel, [this](MoveSource<T> received) {
      if (value != nullptr) *value = static_cast<MoveSource<T>>(received);
    });
    if (ok != nullptr) *ok = true;
  }
  void Closed() const {
    static_assert(std::is_default_constructible_v<T>,
                  "a closed channel gives T(): receive into a std::optional");
    if (value != nullptr) {
      T zero = T();
      *value = static_cast<
          std::conditional_t<std::is_move_assignable_v<T>, T&&, const T&>>(
          zero);
    }
    if (ok != nullptr) *ok = false;
  }

  T* value;
  bool* ok;
};

template <typename T>
struct IntoOptional {
  void Got(Inbox<T>& inbox, Channel* channel) const {
    inbox.Deliver(channel, [this](MoveSource<T> received) {
      if (value != nullptr)
        value->emplace(static_cast<MoveSource<T>>(received));
    });
  }
  void Closed() const {
    if (value != nullptr) value->reset();
  }

  std::optional<T>* value;
};

template <typename T, typename Handler>
struct IntoHandler {
  void Got(Inbox<T>& inbox, Channel* /*channel*/) {
    inbox.Consume([this](MoveSource<T> received) {
      Call(static_cast<MoveSource<T>>(received), /*ok=*/true);
    });
  }
  void Closed() {
    if constexpr (std::is_invocable_v<Handler&>) {
      CallHandler(handler);
    } else {
      static_assert(std::is_default_constructible_v<T>,
                    "a closed channel gives T(): receive into a std::optional");
      T zero = T();
      Call(Movable(zero), /*ok=*/false);
    }
  }

  void Call(MoveSource<T> received, bool ok) {
    if constexpr (std::is_invocable_v<Handler&, MoveSource<T>, bool>) {
      CallHandler(handler, static_cast<MoveSource<T>>(received), ok);
    } else if constexpr (std::is_invocable_v<Handler&, MoveSource<T>>) {
      CallHandler(handler, static_cast<MoveSource<T>>(received));
    } else {
      static_assert(std::is_invocable_v<Handler&>,
                    "Recv's second argument must be a T*, a std::optional<T>*, "
                    "or a handler that takes (), (T) or (T, bool)");
      CallHandler(handler);
    }
  }

  [[no_unique_address]] Handler handler;
};

}  // namespace gort::internal

#endif  // GORT_CHAN_INTERNAL_INBOX_H_
