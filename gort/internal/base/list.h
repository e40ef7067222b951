// Intrusive lists, which never allocate: a doubly linked one, for waiters that
// live on parked stacks, and the free lists of Gs and stacks.

#ifndef GORT_INTERNAL_BASE_LIST_H_
#define GORT_INTERNAL_BASE_LIST_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "gort/internal/base/spin_lock.h"

namespace gort::internal {

template <typename Node>
struct ListLinks {
  Node* next = nullptr;
  Node* previous = nullptr;
};

// `Node` has a member `ListLinks<Node> links`, for one list at a time.
template <typename Node>
class List {
 public:
  bool empty() const { return head_ == nullptr; }
  Node* front() const { return head_; }
  Node* back() const { return tail_; }

  // `node` is on this list or on none.
  bool Contains(const Node& node) const {
    return node.links.previous != nullptr || head_ == &node;
  }

  void PushBack(Node& node) {
    node.links = {.next = nullptr, .previous = tail_};
    (tail_ == nullptr ? head_ : tail_->links.next) = &node;
    tail_ = &node;
  }

  void PushFront(Node& node) {
    node.links = {.next = head_, .previous = nullptr};
    (head_ == nullptr ? tail_ : head_->links.previous) = &node;
    head_ = &node;
  }

  Node* PopFront() {
    Node* node = head_;
    if (node == nullptr) return nullptr;
    head_ = std::exchange(node->links.next, nullptr);
    (head_ == nullptr ? tail_ : head_->links.previous) = nullptr;
    return node;
  }

  // Returns whether `node` was on the list.
  bool Remove(Node& node) {
    if (!Contains(node)) return false;
    const auto [next, previous] = node.links;
    (previous == nullptr ? head_ : previous->links.next) = next;
    (next == nullptr ? tail_ : next->links.previous) = previous;
    node.links = {};
    return true;
  }

 private:
  Node* head_ = nullptr;
  Node* tail_ = nullptr;
};

// A free list is a Cache on each P, which trades whole batches of nodes with a
// shared Depot, so that the depot's lock is seldom taken. The first node of a
// batch links it to the next batch.
//
// A `Node` has `Node* next`, `BatchLinks<Node> batch` and `kBatchSize`.
template <typename Node>
struct BatchLinks {
  Node* next = nullptr;
  int size = 0;
};

template <typename Node>
struct Batch {
  void Push(Node& node) {
    node.next = std::exchange(head, &node);
    ++size;
  }

  Node* Pop() {
    if (head == nullptr) return nullptr;
    --size;
    return std::exchange(head, head->next);
  }

  Node* head = nullptr;
  int size = 0;
};

template <typename Node>
class Depot {
 public:
  void Put(Batch<Node> batch) {
    if (batch.head == nullptr) return;
    const SpinLockHolder hold(lock_);
    batch.head->batch = {std::exchange(top_, batch.head), batch.size};
    size_ += batch.size;
  }

  // The batch that was put last, or an empty one.
  Batch<Node> Take() {
    const SpinLockHolder hold(lock_);
    if (top_ == nullptr) return {};
    const Batch<Node> batch = {top_, top_->batch.size};
    top_ = top_->batch.next;
    size_ -= batch.size;
    fewest_ = std::min(fewest_, size_);
    return batch;
  }

  // How many nodes nobody has needed since the last call.
  int64_t CountUnused() {
    const SpinLockHolder hold(lock_);
    return std::exchange(fewest_, size_);
  }

 private:
  SpinLock lock_;
  Node* top_ = nullptr;
  int64_t size_ = 0;
  int64_t fewest_ = 0;
};

// It holds up to two batches. With one, a P that took and put a single node at
// the batch's edge would go to the depot each time.
template <typename Node>
class Cache {
 public:
  Node* Take() {
    if (current_.head == nullptr) [[unlikely]] {
      current_ = std::exchange(spare_, {});
    }
    return current_.Pop();
  }

  // Called when Take has returned null.
  void Refill(Batch<Node> batch) { current_ = batch; }

  // `node` itself stays here, out of other threads' reach.
  void Put(Node& node, Depot<Node>& depot) {
    if (current_.size >= Node::kBatchSize) [[unlikely]] {
      depot.Put(std::exchange(spare_, std::exchange(current_, {})));
    }
    current_.Push(node);
  }

  void Flush(Depot<Node>& depot) {
    depot.Put(std::exchange(spare_, {}));
    depot.Put(std::exchange(current_, {}));
  }

 private:
  Batch<Node> current_;
  Batch<Node> spare_;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_LIST_H_
