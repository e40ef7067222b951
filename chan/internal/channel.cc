#include "gort/chan/internal/channel.h"

#include <sched.h>

#include <algorithm>
#include <memory>
#include <new>
#include <utility>

#include "gort/chan/internal/selection.h"
#include "gort/chan/internal/transfer.h"
#include "gort/goroutine_local.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/wait/park.h"

namespace gort::internal {
namespace {

// More than any address space holds.
constexpr size_t kImpossibleBytes = size_t{1} << 48;

// Elements may hold channels that hold elements, to any depth. Those that die
// while another is being emptied wait here, so that nothing recurses.
struct Deletions {
  bool active = false;
  Channel* waiting = nullptr;
};
constinit GoroutineLocal<Deletions> deletions;

}  // namespace

Channel::Channel(const ElementType& type, size_t capacity, std::byte* buffer)
    : readiness_(capacity > 0 ? kCanSend : 0),
      ordinary_(!InBubble()),
      routine_(ordinary_),
      capacity_(capacity),
      buffer_(buffer),
      type_(type),
      bubble_id_(ordinary_ ? 0 : CurrentBubbleId()) {
  if (!ordinary_) [[unlikely]] {
    NoteObject(ObjectEvent::kChannelMade, this);
  }
}

Channel* Channel::Make(const ElementType& type, int64_t capacity) {
  const auto slots = static_cast<size_t>(capacity);
  size_t bytes = 0;
  if (capacity < 0 || __builtin_mul_overflow(slots, type.size, &bytes) ||
      bytes > kImpossibleBytes - sizeof(Channel)) {
    ThrowPanic("makechan: size out of range");
  }
  // Even elements of no size need an address.
  if (slots > 0) bytes = std::max(bytes, type.alignment) + type.alignment - 1;
  const size_t header = sizeof(Channel) + EdgeCount(slots) * sizeof(RaceEdge);
  auto* memory = static_cast<std::byte*>(::operator new(header + bytes));
  std::uninitialized_default_construct_n(
      reinterpret_cast<RaceEdge*>(memory + sizeof(Channel)), EdgeCount(slots));
  const size_t padding =
      -reinterpret_cast<uintptr_t>(memory + header) & (type.alignment - 1);
  return new (memory) Channel(type, slots, memory + header + padding);
}

void Channel::Orphan() {
  if (references_.load(std::memory_order_relaxed) == kKept) {
    // Relaxed: the keeper's own count orders its later use of the channel.
    references_.store(1, std::memory_order_relaxed);
    return keeper_->OnOnlyReference();
  }
  // Whoever let the last user proceed may still be on its way out.
  lock_.AwaitUnlocked();
  if (const RaceHidden hidden; !receivers_.empty() || !senders_.empty()) return;
  if (source_ != nullptr) {
    delete source_;
    lock_.AwaitUnlocked();
  }
  if (type_.destroy == nullptr || (count_ == 0 && given_back_.empty())) {
    return Delete();
  }
  Deletions& queue = *deletions;
  next_to_delete_ = std::exchange(queue.waiting, this);
  if (std::exchange(queue.active, true)) return;
  while (queue.waiting != nullptr) {
    Channel& channel =
        *std::exchange(queue.waiting, queue.waiting->next_to_delete_);
    channel.DestroyElements();
    channel.Delete();
  }
  queue.active = false;
}

void Channel::DestroyElements() {
  while (Box::Node* node = given_back_.PopFront()) {
    RaceAcquire(node);
    delete node;
  }
  for (; count_ > 0; DropFirst()) {
    Operation last_use = {this, nullptr, nullptr};
    OrderThroughSlot(last_use, head_);
    last_use.edge.Join();
    type_.destroy(buffer_ + head_ * type_.size);
  }
}

void Channel::Delete() {
  if (bubble_id_ != 0 && InBubble()) [[unlikely]] {
    NoteObject(ObjectEvent::kChannelFreed, this);
  }
  this->~Channel();
  ::operator delete(this);
}

void Channel::CheckBubble(const char* text) const {
  CheckInBubble(bubble_id_, text);
}

void Channel::LockPatiently() {
  // A bubble would take each yield for a step.
  if (ThisThread().goroutine == nullptr || InBubble()) return lock_.Lock();
  do {
    sched_yield();  // The holder may be waiting for this core.
    Yield();
  } while (!lock_.LockIfSoon());
}

void Channel::GiveBack(Box element, Rank rank) {
  if (source_ != nullptr) return source_->TakeBack(std::move(element));
  Operation send = {this, nullptr, nullptr};
  Box::Node* const node = element.Release();
  node->rank = rank;
  RaceRelease(node);
  send.edge.Capture();
  lock_.Lock();
  Locked locked(*this);
  if (Operation* receiver = receivers_.ClaimFirst()) {
    node->Unbox(receiver->data);
    if (Rank* const wanted = receiver->call->rank) *wanted = rank;
    receiver->edge = send.edge;
    locked.Wake(*receiver, Outcome::kDone);
  } else if (rank == kUnranked && count_ < capacity_ && given_back_.empty()) {
    head_ = Wrap(head_ + capacity_ - 1);
    ++count_;
    node->Unbox(buffer_ + head_ * type_.size);
    OrderThroughSlot(send, head_);
  } else if (!given_back_.empty() && given_back_.back()->rank < rank) {
    given_back_.PushBack(*node);
  } else {
    routine_ = false;
    List<Box::Node> first;  // Those that stay ahead of it, in reverse.
    while (!given_back_.empty() && given_back_.front()->rank < rank) {
      first.PushFront(*given_back_.PopFront());
    }
    first.PushFront(*node);
    while (Box::Node* each = first.PopFront()) given_back_.PushFront(*each);
  }
}

bool Channel::Perform(Channel* channel, void* data, EmplaceFn emplace) {
  if (channel == nullptr || !channel->ordinary_ || SchedulePointPending())
      [[unlikely]] {
    return PerformAlone(channel, data, emplace);
  }
  channel->Lock();
  return channel->PerformLocked(data, emplace);
}

[[gnu::always_inline]] inline bool Channel::Complete(void* data,
                                                     EmplaceFn emplace,
                                                     bool is_send) {
  if (!ordinary_) [[unlikely]] {
    lock_.Unlock();
    return PerformAlone(this, data, emplace);
  }
  Operation operation = {this, data, emplace};
  operation.edge.Capture();
  Outcome outcome = Outcome::kBlocked;
  if (Locked locked(*this); is_send) {
    outcome = TrySend(operation, locked);
  } else {
    outcome = TryReceive(operation, locked);
  }
  // It only looked ready: its peers were selects that are already decided.
  if (outcome == Outcome::kBlocked) [[unlikely]] {
    return Perform(this, data, emplace);
  }
  return Conclude(operation, outcome);
}

bool Channel::SendLocked(void* from, EmplaceFn emplace) {
  return Complete(from, emplace, /*is_send=*/true);
}

bool Channel::ReceiveLocked(void* to) {
  return Complete(to, nullptr, /*is_send=*/false);
}

// Sends and receives share this one function, so that the processor predicts
// the returns into it, whichever of them the next goroutine was waiting in.
bool Channel::Wait(Channel* channel, void* data, EmplaceFn emplace) {
  const bool is_send = emplace != nullptr;
  ParkedCall call = {.is_select = false};
  Operation operation = {channel, data, emplace, nullptr, &call};
  operation.edge.Capture();
  call.waiter = &PrepareToPark(
      is_send ? WaitReason::kChanSend : WaitReason::kChanReceive, channel);
  channel->QueueOf(operation).PushBack(operation);
  // Relaxed: only the lock's holder writes it.
  channel->Unlock(channel->readiness_.load(std::memory_order_relaxed) |
                  (is_send ? kCanReceive : kCanSend));
  Park([] { return false; });  // Only a bubble would withdraw it.
  return Conclude(operation, call.outcome);
}

void Channel::Close(Channel* channel) {
  SchedulePoint(Op::kChanClose, channel);
  if (channel == nullptr) ThrowPanic("close of nil channel");
  channel->CheckBubble("close of synctest channel from outside bubble");
  if (!channel->CloseOpen()) ThrowPanic("close of closed channel");
}

bool Channel::CloseOpen() {
  lock_.Lock();
  Locked locked(*this);
  if (std::exchange(closed_, true)) return false;
  routine_ = false;
  close_edge_.Capture();
  for (WaitQueue* queue : {&receivers_, &senders_}) {
    while (Operation* parked = queue->ClaimFirst()) {
      parked->edge = close_edge_;
      locked.Wake(*parked, Outcome::kClosed);
    }
  }
  return true;
}

int64_t Channel::Len(Channel* channel) {
  SchedulePoint(Op::kChanLen, channel);
  if (Cap(channel) == 0) return 0;
  channel->lock_.Lock();
  size_t count = channel->count_;
  for (const Box::Node* node = channel->given_back_.front();
       node != nullptr && count < channel->capacity_; node = node->links.next) {
    ++count;
  }
  channel->lock_.Unlock();
  return static_cast<int64_t>(count);
}

int64_t Channel::Cap(const Channel* channel) {
  if (channel == nullptr || channel->source_ != nullptr) return 0;
  return static_cast<int64_t>(channel->capacity_);
}

bool Channel::Offer(void* from, EmplaceFn emplace) {
  Operation send = {this, from, emplace};
  lock_.Lock();
  Locked locked(*this);
  return TrySend(send, locked) == Outcome::kDone;
}

bool Channel::Discard() {
  lock_.Lock();
  const Locked locked(*this);
  if (count_ == 0) return false;
  DropFirst();
  return true;
}

bool Channel::NotifyWhenOnlyReference(ChannelKeeper& keeper) {
  keeper_ = &keeper;
  for (uint32_t count = references_; count > 1;) {
    if (references_.compare_exchange_weak(count, count - 1 + kKept))
      return true;
  }
  return false;
}

bool Channel::CancelNotification() {
  for (uint32_t count = references_; count > kKept;) {
    if (references_.compare_exchange_weak(count, count - kKept + 1))
      return true;
  }
  return false;
}

bool Channel::Watched() {
  const SpinLockHolder hold(lock_);
  return references_ > 1 || !receivers_.empty() || !senders_.empty();
}

}  // namespace gort::internal
