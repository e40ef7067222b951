// The tree along which cancellation spreads.
//
// References point up only. A node's entry in its upstream's list, and its
// armed timer, are no references, but whoever comes that way may take one,
// because `Retire` removes both before the last is dropped.
//
// A trigger is something that may yet cancel a node: a cancel function, its
// timer, or an upstream that has triggers. A node that loses its last trigger
// lets its children go, and each of those thereby loses one.
//
// A node that has lost its handles, but has a trigger and could still be
// noticed (through its Done channel, or as a pending AfterFunc), keeps that
// last reference. It drops it when it is canceled, or either of the two ends.
//
// A child stays in the list until all below it is canceled, so every canceler,
// not just the first, returns only when the whole subtree is.
//
// No two nodes' locks are ever held together.

#ifndef GORT_CONTEXT_INTERNAL_CANCEL_NODE_H_
#define GORT_CONTEXT_INTERNAL_CANCEL_NODE_H_

#include <atomic>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "gort/chan/chan.h"
#include "gort/chan/internal/channel.h"
#include "gort/context/internal/node.h"
#include "gort/context/key.h"
#include "gort/internal/base/list.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/ref_ptr.h"
#include "gort/internal/base/spin_lock.h"

namespace gort::internal {

// Why a context ended. The usual reasons allocate and share nothing.
struct CancelReason {
  absl::Status Err() const;
  absl::Status Cause() const { return cause.ok() ? Err() : cause; }

  enum class Kind : uint8_t { kCanceled, kDeadlineExceeded, kCustom };

  Kind kind = Kind::kCanceled;
  absl::Status cause = {};       // OK: the same as Err.
  absl::Status custom_err = {};  // For kCustom.
};

class CancelNode : public ContextNode, private ChannelKeeper {
 public:
  CancelNode(RefPtr<ContextNode> parent, uint32_t references,
             uint32_t triggers);

  // The nearest one at or above `node` that could have canceled it, or null.
  static CancelNode* Nearest(ContextNode& node);
  // Whether `lookup` is such a search.
  static bool IsSought(const context::Lookup& lookup);

  // Once, before the node is shared. May run a custom context's code.
  void FollowParent() { parent().cancel_source().Subscribe(*this); }
  // For `Subscribe`: follows a node that need not be an ancestor.
  void AttachToNonAncestor(CancelNode& upstream) {
    non_ancestor_ = RefPtr<ContextNode>::Share(&upstream);
    AttachTo(upstream);
  }

  // The first reason sticks. Whoever this wakes may drop the caller's handle.
  void Cancel(const CancelReason& reason);

  // The caller has a reference. To add, it also has a trigger, or has not yet
  // shared the node. Relaxed: that trigger keeps the count positive.
  void AddTrigger() { triggers_.fetch_add(1, std::memory_order_relaxed); }
  void DropTrigger() {
    if (LoseTrigger()) ReleaseDescendants();
  }

  // The child that cancellation would reach first, or null.
  RefPtr<CancelNode> FirstChild() {
    return RefPtr<CancelNode>::Adopt(RefFirstChild());
  }

  absl::Status Cause() final;
  void Subscribe(CancelNode& child) final { child.AttachTo(*this); }

  ListLinks<CancelNode> links;  // Under the upstream's lock.

 protected:
  // These two run under the node's lock.
  // Whether anything but a handle would notice a cancellation.
  virtual bool IsObserved() const;
  virtual void StopTimer() {}

  bool Retire() override;

  // If `has_callback_`, runs once after cancellation, with no lock held.
  virtual void OnCanceled() {}

  bool Answer(context::Lookup& lookup) override;
  std::string Describe() const override { return ".WithCancel"; }

  // Relaxed: the caller holds the lock, or takes it for a hint.
  bool canceled() const {
    return may_have_ended_.load(std::memory_order_relaxed);
  }

  SpinLock lock_;
  // Constant once the node is attached.
  bool has_callback_ = false;
  bool goes_first_ = false;  // Among its upstream's children.

 private:
  const RecvChan<Unit>& MakeDone() final;
  absl::Status FindErr() final;

  void OnOnlyReference() final;
  bool KeepLastReference();
  bool TakeBackLastReference();

  // Returns whether that was the last. A canceled node has no use for the
  // count.
  bool LoseTrigger() {
    const RaceHidden hidden;
    return !canceled() && triggers_.fetch_sub(1) == 1;
  }
  void ReleaseDescendants();

  void AttachTo(CancelNode& upstream);
  void Detach();
  bool MarkLocked(const CancelReason& reason);
  void Mark(const CancelReason& reason);
  CancelNode* RefFirstChild();
  void CancelDescendants();
  bool AwaitReason();
  bool AwaitCanceler();

  std::atomic<uint32_t> triggers_;

  // Written under `lock_`, as are `known_done_` and `may_have_ended_`.
  bool owns_itself_ = false;
  CancelReason reason_;  // Constant once `canceled()`.
  RecvChan<Unit> done_;  // Constant once `known_done_` is set.
  List<CancelNode> children_;

  CancelNode* upstream_ = nullptr;  // Constant once attached.
  RefPtr<ContextNode> non_ancestor_;
  std::atomic<bool> detached_ = true;  // Written under the upstream's lock.
};

// A reference to a node that is also one of its triggers, or null.
class Trigger {
 public:
  Trigger() = default;
  // Takes over a reference and a trigger that are already counted.
  static Trigger Adopt(CancelNode& node) {
    Trigger trigger;
    trigger.node_ = RefPtr<CancelNode>::Adopt(&node);
    return trigger;
  }
  static Trigger Add(CancelNode& node) {
    node.Ref();
    node.AddTrigger();
    return Adopt(node);
  }

  Trigger(const Trigger& other) : node_(other.node_) {
    if (node_) node_->AddTrigger();
  }
  Trigger(Trigger&&) noexcept = default;
  Trigger& operator=(Trigger other) noexcept {
    std::swap(node_, other.node_);
    return *this;
  }
  ~Trigger() {
    if (node_) node_->DropTrigger();
  }

  CancelNode* get() const { return node_.get(); }

 private:
  RefPtr<CancelNode> node_;
};

}  // namespace gort::internal

#endif  // GORT_CONTEXT_INTERNAL_CANCEL_NODE_H_
