// Between std::stop_token and context. Neither direction starts a goroutine.
//
//   std::jthread worker([](std::stop_token token) {
//     const context::Context root = context::Background();
//     auto [ctx, cancel] = context::WithStopToken(root, token);
//     while (Select(Recv(jobs, Run), Recv(ctx.Done())) == 0) continue;
//   });
//
// No call here can wait.

#ifndef GORT_INTEROP_STOP_TOKEN_H_
#define GORT_INTEROP_STOP_TOKEN_H_

#include <stop_token>
#include <utility>

#include "gort/context/context.h"  // IWYU pragma: export
#include "gort/interop/internal/stop_nodes.h"

namespace gort::context {

// As WithCancel, but the child is also canceled when a stop is requested of
// `token`: before `request_stop` returns, or at once if it has been. A token
// does not tell when its last source goes, so until then it counts as able to
// cancel the child, and a pending AfterFunc keeps the child alive.
[[nodiscard]] inline std::pair<Context, CancelFunc> WithStopToken(
    Context parent, std::stop_token token) {
  if (!token.stop_possible()) return WithCancel(std::move(parent));
  internal::SchedulePoint(internal::Op::kContextWithCancel, nullptr);
  auto* const node =
      new internal::StopTokenNode(internal::ContextAccess::TakeParent(parent));
  auto handles = internal::ContextAccess::Publish<CancelFunc>(node);
  node->Listen(std::move(token));
  return handles;
}

// A token that is stopped when `ctx` is canceled. Its callbacks run inside that
// cancellation, as they would inside `request_stop`. Tokens of one context
// share their state, which stays until it is canceled or nobody could cancel
// it.
[[nodiscard]] inline std::stop_token StopToken(const Context& ctx) {
  return internal::StopSourceNode::TokenOf(ctx);
}

}  // namespace gort::context

#endif  // GORT_INTEROP_STOP_TOKEN_H_
