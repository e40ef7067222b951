#include "gort/context/context.h"

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "gort/chan/chan.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/ref_ptr.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/time/instant.h"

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

// A context that cancels itself when its time is up. Its timer is armed from
// the start, unlike that of a time::Timer, so neither Err nor a receive from
// Done has to read the clock.
class DeadlineNode final : public CancelNode, private Timer {
 public:
  // With the counts of a context and a cancel function.
  DeadlineNode(RefPtr<ContextNode> parent, time::Time deadline,
               absl::Status cause)
      : CancelNode(std::move(parent), /*references=*/2, /*triggers=*/2),
        deadline_(deadline),
        cause_(std::move(cause)) {
    BecomeDeadlineSource();
  }

  // Once, after the node is attached. If `now` is too late it cancels instead.
  void Arm(time::Time now) {
    // So short a time may have run out since `now` was read.
    if (deadline_ - now < time::Microsecond && deadline_ <= time::Now()) {
      NoteTimeOut(deadline_.time_since_epoch().count());
      return Expire();
    }
    RaceRelease(&deadline_);
    SpinLockHolder hold(lock_);
    if (!canceled()) Start(deadline_.time_since_epoch().count());
  }

  std::optional<time::Time> Deadline() override { return deadline_; }

 private:
  void StopTimer() override { Stop(); }

  std::string Describe() const override {
    const absl::Duration left = absl::FromChrono(time::Until(deadline_));
    return ".WithDeadline([" + absl::FormatDuration(left) + "])";
  }

  // Cancellation may free values and run a custom context's code, so it takes a
  // goroutine.
  Nanos Fire(Nanos /*now*/) noexcept override {
    NoteTimeOut();
    Spawn([self = RefPtr<DeadlineNode>::Share(this)] {
      RaceAcquire(&self->deadline_);
      self->Expire();
    });
    return kNever;
  }

  // The timer will never fire, so it is no longer a trigger.
  void Dropped() noexcept override {
    Ref();
    static_cast<void>(Trigger::Adopt(*this));
  }

  void Expire() {
    Cancel({.kind = CancelReason::Kind::kDeadlineExceeded, .cause = cause_});
  }

  const time::Time deadline_;
  const absl::Status cause_;
};

// The node of a context that a user implements.
class CustomNode final : public ContextNode {
 public:
  explicit CustomNode(std::shared_ptr<context::Custom> custom)
      : ContextNode(1), custom_(std::move(custom)) {
    may_have_ended_ = true;  // Only `custom_` knows.
  }

  ~CustomNode() override { delete known_done_.load(); }

  std::optional<time::Time> Deadline() override { return custom_->Deadline(); }
  context::Custom* AsCustom() override { return custom_.get(); }

  absl::Status Cause() override {
    absl::Status err = Err();
    if (err.ok()) return err;
    CancelNode* const wrapped = CancelNode::Nearest(*this);
    absl::Status cause = wrapped == nullptr ? err : wrapped->Cause();
    return cause.ok() ? err : cause;
  }

  void Subscribe(CancelNode& child) override {
    const RecvChan<Unit>& done = Done();
    if (done == nullptr) return;
    if (done.TryRecv()) return Forward(child);
    CancelNode* const wrapped = CancelNode::Nearest(*this);
    if (wrapped != nullptr && wrapped->Done() == done) {
      child.AttachToNonAncestor(*wrapped);
    } else if (!SubscribeByAfterFunc(child)) {
      SubscribeByGoroutine(child, done);
    }
  }

 private:
  const RecvChan<Unit>& MakeDone() override {
    auto done = std::make_unique<RecvChan<Unit>>(custom_->Done());
    const RecvChan<Unit>* first = nullptr;
    return known_done_.compare_exchange_strong(first, done.get())
               ? *done.release()
               : *first;
  }
  absl::Status FindErr() override { return custom_->Err(); }

  bool Answer(context::Lookup& lookup) override {
    custom_->Value(lookup);
    return true;
  }
  std::string Describe() const override { return custom_->String(); }

  // Cancels `child`, whose chain keeps this node alive.
  void Forward(CancelNode& child) {
    absl::Status err = Err();
    if (err.ok()) ThrowPanic("context: internal error: missing cancel error");
    child.Cancel({CancelReason::Kind::kCustom, Cause(), std::move(err)});
  }

  bool SubscribeByAfterFunc(CancelNode& child) {
    const auto held = Trigger::Add(child);
    std::function<bool()> stop =
        custom_->AfterFunc([this, held] { Forward(*held.get()); });
    if (!stop) return false;
    MakeCallbackNode(RefPtr<ContextNode>::Share(&child), std::move(stop))
        ->FollowParent();
    return true;
  }

  void SubscribeByGoroutine(CancelNode& child, const RecvChan<Unit>& done) {
    Spawn([this, done, held = Trigger::Add(child)] {
      if (Select(Recv(done), Recv(held.get()->Done())) == 0)
        Forward(*held.get());
    });
  }

  const std::shared_ptr<context::Custom> custom_;
};

// With the counts of a context and a cancel function.
CancelNode* NewCancelNode(RefPtr<ContextNode> parent) {
  return new CancelNode(std::move(parent), /*references=*/2, /*triggers=*/1);
}

template <typename Func>
std::pair<context::Context, Func> MakeCancelable(context::Context& parent) {
  SchedulePoint(Op::kContextWithCancel, nullptr);
  return ContextAccess::Publish<Func>(
      NewCancelNode(ContextAccess::TakeParent(parent)));
}

std::pair<context::Context, context::CancelFunc> MakeTimed(
    context::Context& parent, time::Time now, time::Time deadline,
    absl::Status cause) {
  RefPtr<ContextNode> above = ContextAccess::TakeParent(parent);
  const std::optional<time::Time> inherited =
      above->deadline_source().Deadline();
  if (inherited.has_value() && inherited->Before(deadline)) {
    return ContextAccess::Publish<context::CancelFunc>(
        NewCancelNode(std::move(above)));
  }
  auto* const node =
      new DeadlineNode(std::move(above), deadline, std::move(cause));
  auto handles = ContextAccess::Publish<context::CancelFunc>(node);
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

Context Context::Wrap(std::shared_ptr<Custom> custom) {
  if (custom == nullptr) return nullptr;
  return internal::ContextAccess::Adopt(
      new internal::CustomNode(std::move(custom)));
}

Custom::Custom(Context parent) : parent_(std::move(parent)) {}
Custom::~Custom() = default;

std::optional<time::Time> Custom::Deadline() const {
  return parent_.Deadline();
}
RecvChan<Unit> Custom::Done() const { return parent_.Done(); }
absl::Status Custom::Err() const { return parent_.Err(); }
void Custom::Value(Lookup& lookup) const { parent_.Value(lookup); }
std::string Custom::String() const { return parent_.String() + ".Custom"; }

std::function<bool()> Custom::AfterFunc(std::function<void()> /*fn*/) {
  return nullptr;
}

}  // namespace gort::context
