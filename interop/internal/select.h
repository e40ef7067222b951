// Selects that block no caller: the machinery of SelectThen and AsyncSelect.

#ifndef GORT_INTEROP_INTERNAL_SELECT_H_
#define GORT_INTEROP_INTERNAL_SELECT_H_

#include <atomic>
#include <coroutine>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "gort/chan/chan.h"

namespace gort::internal {

// Cancels a BackgroundSelect. Empty by default, as if its select had ended.
class SelectCanceler {
 public:
  // Returns whether this call ended the select. It waits only for the select to
  // begin or end its wait, and never for users' code.
  bool Cancel() const;

 private:
  friend class BackgroundSelect;

  Chan<Unit> request_;
  Chan<Unit> decided_;  // Closed once a case has been chosen.
};

// A select that runs on a goroutine of its own, and that others can cancel.
//
// Cancellation is one more case of the select: a receive from an unbuffered
// channel. So it competes with the other cases as any case does. Either it runs
// and none of them, or the reverse, and the canceler's send says which.
class BackgroundSelect {
 public:
  template <typename... Cases>
  explicit BackgroundSelect(std::in_place_t, Cases&&... cases) {
    static_assert((0 + ... + int{std::remove_cvref_t<Cases>::kIsDefault}) <= 1,
                  "multiple defaults in select");
    (selector_.Add(std::forward<Cases>(cases)), ...);
    AddCancellation();
  }

  const SelectCanceler& canceler() const { return canceler_; }

  // Once. Blocks as a select does, and returns false if it was canceled.
  bool Choose();

  // Stores what the chosen case received, runs its handler, and returns its
  // position.
  int Finish();

  // Instead of Finish: gives what was received back to its channel. Does
  // nothing unless Choose returned true.
  void Undo();

 private:
  void AddCancellation();

  Selector selector_;
  SelectCanceler canceler_;
  std::optional<Choice> choice_;
  Rank rank_ = kUnranked;  // Of the element that was received.
};

// What a coroutine that awaits a select shares with the goroutine that runs it.
//
// The goroutine only chooses a case, and posts a function. It never touches the
// coroutine's frame. The posted function and the frame's destruction then race
// to claim the result. If the function wins it finishes the case, and if the
// destruction wins it undoes the case. Both first let the goroutine finish with
// `post`, so the executor may be destroyed as soon as the coroutine has been.
class AwaitedSelect {
 public:
  // The caller's `post`.
  using Post = absl::AnyInvocable<void(std::function<void()>)>;

  AwaitedSelect(Post post, BackgroundSelect select)
      : select_(std::move(select)), post_(std::move(post)) {}

  // The coroutine may be resumed, and end, before this returns.
  static void Start(const std::shared_ptr<AwaitedSelect>& self,
                    std::coroutine_handle<> coroutine);

  // In the coroutine, once it is resumed.
  int Finish();

  // When the coroutine no longer waits, whether or not it was resumed.
  void Abandon();

 private:
  static void Run(const std::shared_ptr<AwaitedSelect>& self);
  void Resume();
  void AwaitGoroutine() const;

  std::coroutine_handle<> coroutine_;  // Constant once it is started.
  std::atomic<bool> claimed_ = false;
  std::atomic<int64_t> goroutine_id_ = -1;

  // The goroutine's own until it posts, or else closes `finished_`.
  BackgroundSelect select_;
  std::exception_ptr panic_;
  // Likewise, until it closes `finished_`.
  Post post_;
  const Chan<Unit> finished_ = MakeChan<Unit>();
};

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

// What AsyncSelect returns.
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

#endif  // GORT_INTEROP_INTERNAL_SELECT_H_
