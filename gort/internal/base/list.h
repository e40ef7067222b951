// An intrusive doubly linked list, for waiters that live on parked stacks.

#ifndef GORT_INTERNAL_BASE_LIST_H_
#define GORT_INTERNAL_BASE_LIST_H_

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
    if (node != nullptr) Unlink(*node);
    return node;
  }

  // Returns whether `node` was on the list.
  bool Remove(Node& node) {
    if (!Contains(node)) return false;
    Unlink(node);
    return true;
  }

 private:
  void Unlink(Node& node) {
    const auto [next, previous] = node.links;
    (previous == nullptr ? head_ : previous->links.next) = next;
    (next == nullptr ? tail_ : next->links.previous) = previous;
    node.links = {};
  }

  Node* head_ = nullptr;
  Node* tail_ = nullptr;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_LIST_H_
