// Goroutines that may borrow their caller's locals, on every path.
//
//   Profile profile;
//   Orders orders;
//   Scoped(ctx, [&](Scope& scope) {
//     scope.Go([&] { profile = LoadProfile(scope.Context(), user); });
//     scope.Go([&] { orders = LoadOrders(scope.Context(), user); });
//   });
//
// Declare what they borrow before Scoped. The body's own locals, its loop
// variables included, end with the body: capture those by value.
//
// Calls that can wait: Scoped.

#ifndef GORT_XSYNC_SCOPE_H_
#define GORT_XSYNC_SCOPE_H_

#include <functional>
#include <type_traits>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "gort/context/context.h"
#include "gort/internal/report/caught_exception.h"
#include "gort/internal/sched/spawn/call.h"
#include "gort/sync/sync.h"

namespace gort {
class Scope;
}  // namespace gort

namespace gort::internal {
void RunScope(context::Context parent, absl::FunctionRef<void(Scope&)> body);
}  // namespace gort::internal

namespace gort {

// Calls `body(scope)`, waits until every goroutine that `scope` started has
// ended, and returns what `body` did.
//
// The first exception, from the body or from a goroutine, cancels
// `scope.Context()` and is rethrown after the wait; later ones are dropped.
// Goexit in the body also cancels and waits. A plain return only waits: to give
// up early, call `scope.Cancel()` first.
template <typename Body>
std::invoke_result_t<Body, Scope&> Scoped(context::Context parent,
                                          Body&& body) {
  internal::ResultSlot<std::invoke_result_t<Body, Scope&>> result;
  internal::RunScope(std::move(parent), [&](Scope& scope) {
    result.Fill([&]() -> decltype(auto) {
      return std::invoke(std::forward<Body>(body), scope);
    });
  });
  return result.Take();
}

// Its methods are for the body and for the scope's own goroutines.
class Scope {
 public:
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  // As gort::Go. `fn` and the arguments are destroyed before Scoped returns.
  template <typename Fn, typename... Args>
  [[gnu::always_inline]] void Go(Fn&& fn, Args&&... args) {
    using Call = internal::CallWith<Fn, Args...>;
    static_assert(Call::kValid,
                  "Scope::Go: the function cannot be called with copies of "
                  "these arguments (for a reference parameter, pass std::ref)");
    static_assert(
        !std::is_invocable_r_v<absl::Status, std::decay_t<Fn>, Args...>,
        "Scope::Go would drop this function's error: store it in a "
        "local, or use an errgroup");
    if constexpr (Call::kValid) {
      running_.Go([this, call = Call(std::in_place, std::forward<Fn>(fn),
                                     std::forward<Args>(args)...)]() mutable {
        Run([&] { std::move(call)(); });
      });
    }
  }

  // A child of Scoped's `parent`. It is canceled at the latest when Scoped
  // returns.
  const context::Context& Context() const { return context_.first; }
  void Cancel() const { context_.second(); }

 private:
  friend void internal::RunScope(context::Context parent,
                                 absl::FunctionRef<void(Scope&)> body);

  explicit Scope(context::Context parent)
      : context_(context::WithCancel(std::move(parent))) {}

  // Calls `fn`, and keeps its exception if that is the first.
  void Run(absl::FunctionRef<void()> fn);

  const std::pair<context::Context, context::CancelFunc> context_;
  sync::Once failed_;
  internal::CaughtException exception_;  // Written under `failed_`.
  sync::WaitGroup running_;
};

}  // namespace gort

#endif  // GORT_XSYNC_SCOPE_H_
