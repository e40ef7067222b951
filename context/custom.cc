// Contexts that users implement.

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/context/internal/callback_node.h"
#include "gort/context/internal/cancel_node.h"
#include "gort/context/internal/node.h"
#include "gort/internal/base/ref_ptr.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/spawn/spawn.h"

namespace gort::internal {
namespace {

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

}  // namespace
}  // namespace gort::internal

namespace gort::context {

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
