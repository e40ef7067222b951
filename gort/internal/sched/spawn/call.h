// The templates behind Go, Defers, Blocking and WithStack. Most of this file
// works out how to keep a call's arguments until the call is made.

#ifndef GORT_INTERNAL_SCHED_SPAWN_CALL_H_
#define GORT_INTERNAL_SCHED_SPAWN_CALL_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>

#include "absl/functional/function_ref.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {

template <typename... Types>
struct TypeList {};

// Stands for a parameter whose type is not known.
struct Unknown {};

// These are never called: their result types take a signature apart. A method's
// object counts as its first parameter.
template <typename R, typename... P>
TypeList<P...> FunctionParameters(R (*)(P...));
template <typename R, typename C, typename... P>
TypeList<Unknown, P...> FunctionParameters(R (C::*)(P...));
template <typename R, typename C, typename... P>
TypeList<Unknown, P...> FunctionParameters(R (C::*)(P...) const);
template <typename... P>
TypeList<P...> WithoutObject(TypeList<Unknown, P...>);

// Its result type lists the parameters of `Fn`. It is void for a generic or
// overloaded callable, whose parameters cannot be known.
template <typename Fn>
auto ParametersOf() {
  if constexpr (requires(Fn fn) { FunctionParameters(fn); }) {
    return decltype(FunctionParameters(std::declval<Fn>()))();
  } else if constexpr (requires { FunctionParameters(&Fn::operator()); }) {
    return decltype(WithoutObject(FunctionParameters(&Fn::operator())))();
  }
}

// The type in which an argument is kept. As a rule that is its parameter's
// type, so that it is converted at once, as in Go: a `const char*` for a
// std::string parameter is copied before its buffer can change. It keeps its
// own type where the conversion would slice it, or would leave only a view of
// it, as from std::string to std::string_view.
template <typename Parameter, typename Arg>
struct Kept {
  using Own = std::decay_t<Arg>;
  using Converted = std::remove_cvref_t<Parameter>;

  static constexpr bool IsConverted() {
    if constexpr (std::is_same_v<Parameter, Unknown> ||
                  !std::is_same_v<std::unwrap_reference_t<Own>, Own> ||
                  std::is_base_of_v<Converted, Own> ||
                  !std::is_convertible_v<Arg, Converted>) {
      return false;
    } else {
      return !std::is_trivially_destructible_v<Converted> ||
             !std::is_class_v<Own> || std::is_arithmetic_v<Converted> ||
             std::is_enum_v<Converted>;
    }
  }

  using Type = std::conditional_t<IsConverted(), Converted, Own>;
};

// A function with its arguments, to be called once.
template <typename Fn, typename... Arguments>
class BoundCall {
 public:
  static constexpr bool kValid = std::is_invocable_v<Fn, Arguments...>;

  template <typename F, typename... Args>
  explicit BoundCall(std::in_place_t, F&& fn, Args&&... args)
      : fn_(std::forward<F>(fn)), arguments_(std::forward<Args>(args)...) {}

  void operator()() && {
    static_cast<void>(std::apply(std::move(fn_), std::move(arguments_)));
  }

 private:
  Fn fn_;
  std::tuple<Arguments...> arguments_;
};

template <typename Fn, typename Parameters, typename... Args>
struct Bind {
  using Type = BoundCall<Fn, std::decay_t<Args>...>;
};

template <typename Fn, typename... Parameters, typename... Args>
  requires(sizeof...(Parameters) == sizeof...(Args))
struct Bind<Fn, TypeList<Parameters...>, Args...> {
  using Type = BoundCall<Fn, typename Kept<Parameters, Args>::Type...>;
};

// Holds a copy of `fn`, and the arguments as a `go` or `defer` statement would.
template <typename Fn, typename... Args>
using CallWith =
    typename Bind<std::decay_t<Fn>, decltype(ParametersOf<std::decay_t<Fn>>()),
                  Args...>::Type;

// The body of Go.
template <typename Fn, typename... Args>
[[gnu::always_inline]] inline void SpawnCall(const SpawnOptions* options,
                                             Fn&& fn, Args&&... args) {
  using Callable = std::decay_t<Fn>;
  using Call = CallWith<Fn, Args...>;
  static_assert(Call::kValid,
                "Go: the function cannot be called with copies of these "
                "arguments (for a reference parameter, pass std::ref)");
  if constexpr (Call::kValid && sizeof...(Args) == 0) {
    SpawnAs<Callable>(options, std::forward<Fn>(fn));
  } else if constexpr (Call::kValid) {
    SpawnAs<Call>(options, std::in_place, std::forward<Fn>(fn),
                  std::forward<Args>(args)...);
  }
  SchedulePoint(Op::kGo, nullptr);
}

// How many calls of `Blocking` in a row have been long, up to two. There is one
// for each type of function, and so for each lambda. Relaxed: a hint.
using LongCalls = std::atomic<uint8_t>;

// Marks one call of `Blocking`, and times it.
class [[nodiscard]] BlockingScope {
 public:
  explicit BlockingScope(LongCalls& long_calls);
  BlockingScope(const BlockingScope&) = delete;
  BlockingScope& operator=(const BlockingScope&) = delete;
  ~BlockingScope();

 private:
  LongCalls& long_calls_;
  const bool nested_;
  int64_t began_;
};

// The bodies of WithStack, StackBounds and TrimStack.
void RunOnStack(int64_t bytes, absl::FunctionRef<void()> fn);
std::span<std::byte> CurrentStackBounds();
void TrimCurrentStack();

// Carries a result of any type, even void or a reference, out of a callback.
template <typename Result>
class ResultSlot {
 public:
  template <typename Fn>
  void Fill(Fn&& fn) {
    if constexpr (std::is_void_v<Result>) {
      std::invoke(std::forward<Fn>(fn));
    } else {
      stored_.emplace(std::in_place, std::forward<Fn>(fn));
    }
  }
  Result Take() {
    if constexpr (!std::is_void_v<Result>)
      return std::forward<Result>(stored_->result);
  }

 private:
  // std::optional cannot hold a reference itself.
  struct Stored {
    template <typename Fn>
    Stored(std::in_place_t, Fn&& fn)
        : result(std::invoke(std::forward<Fn>(fn))) {}
    std::conditional_t<std::is_void_v<Result>, bool, Result> result;
  };
  std::optional<Stored> stored_;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_SPAWN_CALL_H_
