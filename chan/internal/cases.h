// The typed cases of a select. Each can `Describe` itself as an Operation, and
// `Finish` once it has been chosen. `Owning` turns it into one that borrows
// nothing.

#ifndef GORT_CHAN_INTERNAL_CASES_H_
#define GORT_CHAN_INTERNAL_CASES_H_

#include <optional>
#include <type_traits>
#include <utility>

#include "gort/chan/internal/channel.h"
#include "gort/chan/internal/element.h"
#include "gort/chan/internal/inbox.h"
#include "gort/chan/internal/loans.h"
#include "gort/chan/internal/wait_queue.h"

namespace gort::internal {

struct SelectCase {
  static constexpr bool kIsDefault = false;

  // Whether `Own` has anything to do.
  static constexpr bool kBorrows = false;

  // From here on, the handle or the lvalue that the case was made from may
  // change or die. A send points its `operation` to the copy that it makes.
  void Own(Operation& /*operation*/) {}
  // In place of `Finish`, for a caller that no longer wants what it received.
  void Undo(Rank /*rank*/) {}
};

template <typename C>
concept IsSelectCase = std::is_base_of_v<SelectCase, std::remove_cvref_t<C>>;

template <typename H>
concept MayBeHandler =
    std::is_class_v<H> || std::is_function_v<std::remove_pointer_t<H>>;

// Whether `Pointer` is not itself a pointer to the element type of `C`, but
// converts to one.
template <typename Pointer, typename C>
concept OnlyConvertsTo =
    !std::is_same_v<Pointer, typename C::value_type*> &&
    std::is_convertible_v<Pointer, typename C::value_type*>;

// `Holder` is ChannelRef or BorrowedChannel<T>.
template <typename T, typename Sink, typename Holder = ChannelRef>
class [[nodiscard]] RecvCase : public SelectCase {
 public:
  template <typename From>
  RecvCase(From& channel, Sink sink)
      : channel_(channel), sink_(std::move(sink)) {}
  RecvCase(const RecvCase& other)
      : channel_(other.channel_), sink_(other.sink_) {}
  RecvCase(RecvCase&& other) noexcept(
      std::is_nothrow_move_constructible_v<Sink>)
      : channel_(std::move(other.channel_)), sink_(std::move(other.sink_)) {}

  static constexpr bool kBorrows = !std::is_same_v<Holder, ChannelRef>;
  void Own(Operation& /*operation*/) {
    if constexpr (kBorrows) channel_.Own();
  }

  // `kAgain`: whether the case may be used again after this select.
  template <bool kAgain>
  Operation Describe() {
    if constexpr (kBorrows && kBoxed<T>) channel_.Own();  // See `Finish`.
    return {channel_.get(), inbox_.address(), nullptr};
  }

  void Finish(bool ok) {
    // Only a boxed element needs its channel, to go back if its move throws.
    ok ? sink_.Got(inbox_, kBoxed<T> ? channel_.get() : nullptr)
       : sink_.Closed();
  }

  void Undo(Rank rank) { inbox_.GiveBack(channel_.get(), rank); }

  RecvCase Owning() && { return std::move(*this); }

 private:
  Holder channel_;
  Sink sink_;
  Inbox<T> inbox_;
};

// A send's own value. `Held` is `T`, or a trivial type that converts to it.
template <typename T, typename Held>
class OwnedValue {
 public:
  static constexpr bool kRepeatable = std::is_constructible_v<T, const Held&>;

  template <typename V>
  OwnedValue(std::in_place_t, V&& value) : value_(std::forward<V>(value)) {}

  template <bool kAgain>
  Operation Describe(Channel* channel) {
    constexpr bool kMoves =
        std::is_constructible_v<T, Held&&> && !(kAgain && kRepeatable);
    return {channel, __builtin_addressof(value_),
            &Emplace<T, std::conditional_t<kMoves, Held&&, const Held&>>};
  }

 private:
  Held value_;
};

// The same for a value that was written in braces. AsyncSelect must tell the
// two apart; see interop/internal/select.h.
template <typename T>
struct BracedValue : OwnedValue<T, T> {
  using OwnedValue<T, T>::OwnedValue;
};

// `Value` is one of those two, a BorrowedValue or a LateCopy.
template <typename T, typename Value, typename Handler>
class [[nodiscard]] SendCase : public SelectCase {
 public:
  template <typename... Args>
  SendCase(const ChannelRef& channel, Handler handler, Args&&... value)
      : channel_(channel),
        value_(std::forward<Args>(value)...),
        handler_(std::move(handler)) {}

  template <bool kAgain>
  Operation Describe() {
    return value_.template Describe<kAgain>(channel_.get());
  }

  static constexpr bool kBorrows = std::is_same_v<Value, LateCopy<T>>;
  void Own([[maybe_unused]] Operation& operation) {
    if constexpr (kBorrows) {
      if (channel_) operation.data = __builtin_addressof(value_.Own());
    }
  }

  // A value that was moved cannot be sent again, so the case becomes nil.
  void Finish(bool /*ok*/) {
    if constexpr (kHasLoan && !kBorrows) value_.Drop();
    if constexpr (!Value::kRepeatable) channel_ = ChannelRef();
    CallHandler(handler_);
  }

  auto Owning() && {
    if constexpr (kHasLoan) {
      return SendCase<T, OwnedValue<T, T>, Handler>(
          channel_, std::move(handler_), std::in_place, value_.Take());
    } else {
      return std::move(*this);
    }
  }

 private:
  static constexpr bool kHasLoan = requires { typename Value::Loan; };

  ChannelRef channel_;
  Value value_;
  [[no_unique_address]] Handler handler_;
};

// Runs its handler once `limit` has passed.
template <typename Handler>
class [[nodiscard]] TimeCase : public SelectCase {
 public:
  // Without a limit, it never runs.
  TimeCase(std::optional<TimeLimit> limit, Handler handler)
      : limit_(limit), handler_(std::move(handler)) {}

  template <bool kAgain>
  Operation Describe() {
    return {nullptr, nullptr, nullptr, limit_.has_value() ? &*limit_ : nullptr};
  }
  void Finish(bool /*ok*/) { CallHandler(handler_); }
  TimeCase Owning() && { return std::move(*this); }

 private:
  std::optional<TimeLimit> limit_;
  [[no_unique_address]] Handler handler_;
};

template <typename Handler>
class [[nodiscard]] DefaultCase : public SelectCase {
 public:
  static constexpr bool kIsDefault = true;

  explicit DefaultCase(Handler handler) : handler_(std::move(handler)) {}

  template <bool kAgain>
  Operation Describe() {
    return {nullptr, nullptr, nullptr};
  }
  void Finish(bool /*ok*/) { CallHandler(handler_); }
  DefaultCase Owning() && { return std::move(*this); }

 private:
  [[no_unique_address]] Handler handler_;
};

}  // namespace gort::internal

#endif  // GORT_CHAN_INTERNAL_CASES_H_
