// One link of a context's chain. A node owns its parent, and most questions
// skip straight to the ancestor that answers them, so nothing recurses and only
// the search for a value depends on the chain's length.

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
#include "gort/internal/base/race.h"
#include "gort/internal/base/ref_ptr.h"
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

  // Returns whether the search ends here.
  virtual bool Answer(context::Lookup&) { return false; }
  // This link's part of `String`.
  virtual std::string Describe() const = 0;

  // Runs before the last reference is dropped. Returns false to keep that
  // reference. Otherwise nobody who lacks one may take another afterwards.
  virtual bool Retire() { return true; }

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
        key_(key),
        value_(static_cast<MoveSource<T>>(value)) {}

 private:
  bool Answer(context::Lookup& lookup) override {
    return lookup.Offer(key_, value_);
  }
  std::string Describe() const override {
    return std::string(".WithValue(") + key_.name() + ")";
  }

  const context::Key<T>& key_;
  const T value_;
};

}  // namespace gort::internal

#endif  // GORT_CONTEXT_INTERNAL_NODE_H_
