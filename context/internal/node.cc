#include "gort/context/internal/node.h"

#include <atomic>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_join.h"
#include "gort/chan/chan.h"
#include "gort/chan/internal/channel.h"
#include "gort/context/errors.h"
#include "gort/context/key.h"
#include "gort/internal/base/chaos.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/ref_ptr.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {

const RecvChan<Unit>& ContextNode::MakeDone() {
  static constexpr RecvChan<Unit> kNil;
  const RaceHidden hidden;  // It orders nothing between callers.
  known_done_ = &kNil;
  return kNil;
}

void ContextNode::Search(context::Lookup& lookup) {
  const void* const key = lookup.key_;
  for (ContextNode* node = this; node != nullptr; node = node->parent_.get()) {
    const bool may_answer =
        node->only_key_ == key || node->only_key_ == nullptr;
    if (may_answer && node->Answer(lookup)) return;
  }
}

std::string ContextNode::String() const {
  std::vector<std::string> links;
  for (auto* node = this; node != nullptr; node = node->parent_.get()) {
    links.push_back(node->Describe());
  }
  return absl::StrJoin(links.rbegin(), links.rend(), "");
}

void ContextNode::DropLast(ContextNode* node) {
  do {
    ChaosPoint();
    if (!node->Retire()) return;
    // A canceler may have taken a reference meanwhile. It then comes here too.
    if (node->DropUnlessLast()) return;
    ContextNode* const parent = node->parent_.Release();
    delete node;
    node = parent;
  } while (node != nullptr && !node->DropUnlessLast());
}

// The edges that ThreadSanitizer is told of, all of which Go has too: from
// cancellation to whoever learns the reason (`reason_`), from a child's
// creation to its cancellation from above (`links`), and from the channel's
// creation to its use (`known_done_`).

namespace {

// Lets `Nearest` see through a custom context that forwards its lookups.
constexpr context::Key<CancelNode> kCancelNodeKey;

}  // namespace

absl::Status CancelReason::Err() const {
  if (kind == Kind::kCustom) return custom_err;
  return kind == Kind::kCanceled ? context::Canceled
                                 : context::DeadlineExceeded;
}

CancelNode::CancelNode(RefPtr<ContextNode> parent, uint32_t references,
                       uint32_t triggers)
    : ContextNode(std::move(parent), references), triggers_(triggers) {
  BecomeCancelSource();
  only_key_ = &kCancelNodeKey;
  if (InBubble()) NoteObject(ObjectEvent::kMade, this);
}

CancelNode* CancelNode::Nearest(ContextNode& node) {
  context::Lookup lookup(kCancelNodeKey);
  node.cancel_source().Search(lookup);
  // No node is const; lookups only hand out const values.
  return const_cast<CancelNode*>(lookup.Found(kCancelNodeKey));
}

bool CancelNode::Answer(context::Lookup& lookup) {
  return lookup.Offer(kCancelNodeKey, *this);
}

bool CancelNode::IsSought(const context::Lookup& lookup) {
  return lookup.Seeks(kCancelNodeKey);
}

const RecvChan<Unit>& CancelNode::MakeDone() {
  RecvChan<Unit> fresh = MakeChan<Unit>();
  ChaosPoint();
  SpinLockHolder hold(lock_);
  if (done_ != nullptr) {
    RaceAcquire(&known_done_);
    return done_;
  }
  done_ = std::move(fresh);
  if (canceled()) {
    RaceAcquire(&reason_);
    ChannelOf(done_)->CloseOpen();
  }
  RaceRelease(&known_done_);
  // Release: pairs with the acquire in `Done`, and publishes `done_`.
  known_done_.store(&done_, std::memory_order_release);
  return done_;
}

absl::Status CancelNode::FindErr() {
  return AwaitReason() ? reason_.Err() : absl::OkStatus();
}

absl::Status CancelNode::Cause() {
  return AwaitReason() ? reason_.Cause() : absl::OkStatus();
}

// Returns whether `reason_` may be read. If so, Done is closed by now.
bool CancelNode::AwaitReason() {
  if (!AwaitCanceler()) return false;
  RaceAcquire(&reason_);
  return true;
}

// Returns whether the node is canceled. If so, whoever did it has unlocked.
bool CancelNode::AwaitCanceler() {
  if (!MayHaveEnded()) return false;
  lock_.AwaitUnlocked();
  return true;
}

void CancelNode::AttachTo(CancelNode& upstream) {
  {
    SpinLockHolder hold(upstream.lock_);
    if (!upstream.canceled()) {
      // An upstream that can never be canceled takes no children. If it loses
      // its last trigger after this test, whoever drops that takes the lock
      // next, and finds this node.
      if (upstream.triggers_ == 0) return;
      upstream_ = &upstream;
      // Relaxed: others reach the node through this lock, or a later handle.
      triggers_.store(triggers_.load(std::memory_order_relaxed) + 1,
                      std::memory_order_relaxed);
      detached_.store(false, std::memory_order_relaxed);
      RaceRelease(&links);
      goes_first_ ? upstream.children_.PushFront(*this)
                  : upstream.children_.PushBack(*this);
      return;
    }
    RaceAcquire(&upstream.reason_);
  }
  Mark(upstream.reason_);
}

void CancelNode::Detach() {
  const RaceHidden hidden;
  // Acquire: pairs with the release below, and so shows `DropLast` any
  // reference that was taken through the list.
  if (detached_.load(std::memory_order_acquire)) return;
  SpinLockHolder hold(upstream_->lock_);
  upstream_->children_.Remove(*this);
  // Release: pairs with the acquire above.
  detached_.store(true, std::memory_order_release);
}

void CancelNode::Cancel(const CancelReason& reason) {
  // A stop token cancels with no schedule point.
  if (InBubble()) NoteObject(ObjectEvent::kChanged, nullptr);
  bool first = false;
  {
    SpinLockHolder hold(lock_);
    first = MarkLocked(reason);
    if (children_.empty() && upstream_ == nullptr && !has_callback_) return;
    Ref();
  }
  const auto alive = RefPtr<ContextNode>::Adopt(this);
  if (first && has_callback_) OnCanceled();
  CancelDescendants();
  Detach();
}

// Returns whether this call canceled the node. The caller has a reference, so
// this frees nothing.
bool CancelNode::MarkLocked(const CancelReason& reason) {
  if (canceled()) {
    RaceAcquire(&reason_);
    return false;
  }
  reason_ = reason;
  RaceRelease(&reason_);
  // No weaker: Err must not trail what the canceler goes on to read.
  may_have_ended_.store(true);
  ChaosPoint();
  StopTimer();
  if (done_ != nullptr) ChannelOf(done_)->CloseOpen();
  if (TakeBackLastReference()) Unref();
  return true;
}

void CancelNode::Mark(const CancelReason& reason) {
  lock_.Lock();
  const bool first = MarkLocked(reason);
  lock_.Unlock();
  if (first && has_callback_) OnCanceled();
}

CancelNode* CancelNode::RefFirstChild() {
  SpinLockHolder hold(lock_);
  CancelNode* const child = children_.front();
  if (child != nullptr) {
    child->Ref();
    RaceAcquire(&child->links);
  }
  return child;
}

// Depth first. The path's nodes are the stack: we hold a reference to each.
void CancelNode::CancelDescendants() {
  CancelNode* node = this;
  for (;;) {
    ChaosPoint();
    if (CancelNode* const child = node->RefFirstChild()) {
      child->Mark(node->reason_);
      node = child;
    } else if (node == this) {
      return;
    } else {
      node->Detach();
      std::exchange(node, node->upstream_)->Unref();
    }
  }
}

bool CancelNode::IsObserved() const {
  return done_ != nullptr && ChannelOf(done_)->Watched();
}

// As CancelDescendants, for a node that can never be canceled. A child that has
// other triggers keeps its own children.
void CancelNode::ReleaseDescendants() {
  CancelNode* node = this;
  for (;;) {
    ChaosPoint();
    if (CancelNode* const child = node->RefFirstChild()) {
      child->Detach();
      if (child->LoseTrigger()) {
        node = child;
      } else {
        child->Unref();
      }
      continue;
    }
    node->lock_.Lock();
    if (node->TakeBackLastReference()) node->Unref();  // We have another.
    node->lock_.Unlock();
    if (node == this) return;
    std::exchange(node, node->upstream_)->Unref();
  }
}

// Under the lock. The Done channel's other holders get the reference if there
// are any, so that the last of them drops it.
bool CancelNode::KeepLastReference() {
  if (triggers_ == 0) return false;
  RaceRelease(&owns_itself_);
  if (done_ != nullptr && ChannelOf(done_)->NotifyWhenOnlyReference(*this)) {
    return true;
  }
  return owns_itself_ = IsObserved();
}

// Under the lock. Returns whether the caller must drop the kept reference.
bool CancelNode::TakeBackLastReference() {
  if (!std::exchange(owns_itself_, false) &&
      (done_ == nullptr || !ChannelOf(done_)->CancelNotification())) {
    return false;
  }
  RaceAcquire(&owns_itself_);
  return true;
}

void CancelNode::OnOnlyReference() {
  RaceAcquire(&owns_itself_);
  Unref();
}

bool CancelNode::Retire() {
  // A canceler that has just woken the caller may still be at work.
  if (!AwaitCanceler()) {
    SpinLockHolder hold(lock_);
    if (!canceled()) {
      if (KeepLastReference()) return false;
      StopTimer();
    }
  }
  ChaosPoint();
  Detach();
  return true;
}

}  // namespace gort::internal
