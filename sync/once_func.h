// Functions that do their work once, and then repeat its outcome.
//
// Calls that can wait: each of these, while another caller is running the
// function.

#ifndef GORT_SYNC_ONCE_FUNC_H_
#define GORT_SYNC_ONCE_FUNC_H_

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include "gort/internal/base/upcalls.h"
#include "gort/internal/report/caught_exception.h"
#include "gort/sync/once.h"

namespace gort::internal {

// A function until it is called, and then its result or exception.
template <typename Fn>
class Memo {
 public:
  using Result = std::decay_t<std::invoke_result_t<Fn>>;

  explicit Memo(Fn fn) : fn_(std::move(fn)) {}

  const Result& Get() {
    once_.Do([this] { Call(); });
    if (result_) return *result_;
    if (exception_) exception_.Rethrow();
    ThrowPanic(kNoResult);
  }

 private:
  // What Go says once the function has called Goexit.
  static constexpr char kNoResult[] = "panic called with nil argument";

  void Call() {
    Fn fn = *std::move(fn_);
    fn_.reset();
    exception_ = CaughtException::From(
        [&] { result_.emplace(std::invoke(std::move(fn))); });
  }

  sync::Once once_;
  std::optional<Fn> fn_;
  std::optional<Result> result_;
  CaughtException exception_;
};

}  // namespace gort::internal

namespace gort::sync {

// Returns a copyable function that calls `fn` on its first call, and gives a
// const reference to the result on every call. Copies share that result, which
// lives as long as any of them.
//
//   const auto config = sync::OnceValue([] { return LoadConfig(); });
//   Serve(config().port);
//
// `fn` is destroyed once it has run. If it throws, every call throws the same
// exception. If it calls Goexit, later calls panic.
template <std::invocable Fn>
[[nodiscard]] auto OnceValue(Fn fn) {
  static_assert(!std::is_void_v<std::invoke_result_t<Fn>>,
                "OnceValue needs a function with a result: use OnceFunc");
  return [memo = std::make_shared<internal::Memo<Fn>>(
              std::move(fn))]() -> const auto& { return memo->Get(); };
}

// OnceValue for a function that returns a pair, or a tuple of two. For Go's
// `(T, error)`, use OnceValue and absl::StatusOr.
//
//   const auto screen = sync::OnceValues([] { return std::pair(80, 24); });
//   auto [columns, rows] = screen();
template <std::invocable Fn>
  requires(std::tuple_size<std::decay_t<std::invoke_result_t<Fn>>>::value == 2)
[[nodiscard]] auto OnceValues(Fn fn) {
  return OnceValue(std::move(fn));
}

// OnceValue for a function without a result.
//
//   const auto stop = sync::OnceFunc([done] { done.Close(); });
//   stop();
//   stop();  // Does nothing.
template <std::invocable Fn>
[[nodiscard]] auto OnceFunc(Fn fn) {
  auto once = OnceValue([fn = std::move(fn)]() mutable {
    static_cast<void>(std::invoke(std::move(fn)));
    return true;
  });
  return [once = std::move(once)] { once(); };
}

}  // namespace gort::sync

#endif  // GORT_SYNC_ONCE_FUNC_H_
