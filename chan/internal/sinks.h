// What becomes of a receive's result. A sink has `Got(inbox, channel)` and
// `Closed()`.

#ifndef GORT_CHAN_INTERNAL_SINKS_H_
#define GORT_CHAN_INTERNAL_SINKS_H_

#include <optional>
#include <type_traits>
#include <utility>

#include "gort/chan/internal/channel.h"
#include "gort/chan/internal/element.h"
#include "gort/chan/internal/inbox.h"

namespace gort::internal {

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

#endif  // GORT_CHAN_INTERNAL_SINKS_H_
