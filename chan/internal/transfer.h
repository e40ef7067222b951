// What happens under a channel's lock. Inline, for channel.cc and selection.cc.

#ifndef GORT_CHAN_INTERNAL_TRANSFER_H_
#define GORT_CHAN_INTERNAL_TRANSFER_H_

#include <algorithm>
#include <exception>
#include <utility>

#include "gort/chan/internal/channel.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/wait/park.h"

namespace gort::internal {

// Under TSan, this many RaceEdges follow the Channel: one for each slot.
constexpr size_t EdgeCount(size_t capacity) {
  return kRaceDetector ? std::min<size_t>(capacity, size_t{1} << 22) : 0;
}

// Takes over a channel's lock. Parked calls are woken after it is dropped, in
// the order in which they were served.
class [[nodiscard]] Channel::Locked {
 public:
  explicit Locked(Channel& channel) : channel_(channel) {}
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  [[gnu::always_inline]] ~Locked() {
    channel_.Unlock();
    const RaceHidden hidden;
    while (first_ != nullptr) {
      Ready(*std::exchange(first_, first_->links.next)->call->waiter);
    }
  }

  // `operation` has been claimed, and so is in no queue.
  void Wake(Operation& operation, Outcome outcome) {
    operation.call->outcome = outcome;
    (first_ == nullptr ? first_ : last_->links.next) = &operation;
    last_ = &operation;
  }

 private:
  Channel& channel_;
  Operation* first_ = nullptr;
  Operation* last_ = nullptr;
};

[[gnu::always_inline]] inline void Channel::Unlock() {
  uint8_t readiness = 0;
  if (count_ < capacity_ || !receivers_.empty()) readiness |= kCanSend;
  if (count_ > 0 || !senders_.empty()) readiness |= kCanReceive;
  if (!routine_) [[unlikely]] {
    if (!given_back_.empty()) readiness |= kCanReceive;
    if (closed_ && (readiness & kCanReceive) == 0) readiness |= kDrained;
    if (closed_) readiness |= kCanSend | kCanReceive;
  }
  Unlock(readiness);
}

// Each use of a slot follows the one before: a receive follows its send, and a
// send follows the receive that made room for it.
inline void Channel::OrderThroughSlot(Operation& operation, size_t index) {
  if constexpr (kRaceDetector) {
    auto* edges = reinterpret_cast<RaceEdge*>(this + 1);
    std::swap(operation.edge, edges[index % EdgeCount(capacity_)]);
  }
}

[[gnu::always_inline]] inline Outcome Channel::TrySend(Operation& send,
                                                       Locked& locked) {
  if (closed_) [[unlikely]] {
    return Outcome::kClosed;
  }
  Operation* receiver = receivers_.ClaimFirst();
  if (receiver == nullptr) {
    if (count_ == capacity_) return Outcome::kBlocked;
    send.emplace(buffer_ + tail() * type_.size, send.data);
    OrderThroughSlot(send, tail());
    ++count_;
    return Outcome::kDone;
  }
  try {
    send.emplace(receiver->data, send.data);
  } catch (...) {
    // A claimed select may have lost its other operations, and must start over.
    if (receiver->call->is_select) {
      locked.Wake(*receiver, Outcome::kBlocked);
    } else {
      receivers_.PushFront(*receiver);
    }
    throw;
  }
  if (kRaceDetector && capacity_ > 0) {
    OrderThroughSlot(send, head_);
    OrderThroughSlot(*receiver, head_);
    head_ = Wrap(head_ + 1);
  } else {
    std::swap(send.edge, receiver->edge);
  }
  locked.Wake(*receiver, Outcome::kDone);
  return Outcome::kDone;
}

// Moves the first parked sender's value to `to`, and returns that sender. If
// the move throws, the exception is that sender's, and the next has its turn.
[[gnu::always_inline]] inline Operation* Channel::TakeFromSender(
    void* to, Locked& locked) {
  while (Operation* sender = senders_.ClaimFirst()) {
    try {
      sender->emplace(to, sender->data);
      locked.Wake(*sender, Outcome::kDone);
      return sender;
    } catch (...) {
      sender->call->failure = std::current_exception();
      locked.Wake(*sender, Outcome::kFailed);
    }
  }
  return nullptr;
}

[[gnu::always_inline]] inline Outcome Channel::TryReceive(Operation& receive,
                                                          Locked& locked) {
  if (Box::Node* node = given_back_.PopFront()) [[unlikely]] {
    RaceAcquire(node);
    node->Unbox(receive.data);
    receive.edge = {};
    return Outcome::kDone;
  }
  if (count_ > 0) {
    const size_t index = head_;
    std::byte* const slot = buffer_ + index * type_.size;
    type_.relocate(receive.data, slot);
    OrderThroughSlot(receive, index);
    DropFirst();
    // A sender waits only on a full buffer, so the freed slot is the tail.
    if (Operation* sender = TakeFromSender(slot, locked)) {
      OrderThroughSlot(*sender, index);
      ++count_;
    }
    return Outcome::kDone;
  }
  if (Operation* sender = TakeFromSender(receive.data, locked)) {
    std::swap(receive.edge, sender->edge);
    return Outcome::kDone;
  }
  if (!closed_) return Outcome::kBlocked;
  receive.edge = close_edge_;
  return Outcome::kClosed;
}

// Tells the caller of `operation` how it went. Returns whether a value moved.
[[gnu::always_inline]] inline bool Conclude(const Operation& operation,
                                            Outcome outcome) {
  operation.edge.Join();
  if (outcome == Outcome::kDone) [[likely]] {
    return true;
  }
  if (outcome == Outcome::kFailed) {
    std::rethrow_exception(operation.call->failure);
  }
  if (operation.is_send()) ThrowPanic("send on closed channel");
  return false;
}

}  // namespace gort::internal

#endif  // GORT_CHAN_INTERNAL_TRANSFER_H_
