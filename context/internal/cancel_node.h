// The tree along which cancellation spreads.
//
// References point up only. A node's entry in its upstream's list, and its
// armed timer, are no references, but whoever comes that way may take one,
// because `Retire` removes both before the last is dropped. A node that has
// lost its handles but could still be noticed (through its Done channel, or as
// a pending AfterFunc) keeps that last reference until it is canceled.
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

#include "absl/status/status.h"
#include "gort/chan/chan.h"
#include "gort/context/internal/node.h"
#include "gort/context/key.h"
#include "gort/internal/base/list.h"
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

class CancelNode : public ContextNode {
 public:
  CancelNode(RefPtr<ContextNode> parent, uint32_t references);

  // The nearest one at or above `node` that could have canceled it, or null.
  static CancelNode* Nearest(ContextNode& node);
  // Whether `lookup` is such a search.
  static bool IsSought(const context::Lookup& lookup);

  // Once, before the node is shared. May run a custom context's code.
  void FollowParent() { parent().governor().Subscribe(*this); }
  // For `Subscribe`: follows a node that need not be an ancestor.
  void AttachToStranger(CancelNode& upstream) {
    stranger_ = RefPtr<ContextNode>::Share(&upstream);
    AttachTo(upstream);
  }

  // The first reason sticks. Whoever this wakes may drop the caller's handle.
  void Cancel(const CancelReason& reason);

  RecvChan<Unit> Done() final;
  absl::Status Err() final;
  absl::Status Cause() final;
  void Subscribe(CancelNode& child) final { child.AttachTo(*this); }

  ListLinks<CancelNode> links;  // Under the upstream's lock.

 protected:
  // These three run under the node's lock.
  // Whether anything but a handle could cancel it.
  virtual bool HasTrigger() const { return upstream_ != nullptr; }
  // Whether anything but a handle would notice.
  virtual bool IsObserved() const;
  virtual void StopTimer() {}

  // If `has_callback_`, runs once after cancellation, with no lock held.
  virtual void OnCanceled() {}

  // For a trigger that will never come: frees a node that only waited for it.
  void StopOwningItself();

  bool Answer(context::Lookup& lookup) override;
  std::string Describe() const override { return ".WithCancel"; }

  // Relaxed: the caller holds the lock.
  bool canceled() const { return canceled_.load(std::memory_order_relaxed); }

  SpinLock lock_;
  bool has_callback_ = false;

 private:
  bool Retire() final;

  void AttachTo(CancelNode& upstream);
  void Detach();
  bool MarkLocked(const CancelReason& reason);
  void Mark(const CancelReason& reason);
  CancelNode* RefFirstChild();
  void CancelDescendants();
  bool AwaitReason();
  bool AwaitCanceler();

  std::atomic<bool> canceled_ = false;
  std::atomic<bool> has_done_ = false;
  bool owns_itself_ = false;
  CancelReason reason_;  // Constant once `canceled_`.
  RecvChan<Unit> done_;  // Constant once `has_done_`.
  List<CancelNode> children_;

  CancelNode* upstream_ = nullptr;  // Constant once attached.
  RefPtr<ContextNode> stranger_;
  std::atomic<bool> detached_ = true;  // Written under the upstream's lock.
};

}  // namespace gort::internal

#endif  // GORT_CONTEXT_INTERNAL_CANCEL_NODE_H_
