// What AsyncSelect returns.

#ifndef GORT_INTEROP_INTERNAL_AWAITABLE_H_
#define GORT_INTEROP_INTERNAL_AWAITABLE_H_

#include <coroutine>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include "gort/chan/chan.h"
#include "gort/interop/internal/awaited_select.h"

namespace gort::internal {

class SelectAwaiter {
 public:
  explicit SelectAwaiter(std::shared_ptr<AwaitedSelect> select)
      : select_(std::move(select)) {}
  SelectAwaiter(SelectAwaiter&&) = default;
  ~SelectAwaiter() {
    if (select_ != nullptr) select_->Abandon();
  }

  bool await_ready() const { return false; }
  void await_suspend(std::coroutine_handle<> coroutine) {
    AwaitedSelect::Start(select_, coroutine);
  }
  int await_resume() { return select_->Finish(); }

 private:
  std::shared_ptr<AwaitedSelect> select_;
};

template <typename Fn>
class ExecutorOf final : public AwaitedSelect::Executor {
 public:
  explicit ExecutorOf(Fn post) : post_(std::move(post)) {}

 private:
  void Post(std::function<void()> fn) override {
    static_cast<void>(std::invoke(post_, std::move(fn)));
  }

  Fn post_;
};

// GCC 12 copies the bytes of a lambda or an aggregate that is written inside a
// co_await expression, and destroys both copies. No callee can mend that, nor
// tell such a literal from another rvalue of its type.
#if defined(__clang__) || __GNUC__ >= 13
inline constexpr bool kLiteralsDieTwice = false;
#else
inline constexpr bool kLiteralsDieTwice = true;
#endif

// Whether an argument that was deduced as `T&&` may be or hold such a literal.
template <typename T>
inline constexpr bool kHasLiteral = OwningLiteral<T>;
template <typename T, typename Sink, typename Holder>
inline constexpr bool kHasLiteral<RecvCase<T, Sink, Holder>> = false;
template <typename T, typename Handler, typename Holder>
inline constexpr bool
    kHasLiteral<RecvCase<T, IntoHandler<T, Handler>, Holder>> =
        OwningLiteral<Handler>;
template <typename T, typename Value, typename Handler>
inline constexpr bool kHasLiteral<SendCase<T, Value, Handler>> =
    OwningLiteral<Handler> || std::is_same_v<Value, BorrowedValue<T, true>> ||
    (OwningLiteral<T> && std::is_same_v<Value, BracedValue<T>>);
template <typename Handler>
inline constexpr bool kHasLiteral<TimeCase<Handler>> = OwningLiteral<Handler>;
template <typename Handler>
inline constexpr bool kHasLiteral<DefaultCase<Handler>> =
    OwningLiteral<Handler>;

template <bool kMayHaveLiteral>
class SelectAwaitable {
 public:
  explicit SelectAwaitable(std::shared_ptr<AwaitedSelect> select)
      : awaiter_(std::move(select)) {}

  SelectAwaiter operator co_await() & { return std::move(awaiter_); }
  SelectAwaiter operator co_await() && {
    static_assert(!(kMayHaveLiteral && kLiteralsDieTwice),
                  "GCC 12 would destroy a lambda's captures or an aggregate's "
                  "members twice here: write `auto select = AsyncSelect(...);` "
                  "and then `co_await select`");
    return std::move(awaiter_);
  }

 private:
  SelectAwaiter awaiter_;
};

}  // namespace gort::internal

#endif  // GORT_INTEROP_INTERNAL_AWAITABLE_H_
