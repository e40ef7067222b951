// Deadlines, cancellation and request-scoped values, as in Go's package
// context.
//
//   absl::StatusOr<Page> Fetch(const context::Context& parent, Url url) {
//     auto [ctx, cancel] = context::WithTimeout(parent, 2s);
//     absl::Cleanup release = cancel;
//     Page page;
//     if (Select(Recv(Download(ctx, url), &page), Recv(ctx.Done())) == 1) {
//       return ctx.Err();
//     }
//     return page;
//   }
//
// Canceling a context cancels all that are derived from it. Dropping a handle
// never cancels. A context is freed with its last handle, or if its Done
// channel is held or an AfterFunc is pending, once nobody could cancel it or
// see that.
//
// Everything here is safe to call concurrently, on plain threads too. Deriving
// from a null context panics with "cannot create context from nil parent"; any
// other use of a null handle panics as a nil pointer does in Go.
//
// No call here can wait, unless code of yours does so inside it: a method of a
// Custom, or the destructor of a value.

#ifndef GORT_CONTEXT_CONTEXT_H_
#define GORT_CONTEXT_CONTEXT_H_

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "gort/chan/chan.h"
#include "gort/context/errors.h"  // IWYU pragma: export
#include "gort/context/internal/node.h"
#include "gort/context/key.h"  // IWYU pragma: export
#include "gort/internal/base/ref_ptr.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/time/time.h"  // IWYU pragma: export

namespace gort::internal {
struct ContextAccess;
}  // namespace gort::internal

namespace gort::context {

class Custom;

// A copyable, pointer-sized handle, null by default.
class Context {
 public:
  Context() = default;
  Context(std::nullptr_t) {}
  // A context of your own; see Custom.
  template <std::derived_from<Custom> T>
  Context(std::shared_ptr<T> custom) : Context(Wrap(std::move(custom))) {}

  // When it will be canceled at the latest, if that is known.
  std::optional<time::Time> Deadline() const {
    return node().deadline_source().Deadline();
  }

  // Closed upon cancellation; nil if that can never happen. Always the same.
  // The reference lives as long as the context; a copy, as long as you like.
  const RecvChan<Unit>& Done() const& {
    internal::SchedulePoint(internal::Op::kContextDone, node_.get());
    return node().cancel_source().Done();
  }
  RecvChan<Unit> Done() const&& { return Done(); }

  // OK until Done is closed, and then Canceled or DeadlineExceeded for good.
  absl::Status Err() const {
    internal::SchedulePoint(internal::Op::kContextErr, node_.get());
    return node().cancel_source().Err();
  }

  // The innermost value for `key`, or null. It lives as long as this context.
  template <typename T>
  const T* Value(const Key<T>& key) const {
    Lookup lookup(key);
    Value(lookup);
    return lookup.Found(key);
  }
  // Passes on a lookup that a Custom context was given.
  void Value(Lookup& lookup) const { node().Search(lookup); }

  // Go's `ctx.(*T)`: the Custom object that this handle was made from, if it is
  // a `T`, or else null.
  template <std::derived_from<Custom> T>
  T* As() const {
    return node_ ? dynamic_cast<T*>(node_->AsCustom()) : nullptr;
  }

  // For debugging: "context.Background.WithCancel.WithValue(user)".
  std::string String() const { return node().String(); }

  explicit operator bool() const { return static_cast<bool>(node_); }
  bool operator==(const Context&) const = default;

  template <typename H>
  friend H AbslHashValue(H state, const Context& ctx) {
    return H::combine(std::move(state), ctx.node_.get());
  }

 private:
  friend struct internal::ContextAccess;

  static Context Wrap(std::shared_ptr<Custom> custom);

  internal::ContextNode& node() const { return *internal::NotNil(node_).get(); }

  internal::RefPtr<internal::ContextNode> node_;
};

// A function that cancels a context: see the two names below. It is copyable,
// null by default, and assignable from any function of the same signature. (A
// std::function would have to allocate for each context.)
template <typename... Cause>
class BasicCancelFunc {
 public:
  BasicCancelFunc() = default;
  BasicCancelFunc(std::nullptr_t) {}
  template <typename Fn>
    requires(!std::same_as<Fn, BasicCancelFunc> &&
             std::invocable<Fn&, Cause...>)
  BasicCancelFunc(Fn fn) : other_(std::move(fn)) {}

  // Returns once all contexts that derive from it are canceled too. Calls after
  // the first change nothing.
  void operator()(Cause... cause) const {
    internal::CancelNode* const node = trigger_.get();
    internal::SchedulePoint(internal::Op::kContextCancelFunc, node);
    if (node == nullptr) return internal::NotNil(other_)(std::move(cause)...);
    node->Cancel(
        {internal::CancelReason::Kind::kCanceled, std::move(cause)...});
  }

  explicit operator bool() const { return trigger_.get() != nullptr || other_; }
  bool operator==(std::nullptr_t) const { return !*this; }

 private:
  friend struct internal::ContextAccess;

  internal::Trigger trigger_;
  std::function<void(Cause...)> other_;
};

// `cancel()`.
using CancelFunc = BasicCancelFunc<>;

// `cancel(cause)` also records why; see Cause. An OK `cause` means Canceled.
using CancelCauseFunc = BasicCancelFunc<absl::Status>;

// Never canceled, with no deadline and no values. TODO marks a place that ought
// to be given a real context.
Context Background();
Context TODO();

// A child that is canceled with `parent`, or by the function.
[[nodiscard]] std::pair<Context, CancelFunc> WithCancel(Context parent);
[[nodiscard]] std::pair<Context, CancelCauseFunc> WithCancelCause(
    Context parent);

// A child that also ends at `deadline`, with DeadlineExceeded. An earlier
// deadline of `parent` stays in force. As in Go, one in the past, `Time{}`
// included, gives a context that has already ended.
[[nodiscard]] std::pair<Context, CancelFunc> WithDeadline(Context parent,
                                                          time::Time deadline);
[[nodiscard]] std::pair<Context, CancelFunc> WithTimeout(Context parent,
                                                         AnyDuration timeout);

// The same, with the Cause to report if the time runs out.
[[nodiscard]] std::pair<Context, CancelFunc> WithDeadlineCause(
    Context parent, time::Time deadline, absl::Status cause);
[[nodiscard]] std::pair<Context, CancelFunc> WithTimeoutCause(
    Context parent, AnyDuration timeout, absl::Status cause);

// A child with the values of `parent`, but not its cancellation or deadline.
[[nodiscard]] Context WithoutCancel(Context parent);

// A child in which `key` has `value`; see Key.
template <typename T>
[[nodiscard]] Context WithValue(Context parent, const Key<T>& key,
                                std::type_identity_t<T> value);
template <typename T>
Context WithValue(Context, const Key<T>&&, std::type_identity_t<T>) = delete;

// OK until `ctx` is canceled. Then the cause that was given by whatever reached
// it first, its own cancel function or an ancestor's; without one, `ctx.Err()`.
absl::Status Cause(const Context& ctx);

// Calls `fn()` once, on a new goroutine, when `ctx` is canceled; at once if it
// already is. The result, which may be dropped, is a function `stop`. That
// returns whether it prevented the call, and does not wait for one that began.
template <typename Fn>
[[gnu::always_inline]] inline std::function<bool()> AfterFunc(Context ctx,
                                                              Fn fn);

// The base of your own contexts. Like a Go struct that embeds a Context, it
// forwards whatever you do not override to `parent`:
//
//   class UntilShutdown : public context::Custom {
//    public:
//     using Custom::Custom;
//     RecvChan<Unit> Done() const override { return shutdown; }
//     absl::Status Err() const override { return ShutdownStatus(); }
//   };
//
//   context::Context ctx = std::make_shared<UntilShutdown>(parent);
//
// Overrides must be thread-safe, and keep the promises of Context's methods.
// Each Custom in a chain costs a few stack frames.
class Custom {
 public:
  explicit Custom(Context parent = Background());
  Custom(const Custom&) = delete;
  Custom& operator=(const Custom&) = delete;
  virtual ~Custom();

  virtual std::optional<time::Time> Deadline() const;
  virtual RecvChan<Unit> Done() const;
  virtual absl::Status Err() const;
  // To add a value: `if (!lookup.Offer(kUser, user_)) Custom::Value(lookup);`.
  virtual void Value(Lookup& lookup) const;
  virtual std::string String() const;

  // A child of a context with a Done channel of its own costs a goroutine that
  // watches it, unless this is overridden to act like context::AfterFunc. The
  // default returns null.
  virtual std::function<bool()> AfterFunc(std::function<void()> fn);

 protected:
  const Context& parent() const { return parent_; }

 private:
  const Context parent_;
};

}  // namespace gort::context

// Only implementation follows.

namespace gort::internal {

struct ContextAccess {
  // Takes over one reference.
  static context::Context Adopt(ContextNode* node) {
    context::Context ctx;
    ctx.node_ = RefPtr<ContextNode>::Adopt(node);
    return ctx;
  }
  static ContextNode& NodeOf(const context::Context& ctx) { return ctx.node(); }
  // Panics if `parent` is null.
  static RefPtr<ContextNode> TakeParent(context::Context& parent);

  // Subscribes a new `node` to its parent, and returns the context and the
  // cancel function whose counts it was made with.
  template <typename Func>
  static std::pair<context::Context, Func> Publish(CancelNode* node) {
    std::pair<context::Context, Func> handles(Adopt(node), nullptr);
    handles.second.trigger_ = Trigger::Adopt(*node);
    node->FollowParent();
    return handles;
  }
};

// Subscribes `node` to its parent, and returns AfterFunc's `stop`.
std::function<bool()> RegisterCallback(RefPtr<CallbackNode> node);

}  // namespace gort::internal

namespace gort::context {

template <typename T>
Context WithValue(Context parent, const Key<T>& key,
                  std::type_identity_t<T> value) {
  using Access = internal::ContextAccess;
  return Access::Adopt(new internal::ValueNode<T>(Access::TakeParent(parent),
                                                  key, std::move(value)));
}

template <typename Fn>
std::function<bool()> AfterFunc(Context ctx, Fn fn) {
  static_assert(std::is_invocable_v<Fn>,
                "context::AfterFunc needs a function without parameters");
  using Access = internal::ContextAccess;
  internal::SchedulePoint(internal::Op::kContextAfterFunc,
                          &Access::NodeOf(ctx));
  return internal::RegisterCallback(internal::MakeCallbackNode(
      Access::TakeParent(ctx),
      [fn = std::move(fn), creator = internal::Creator::Here()]() mutable {
        const internal::SpawnOptions options = {.creator = creator};
        internal::Spawn(std::move(fn), &options);
      }));
}

}  // namespace gort::context

template <>
struct std::hash<gort::context::Context> {
  size_t operator()(const gort::context::Context& ctx) const {
    return std::hash<gort::internal::ContextNode*>()(
        ctx ? &gort::internal::ContextAccess::NodeOf(ctx) : nullptr);
  }
};

#endif  // GORT_CONTEXT_CONTEXT_H_
