// Addresses hash to buckets. A bucket is a treap of the fronts of its queues: a
// search tree by address and a heap by the address's hash, which balances it
// without drawing random numbers.

#include "gort/internal/sched/wait/sema.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>

#include "gort/internal/base/arch.h"
#include "gort/internal/base/chaos.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {

struct alignas(kCacheLine) SemaBucket {
  SpinLock lock;
  SemaWaiter* root = nullptr;  // Guarded by `lock`, as is all that it leads to.
};

namespace {

constexpr int kBucketBits = 9;
constexpr uint64_t kGoldenRatio = 0x9e37'79b9'7f4a'7c15;

constinit SemaBucket buckets[1 << kBucketBits];

SemaBucket& BucketOf(uintptr_t key) {
  return buckets[key * kGoldenRatio >> (64 - kBucketBits)];
}

// Mixed once more: a bucket's keys share the top bits of the first product.
uint64_t Priority(uintptr_t key) {
  const uint64_t product = key * kGoldenRatio;
  return (product ^ (product >> 32)) * kGoldenRatio;
}

// Relaxed: only reports read it, and they can do with an old value.
void SetLockLane(Waiter& waiter, int8_t lane) {
  waiter.lock_lane.store(lane, std::memory_order_relaxed);
}

}  // namespace

WakeList::~WakeList() {
  RaceHidden hidden;
  Nanos delay = 0;
  for (SemaWaiter* node = first_; node != nullptr;) {
    Waiter& waiter = *node->waiter;
    if (node->queued_at_ != 0 && IsLockWait(ReasonOf(waiter))) {
      delay += RealNow() - node->queued_at_;
    }
    node = node->next_;  // Ready frees the node.
    ChaosPoint();
    Ready(waiter);
  }
  if (delay == 0) return;
  // Cond::Wait unlocks while it is pinned, and so goes unobserved.
  const ThreadState& thread = ThisThread();
  if (const DelayObserver observer = lock_observer; observer != nullptr &&
                                                    thread.pins.get() == 0 &&
                                                    thread.locks.get() == 0) {
    observer(delay);
  }
}

void WakeList::Add(SemaWaiter& node) {
  if (node.waiter == nullptr) return;
  node.next_ = nullptr;
  *end_ = &node;
  end_ = &node.next_;
}

SemaQueue::SemaQueue(uintptr_t key) : key_(key), bucket_(BucketOf(key)) {
  bucket_.lock.Lock();
  front_ = *FindLink(key_);
}

SemaQueue::~SemaQueue() { bucket_.lock.Unlock(); }

void SemaQueue::PushBack(SemaWaiter& node) {
  node.key_ = key_;
  // Relaxed: a wait that begins just as the profile does may be missed.
  node.queued_at_ =
      lock_observer.load(std::memory_order_relaxed) == nullptr ? 0 : RealNow();
  if (empty()) {
    node.next_ = node.previous_ = &node;
    EnterTree(node);
    return;
  }
  node.next_ = front_;
  node.previous_ = front_->previous_;
  node.previous_->next_ = node.next_->previous_ = &node;
}

void SemaQueue::PushFront(SemaWaiter& node) {
  PushBack(node);
  if (front_ != &node) ReplaceFront(node);
}

SemaWaiter& SemaQueue::PopFront() {
  SemaWaiter& node = *front_;
  Remove(node);
  return node;
}

bool SemaQueue::Remove(SemaWaiter& node) {
  if (!Contains(node)) return false;
  if (node.next_ == &node) {
    LeaveTree();
  } else {
    if (front_ == &node) ReplaceFront(*node.next_);
    node.previous_->next_ = node.next_;
    node.next_->previous_ = node.previous_;
  }
  node.previous_ = nullptr;
  if (node.waiter != nullptr) SetLockLane(*node.waiter, Waiter::kNoLane);
  return true;
}

size_t SemaQueue::WakeAll(WakeList& woken, uint64_t message, RaceEdge edge) {
  size_t count = 0;
  for (; !empty(); ++count) {
    SemaWaiter& node = PopFront();
    node.message = message;
    node.edge = edge;
    woken.Add(node);
  }
  return count;
}

void SemaQueue::NoteLockWait(SemaWaiter& node, HolderTag holder) {
  SetLockLane(*node.waiter, static_cast<int8_t>(key_ % alignof(uint64_t)));
  SetHolder(holder);
}

std::optional<HolderTag> SemaQueue::PeekAtHolder(const void* object, int lane) {
  const uintptr_t key = reinterpret_cast<uintptr_t>(object) + lane;
  SpinLock& lock = BucketOf(key).lock;
  if (lock.HeldByCaller() || !lock.LockIfSoon()) return std::nullopt;
  const SemaWaiter* const front = *FindLink(key);
  const auto holder = front == nullptr ? std::nullopt : front->holder_;
  lock.Unlock();
  return holder;
}

// The link to a queue's front, or the null one where the search ends.
SemaWaiter** SemaQueue::FindLink(uintptr_t key) {
  SemaWaiter** link = &BucketOf(key).root;
  while (*link != nullptr && (*link)->key_ != key) {
    link = key < (*link)->key_ ? &(*link)->lower_ : &(*link)->higher_;
  }
  return link;
}

// Descends to the node's rank, and splits the subtree there into its children.
void SemaQueue::EnterTree(SemaWaiter& node) {
  SemaWaiter** link = &bucket_.root;
  while (*link != nullptr && Priority((*link)->key_) > Priority(key_)) {
    link = key_ < (*link)->key_ ? &(*link)->lower_ : &(*link)->higher_;
  }
  SemaWaiter** lower = &node.lower_;
  SemaWaiter** higher = &node.higher_;
  for (SemaWaiter* rest = *link; rest != nullptr;) {
    if (rest->key_ < key_) {
      *lower = rest;
      lower = &rest->higher_;
      rest = rest->higher_;
    } else {
      *higher = rest;
      higher = &rest->lower_;
      rest = rest->lower_;
    }
  }
  *lower = *higher = nullptr;
  *link = front_ = &node;
}

// Merges the front's children into its place.
void SemaQueue::LeaveTree() {
  SemaWaiter** link = FindLink(key_);
  SemaWaiter* lower = front_->lower_;
  SemaWaiter* higher = front_->higher_;
  while (lower != nullptr && higher != nullptr) {
    if (Priority(lower->key_) > Priority(higher->key_)) {
      *link = lower;
      link = &lower->higher_;
      lower = lower->higher_;
    } else {
      *link = higher;
      link = &higher->lower_;
      higher = higher->lower_;
    }
  }
  *link = lower != nullptr ? lower : higher;
  front_ = nullptr;
}

void SemaQueue::ReplaceFront(SemaWaiter& node) {
  node.lower_ = front_->lower_;
  node.higher_ = front_->higher_;
  node.holder_ = front_->holder_;
  *FindLink(key_) = &node;
  front_ = &node;
}

bool SemaPark(SemaWaiter& node, Nanos deadline) {
  const auto withdraw = [&node] {
    RaceHidden hidden;
    SemaQueue queue(node.key_);
    return queue.Remove(node) || node.message == SemaQueue::kDropped;
  };
  ChaosPoint();
  if (deadline == kNever) {
    Park(withdraw);
  } else if (!ParkUntil(deadline, withdraw)) {
    NoteTimeOut(deadline);
    return false;
  }
  return true;
}

namespace {

// Once ids have outgrown tags, only a search of the living can name a holder.
std::optional<int64_t> IdOf(HolderTag tag) {
  if (tag == 0 || GoroutineIdLimit() <= std::numeric_limits<HolderTag>::max()) {
    return tag;
  }
  // A crowd that waits for one lock costs one search.
  static constinit std::atomic<const Goroutine*> last_found = nullptr;
  std::optional<int64_t> id;
  const auto consider = [&](const Goroutine& goroutine) {
    if (static_cast<HolderTag>(goroutine.id) != tag) return;
    id = goroutine.id;
    last_found = &goroutine;
  };
  if (const Goroutine* const last = last_found) consider(*last);
  if (!id) ForEachGoroutine(consider);
  return id;
}

}  // namespace

std::optional<int64_t> HolderAwaitedBy(const Waiter& waiter,
                                       const void* object) {
  const RaceHidden hidden;
  const int lane = waiter.lock_lane.load();
  if (lane == Waiter::kNoLane) return std::nullopt;
  const std::optional<HolderTag> tag = SemaQueue::PeekAtHolder(object, lane);
  return tag ? IdOf(*tag) : std::nullopt;
}

std::optional<int64_t> HolderAwaitedBy(const Goroutine& goroutine) {
  const RaceHidden hidden;
  return HolderAwaitedBy(goroutine, goroutine.wait_object);
}

}  // namespace gort::internal
