// Go's `select`. Calls that can wait: Select, unless it has a default.
//
//   int job;
//   bool ok;
//   switch (Select(Recv(jobs, &job, &ok), Send(results, last), Default())) {
//     case 0: ...
//     case 1: ...
//     case 2: ...
//   }
//
// Inside the switch, `return`, `break` and `continue` mean what they do in Go.
// A case may instead end in a handler, which runs after all locks are dropped,
// and must return void:
//
//   Select(Recv(jobs, [&](int job) { Run(job); }), Recv(quit));
//
// A case may be stored: it keeps its channel alive, and ignores later
// assignments to the handle. One on a nil channel never runs. C++ builds the
// cases in any order, unlike Go, so hoist operands that have side effects.
//
// gort/time/timeout.h has two more cases, time::Timeout and time::Deadline.

#ifndef GORT_CHAN_SELECT_H_
#define GORT_CHAN_SELECT_H_

#include <array>
#include <cstddef>
#include <optional>
#include <type_traits>
#include <utility>

#include "gort/chan/handles.h"
#include "gort/chan/internal/cases.h"
#include "gort/chan/internal/selection.h"

namespace gort {

// `case <-c:`, or with a handler that takes (), (T) or (T, bool ok).
template <internal::CanReceiveFrom C,
          internal::MayBeHandler Handler = internal::NoHandler>
  requires(!std::is_same_v<typename C::value_type, Unit>)
[[nodiscard]] auto Recv(const C& channel, Handler handler = {}) {
  using T = typename C::value_type;
  return internal::RecvCase<T, internal::IntoHandler<T, Handler>>(
      internal::ReferenceOf(channel), {std::move(handler)});
}

// The same for a channel of Unit, such as a context's, which many may poll.
template <internal::MayBeHandler Handler = internal::NoHandler>
[[nodiscard]] auto Recv(internal::BorrowedChannel<Unit>::Loan&& channel,
                        Handler handler = {}) {
  return internal::RecvCase<Unit, internal::IntoHandler<Unit, Handler>,
                            internal::BorrowedChannel<Unit>>(
      channel, {std::move(handler)});
}

// `case *value, *ok = <-c:`. Either pointer may be null.
template <typename T>
[[nodiscard]] auto Recv(typename internal::BorrowedChannel<T>::Loan&& channel,
                        T* value, bool* ok = nullptr) {
  return internal::RecvCase<T, internal::IntoVariables<T>,
                            internal::BorrowedChannel<T>>(channel, {value, ok});
}

// The same with a literal null for `value`.
template <internal::CanReceiveFrom C>
[[nodiscard]] auto Recv(const C& channel, std::nullptr_t, bool* ok) {
  using T = typename C::value_type;
  return internal::RecvCase<T, internal::IntoVariables<T>>(
      internal::ReferenceOf(channel), {nullptr, ok});
}

// The same where `value` only converts to a `T*`, as a derived class's does.
template <internal::CanReceiveFrom C, internal::OnlyConvertsTo<C> Pointer>
[[nodiscard]] auto Recv(const C& channel, Pointer value, bool* ok = nullptr) {
  using T = typename C::value_type;
  return internal::RecvCase<T, internal::IntoVariables<T>>(
      internal::ReferenceOf(channel), {value, ok});
}

// The same, but a closed channel leaves `*value` empty.
template <typename T>
[[nodiscard]] auto Recv(typename internal::BorrowedChannel<T>::Loan&& channel,
                        std::optional<T>* value) {
  return internal::RecvCase<T, internal::IntoOptional<T>,
                            internal::BorrowedChannel<T>>(channel, {value});
}

// `case c <- value:`. If the channel is closed and this case is chosen, Select
// panics.
template <internal::CanSendTo C, typename V = typename C::value_type&&,
          typename Handler = internal::NoHandler>
  requires(!internal::LentToSend<V, typename C::value_type> &&
           !internal::CopiedLate<V, typename C::value_type>)
[[nodiscard]] auto Send(const C& channel, V&& value, Handler handler = {}) {
  using T = typename C::value_type;
  static_assert(
      std::is_convertible_v<V, T> || std::is_convertible_v<const V&, T>,
      "Send's value does not convert to the channel's element type "
      "(a move-only one needs std::move)");
  using Held =
      std::conditional_t<std::is_reference_v<V>, T, std::remove_const_t<V>>;
  using From = std::conditional_t<std::is_constructible_v<Held, V>, V&&,
                                  const std::remove_reference_t<V>&>;
  // `V` is an rvalue reference only by its default, which is for braces.
  using Value = std::conditional_t<std::is_rvalue_reference_v<V>,
                                   internal::BracedValue<T>,
                                   internal::OwnedValue<T, Held>>;
  return internal::SendCase<T, Value, Handler>(
      internal::ReferenceOf(channel), std::move(handler), std::in_place,
      static_cast<From>(value));
}

// The same for an lvalue that is dear to copy. Within a call of Select, it is
// copied only if this case is ready, or if the select waits and `channel` is
// not nil. A case that is stored takes its copy at once.
//
// It takes the channel as a base class, so that the first form is the better
// match for a value in braces.
template <typename T, typename Handler = internal::NoHandler>
[[nodiscard]] auto Send(const internal::SendingHandle<T>& channel,
                        typename internal::LateCopy<T>::Loan&& value,
                        Handler handler = {}) {
  return internal::SendCase<T, internal::LateCopy<T>, Handler>(
      internal::ReferenceOf(channel), std::move(handler), value);
}

// The same for an rvalue. Within a call of Select, it is converted and moved
// from only if this case runs. A case that is stored takes the value with it,
// and sends it once.
template <internal::CanSendTo C, typename Handler = internal::NoHandler>
[[nodiscard]] auto Send(const C& channel,
                        typename internal::BorrowedValue<typename C::value_type,
                                                         false>::Loan&& value,
                        Handler handler = {}) {
  using T = typename C::value_type;
  return internal::SendCase<T, internal::BorrowedValue<T, false>, Handler>(
      internal::ReferenceOf(channel), std::move(handler), value);
}

// The same for an rvalue that is a lambda or an aggregate.
template <internal::CanSendTo C, typename Handler = internal::NoHandler>
[[nodiscard]] auto Send(const C& channel,
                        typename internal::BorrowedValue<typename C::value_type,
                                                         true>::Loan&& value,
                        Handler handler = {}) {
  using T = typename C::value_type;
  return internal::SendCase<T, internal::BorrowedValue<T, true>, Handler>(
      internal::ReferenceOf(channel), std::move(handler), value);
}

// `default:`.
template <typename Handler = internal::NoHandler>
[[nodiscard]] auto Default(Handler handler = {}) {
  return internal::DefaultCase<Handler>(std::move(handler));
}

// Runs one case that can proceed, chosen uniformly, and returns its position.
// If none can, runs the default, or else blocks until one can. With no cases it
// blocks for ever.
template <internal::IsSelectCase... Cases>
int Select(Cases&&... cases) {
  constexpr int kDefaults =
      (0 + ... + int{std::remove_cvref_t<Cases>::kIsDefault});
  static_assert(kDefaults <= 1, "multiple defaults in select");
  int default_index = internal::kNoDefault;
  [[maybe_unused]] int position = 0;
  ((default_index =
        std::remove_cvref_t<Cases>::kIsDefault ? position : default_index,
    ++position),
   ...);

  const internal::Choice choice = [&] {
    if constexpr (kDefaults == 1 && sizeof...(Cases) == 2) {
      if ((... || internal::SurelyBlocks(cases.template Describe<false>()))) {
        return internal::Choice{default_index, false};
      }
    }
    std::array<internal::Operation, sizeof...(Cases)> operations = {
        cases.template Describe<std::is_lvalue_reference_v<Cases>>()...};
    std::array<internal::Channel*, sizeof...(Cases)> scratch;
    const auto own_cases = [&]([[maybe_unused]] int wanted) {
      [[maybe_unused]] int at = 0;
      (..., (wanted == internal::kAllCases || wanted == at
                 ? cases.Own(operations[static_cast<size_t>(at++)])
                 : static_cast<void>(++at)));
    };
    const internal::OwnCases own = own_cases;
    return internal::RunSelect(
        operations, scratch.data(), default_index,
        (... || std::remove_cvref_t<Cases>::kBorrows) ? &own : nullptr);
  }();

  position = 0;
  static_cast<void>(
      (... || (position++ == choice.index && (cases.Finish(choice.ok), true))));
  return choice.index;
}

}  // namespace gort

#endif  // GORT_CHAN_SELECT_H_
