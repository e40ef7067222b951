// The nodes that contexts are made of. They form two structures.
//
// The chain. Each node owns its parent. Most questions skip straight to the
// ancestor that answers them, so nothing recurses, and only the search for a
// value depends on the chain's length.
//
// The tree of CancelNodes, down which cancellation spreads. A node's "upstream"
// is the CancelNode that cancels it, usually the nearest one above it.
//
//  - References point up only. A node's entry in its upstream's list, and its
//    armed timer, hold no reference. Whoever reaches a node by one of those may
//    still take a reference, because `Retire` removes both before the last
//    reference is dropped.
//  - A "trigger" is something that may yet cancel a node: a cancel function,
//    the node's timer, or an upstream that has triggers. A node that loses its
//    last trigger can never be canceled. It lets its children go, and each of
//    them thereby loses one trigger.
//  - A node may lose all its handles while it has a trigger, and while its
//    cancellation could still be noticed, through its Done channel or a pending
//    AfterFunc. It then keeps its last reference, until it is canceled or one
//    of those two conditions ends.
//  - A child stays in the list until everything below it is canceled. So every
//    canceler, not just the first, returns only when the whole subtree is.
//  - No two nodes' locks are ever held together.

#ifndef GORT_CONTEXT_INTERNAL_NODE_H_
#define GORT_CONTEXT_INTERNAL_NODE_H_

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "gort/chan/chan.h"
#include "gort/chan/internal/channel.h"
#include "gort/context/key.h"
#include "gort/internal/base/list.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/ref_ptr.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/time/instant.h"

namespace gort::context {
class Custom;
}  // namespace gort::context

namespace gort::internal {

class CancelNode;

// By default a node is never canceled, and has no deadline and no value.
class ContextNode {
 public:
  ContextNode(const ContextNode&) = delete;
  ContextNode& operator=(const ContextNode&) = delete;

  // Relaxed: the caller's own reference, or a lock that `Retire` takes, keeps
  // the count positive.
  void Ref() {
    if (references_.load(std::memory_order_relaxed) != kImmortal) {
      references_.fetch_add(1, std::memory_order_relaxed);
    }
  }
  void Unref() {
    if (!DropUnlessLast()) DropLast(this);
  }

  // The nearest node, this one included, that decides Done, Err and Cause.
  ContextNode& cancel_source() const { return *cancel_source_; }
  // The same for Deadline.
  ContextNode& deadline_source() const { return *deadline_source_; }

  // Loops poll these two, so the usual answers take no call. The channel lives
  // as long as the node.
  const RecvChan<Unit>& Done() {
    // Acquire: pairs with the store that ends `MakeDone`.
    const RecvChan<Unit>* done = known_done_.load(std::memory_order_acquire);
    return done != nullptr ? *done : MakeDone();
  }
  absl::Status Err() { return MayHaveEnded() ? FindErr() : absl::OkStatus(); }

  virtual absl::Status Cause() { return absl::OkStatus(); }
  virtual std::optional<time::Time> Deadline() { return std::nullopt; }

  // Sees to it that `child`, a new descendant, is canceled with this node.
  virtual void Subscribe(CancelNode& /*child*/) {}

  virtual context::Custom* AsCustom() { return nullptr; }

  // These two cover the whole chain.
  void Search(context::Lookup& lookup);
  std::string String() const;

 protected:
  // For constants, which all Ps use: nobody ever writes such a count.
  static constexpr uint32_t kImmortal = 0;

  // A root: its own source of cancellation and of the deadline.
  constexpr explicit ContextNode(uint32_t references)
      : references_(references) {}
  // A child, which inherits both.
  ContextNode(RefPtr<ContextNode> parent, uint32_t references)
      : references_(references),
        cancel_source_(parent->cancel_source_),
        deadline_source_(parent->deadline_source_),
        parent_(std::move(parent)) {}
  virtual ~ContextNode() = default;

  void BecomeCancelSource() { cancel_source_ = this; }
  void BecomeDeadlineSource() { deadline_source_ = this; }
  ContextNode& parent() const { return *parent_.get(); }

  // For the first call of Done, or several that race. Sets `known_done_`.
  virtual const RecvChan<Unit>& MakeDone();
  virtual absl::Status FindErr() { return absl::OkStatus(); }
  bool MayHaveEnded() const {
    const RaceHidden hidden;
    return may_have_ended_.load();
  }

  // Returns whether the search ends here. If `only_key_` is set, only a search
  // for that key makes this call.
  virtual bool Answer(context::Lookup&) { return false; }
  // This link's part of `String`.
  virtual std::string Describe() const = 0;

  // Runs before the last reference is dropped. Returns false to keep that
  // reference. Otherwise nobody who lacks one may take another afterwards.
  virtual bool Retire() { return true; }

  const void* only_key_ = nullptr;  // The address of a context::Key.

  // Each is set once.
  std::atomic<const RecvChan<Unit>*> known_done_ = nullptr;
  std::atomic<bool> may_have_ended_ = false;  // Until then, Err is OK.

 private:
  bool DropUnlessLast() {
    // Each drop releases to the last one, which acquires.
    uint32_t count = references_.load(std::memory_order_acquire);
    while (count > 1) {
      if (references_.compare_exchange_weak(count, count - 1,
                                            std::memory_order_acq_rel)) {
        return true;
      }
    }
    return count == kImmortal;
  }
  static void DropLast(ContextNode* node);

  std::atomic<uint32_t> references_;
  ContextNode* cancel_source_ = this;
  ContextNode* deadline_source_ = this;
  RefPtr<ContextNode> parent_;
};

template <typename T>
class ValueNode final : public ContextNode {
 public:
  ValueNode(RefPtr<ContextNode> parent, const context::Key<T>& key, T&& value)
      : ContextNode(std::move(parent), 1),
        value_(static_cast<MoveSource<T>>(value)) {
    only_key_ = &key;
  }

 private:
  bool Answer(context::Lookup& lookup) override {
    return lookup.Offer(key(), value_);
  }
  std::string Describe() const override {
    return std::string(".WithValue(") + key().name() + ")";
  }

  const context::Key<T>& key() const {
    return *static_cast<const context::Key<T>*>(only_key_);
  }

  const T value_;
};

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

  // Returns whether that was the last. A canceled node no longer counts them.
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

// A leaf of the cancellation tree that calls a function.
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

#endif  // GORT_CONTEXT_INTERNAL_NODE_H_
