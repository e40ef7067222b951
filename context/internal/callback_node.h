// A leaf of the cancellation tree that calls a function.

#ifndef GORT_CONTEXT_INTERNAL_CALLBACK_NODE_H_
#define GORT_CONTEXT_INTERNAL_CALLBACK_NODE_H_

#include <atomic>
#include <optional>
#include <utility>

#include "gort/context/internal/cancel_node.h"
#include "gort/context/internal/node.h"
#include "gort/internal/base/ref_ptr.h"

namespace gort::internal {

class CallbackNode : public CancelNode {
 public:
  // Returns whether this kept the function from being called.
  bool Stop() {
    if (claimed_.exchange(true)) return false;
    const auto alive = RefPtr<ContextNode>::Share(this);
    Discard();
    Cancel({});
    return true;
  }

 protected:
  explicit CallbackNode(RefPtr<ContextNode> parent)
      : CancelNode(std::move(parent), /*references=*/1, /*triggers=*/0) {
    has_callback_ = true;
  }

 private:
  // Exactly one of these runs, if any. Both destroy the function, which may
  // well own a handle to this node.
  virtual void Call() = 0;
  virtual void Discard() = 0;

  bool IsObserved() const final { return true; }
  void OnCanceled() final {
    if (!claimed_.exchange(true)) Call();
  }

  std::atomic<bool> claimed_ = false;
};

// `fn` runs on the canceler, which it must not block.
template <typename Fn>
class CallbackNodeOf final : public CallbackNode {
 public:
  CallbackNodeOf(RefPtr<ContextNode> parent, Fn fn)
      : CallbackNode(std::move(parent)), fn_(std::move(fn)) {}

 private:
  void Call() override {
    (*fn_)();
    Discard();
  }
  void Discard() override { fn_.reset(); }

  std::optional<Fn> fn_;
};

template <typename Fn>
RefPtr<CallbackNode> MakeCallbackNode(RefPtr<ContextNode> parent, Fn fn) {
  return RefPtr<CallbackNode>::Adopt(
      new CallbackNodeOf<Fn>(std::move(parent), std::move(fn)));
}

}  // namespace gort::internal

#endif  // GORT_CONTEXT_INTERNAL_CALLBACK_NODE_H_
