// Select in a C++20 coroutine.
//
//   const auto post = [&io](std::function<void()> fn) { asio::post(io, fn); };
//   Job job;
//   int chosen = co_await AsyncSelect(post, Recv(jobs, &job), Recv(quit));
//
// Calls that can wait: the function that is posted, and the destruction of a
// suspended coroutine. Each waits briefly for the select's goroutine.

#ifndef GORT_INTEROP_CORO_H_
#define GORT_INTEROP_CORO_H_

#include <functional>
#include <memory>
#include <type_traits>
#include <utility>

#include "gort/chan/chan.h"  // IWYU pragma: export
#include "gort/interop/internal/select.h"

namespace gort {

// Awaiting the result suspends the coroutine until a case can run, and yields
// that case's position. It owns the cases, and can be awaited once.
//
// A goroutine then calls `post` with a function that resumes the coroutine.
// `post` runs it at once, or queues it where the coroutine belongs, but must
// not wait for that thread. Variables are assigned, handlers run and panics are
// thrown in the coroutine. Once it has been resumed there, or destroyed, `post`
// is no longer in use.
//
// Destroying the suspended coroutine cancels the select. If it had received a
// value, that goes back to its channel ahead of all that were sent after it;
// one that it had sent stays sent. A function that was already posted does
// nothing. As with any coroutine, destroy it only where it cannot be running:
// on its executor, or once that has stopped.
template <typename Post, typename... Cases>
[[nodiscard]] auto AsyncSelect(Post&& post, Cases&&... cases) {
  using Fn = std::decay_t<Post>;
  std::shared_ptr<internal::AwaitedSelect> select;
  if constexpr (!std::is_invocable_v<Fn&, std::function<void()>>) {
    static_assert(
        std::is_invocable_v<Fn&, std::function<void()>>,
        "AsyncSelect's first argument must take a "
        "std::function<void()>, and run it where the coroutine belongs");
  } else if constexpr (!(... && internal::IsSelectCase<Cases>)) {
    static_assert((... && internal::IsSelectCase<Cases>),
                  "AsyncSelect takes cases, such as Recv(c, &value)");
  } else {
    select = std::make_shared<internal::AwaitedSelect>(
        std::forward<Post>(post),
        internal::BackgroundSelect(std::in_place,
                                   std::forward<Cases>(cases)...));
  }
  return internal::SelectAwaitable<(internal::kHasLiteral<Post> || ... ||
                                    internal::kHasLiteral<Cases>)>(
      std::move(select));
}

}  // namespace gort

#endif  // GORT_INTEROP_CORO_H_
