// Where a receive constructs its element.

#ifndef GORT_CHAN_INTERNAL_INBOX_H_
#define GORT_CHAN_INTERNAL_INBOX_H_

#include <cstddef>
#include <new>
#include <utility>

#include "gort/chan/internal/box.h"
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

}  // namespace gort::internal

#endif  // GORT_CHAN_INTERNAL_INBOX_H_
