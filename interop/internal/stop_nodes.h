// The two nodes that tie a context's tree to the standard library's stop state.
// All inline, since libc++ 19 has <stop_token> only for those who ask for it.

#ifndef GORT_INTEROP_INTERNAL_STOP_NODES_H_
#define GORT_INTEROP_INTERNAL_STOP_NODES_H_

#include <memory>
#include <stop_token>
#include <string>
#include <utility>

#include "gort/context/context.h"
#include "gort/context/internal/node.h"
#include "gort/gort.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/ref_ptr.h"

namespace gort::internal {

// Is canceled by a stop token. As with a timer, the stop callback holds no
// reference, but may take one: `Retire` removes it, and waits for a call in
// progress, before the last is dropped.
class StopTokenNode final : public CancelNode {
 public:
  // With the counts of a context, a cancel function and the token.
  explicit StopTokenNode(RefPtr<ContextNode> parent)
      : CancelNode(std::move(parent), /*references=*/2, /*triggers=*/2) {}

  void Listen(std::stop_token token) {
    token_ = std::move(token);
    callback_ =
        std::make_unique<std::stop_callback<OnStop>>(token_, OnStop{this});
  }

 private:
  struct OnStop {
    void operator()() const {
      // Cancellation may run destructors that park, and the stop state knows
      // the running callback by its thread.
      const LockedOSThread locked;
      RefPtr<StopTokenNode>::Share(node)->Cancel({});
    }
    StopTokenNode* node;
  };

  bool Retire() override {
    if (!CancelNode::Retire()) return false;
    // The library does not synchronize with a call that ran on this thread, but
    // TSan takes each goroutine for a thread of its own.
    const RaceHidden hidden;
    callback_.reset();
    return true;
  }
  std::string Describe() const override { return ".WithStopToken"; }

  // So that TSan sees this node let go of the stop state, and does not see the
  // callback's memory freed.
  std::stop_token token_;
  std::unique_ptr<std::stop_callback<OnStop>> callback_;
};

// A leaf that requests a stop. It is its upstream's first child, where later
// calls find it. Calls that race may each add one, which is harmless.
class StopSourceNode final : public CancelNode {
 public:
  static std::stop_token TokenOf(const context::Context& ctx) {
    if (!ctx.Err().ok()) {
      std::stop_source stopped;
      stopped.request_stop();
      return stopped.get_token();
    }
    ContextNode* upstream = &ContextAccess::NodeOf(ctx).cancel_source();
    // A custom context that has a Done channel of its own has no list.
    CancelNode* const nearest = Nearest(*upstream);
    if (nearest != nullptr &&
        (nearest == upstream || nearest->Done() == upstream->Done())) {
      const RefPtr<CancelNode> first = nearest->FirstChild();
      if (auto* const found = dynamic_cast<StopSourceNode*>(first.get())) {
        return found->source_.get_token();
      }
      upstream = nearest;
    }
    const auto node =
        RefPtr<StopSourceNode>::Adopt(new StopSourceNode(*upstream));
    node->FollowParent();
    return node->source_.get_token();
  }

 private:
  explicit StopSourceNode(ContextNode& upstream)
      : CancelNode(RefPtr<ContextNode>::Share(&upstream), /*references=*/1,
                   /*triggers=*/0) {
    has_callback_ = true;
    goes_first_ = true;
  }

  bool IsObserved() const override { return true; }
  void OnCanceled() override {
    const LockedOSThread locked;  // As in OnStop, for users' callbacks.
    source_.request_stop();
  }

  std::stop_source source_;
};

}  // namespace gort::internal

#endif  // GORT_INTEROP_INTERNAL_STOP_NODES_H_
