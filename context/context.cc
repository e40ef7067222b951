#include "gort/context/context.h"

#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "gort/context/internal/callback_node.h"
#include "gort/context/internal/cancel_node.h"
#include "gort/context/internal/deadline_node.h"
#include "gort/context/internal/node.h"
#include "gort/internal/base/ref_ptr.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {

RefPtr<ContextNode> ContextAccess::TakeParent(context::Context& parent) {
  if (!parent) ThrowPanic("cannot create context from nil parent");
  return std::move(parent.node_);
}

std::function<bool()> RegisterCallback(RefPtr<CallbackNode> node) {
  node->FollowParent();
  return [node = std::move(node)] {
    SchedulePoint(Op::kContextAfterFuncStop, node.get());
    return node->Stop();
  };
}

namespace {

class RootNode final : public ContextNode {
 public:
  constexpr explicit RootNode(const char* name)
      : ContextNode(kImmortal), name_(name) {}

 private:
  std::string Describe() const override { return name_; }

  const char* const name_;
};

// Never destroyed: goroutines may outlive the globals.
union Root {
  constexpr explicit Root(const char* name) : node(name) {}
  ~Root() {}

  RootNode node;
};

constinit Root background("context.Background");
constinit Root todo("context.TODO");

class UncanceledNode final : public ContextNode {
 public:
  explicit UncanceledNode(RefPtr<ContextNode> parent)
      : ContextNode(std::move(parent), 1) {
    BecomeCancelSource();
    BecomeDeadlineSource();
  }

 private:
  bool Answer(context::Lookup& lookup) override {
    return CancelNode::IsSought(lookup);
  }
  std::string Describe() const override { return ".WithoutCancel"; }
};

// With the counts of a context and a cancel function.
CancelNode* NewCancelNode(RefPtr<ContextNode> parent) {
  return new CancelNode(std::move(parent), /*references=*/2, /*triggers=*/1);
}

template <typename Func>
std::pair<context::Context, Func> MakeCancelable(context::Context& parent) {
  SchedulePoint(Op::kContextWithCancel, nullptr);
  return Publish<Func>(NewCancelNode(ContextAccess::TakeParent(parent)));
}

std::pair<context::Context, context::CancelFunc> MakeTimed(
    context::Context& parent, time::Time now, time::Time deadline,
    absl::Status cause) {
  RefPtr<ContextNode> above = ContextAccess::TakeParent(parent);
  const std::optional<time::Time> inherited =
      above->deadline_source().Deadline();
  if (inherited.has_value() && inherited->Before(deadline)) {
    return Publish<context::CancelFunc>(NewCancelNode(std::move(above)));
  }
  auto* const node =
      new DeadlineNode(std::move(above), deadline, std::move(cause));
  auto handles = Publish<context::CancelFunc>(node);
  node->Arm(now);
  return handles;
}

}  // namespace
}  // namespace gort::internal

namespace gort::context {

using ::gort::internal::ContextAccess;

Context Background() {
  return ContextAccess::Adopt(&internal::background.node);
}
Context TODO() { return ContextAccess::Adopt(&internal::todo.node); }

std::pair<Context, CancelFunc> WithCancel(Context parent) {
  return internal::MakeCancelable<CancelFunc>(parent);
}

std::pair<Context, CancelCauseFunc> WithCancelCause(Context parent) {
  return internal::MakeCancelable<CancelCauseFunc>(parent);
}

std::pair<Context, CancelFunc> WithDeadline(Context parent,
                                            time::Time deadline) {
  return WithDeadlineCause(std::move(parent), deadline, absl::OkStatus());
}

std::pair<Context, CancelFunc> WithTimeout(Context parent,
                                           AnyDuration timeout) {
  return WithTimeoutCause(std::move(parent), timeout, absl::OkStatus());
}

std::pair<Context, CancelFunc> WithDeadlineCause(Context parent,
                                                 time::Time deadline,
                                                 absl::Status cause) {
  internal::SchedulePoint(internal::Op::kContextWithDeadline, nullptr);
  return internal::MakeTimed(parent, time::Now(), deadline, std::move(cause));
}

std::pair<Context, CancelFunc> WithTimeoutCause(Context parent,
                                                AnyDuration timeout,
                                                absl::Status cause) {
  internal::SchedulePoint(internal::Op::kContextWithTimeout, nullptr);
  const time::Time now = time::Now();
  return internal::MakeTimed(parent, now, now.Add(timeout), std::move(cause));
}

Context WithoutCancel(Context parent) {
  return ContextAccess::Adopt(
      new internal::UncanceledNode(ContextAccess::TakeParent(parent)));
}

absl::Status Cause(const Context& ctx) {
  internal::ContextNode& node = ContextAccess::NodeOf(ctx);
  internal::SchedulePoint(internal::Op::kContextCause, &node);
  return node.cancel_source().Cause();
}

}  // namespace gort::context
