// The type-erased channel: one allocation, with the buffer at its end.
//
// Invariants, under `lock_`:
//  - Receivers wait only while the buffer is empty, senders only while it is
//    full, and nobody on a closed channel. (Operations of selects that are
//    already decided may linger; whoever meets one drops it.)
//  - The waker completes the sleeper's transfer, so a woken operation does not
//    touch the channel again, and needs no reference to it. A channel whose
//    last handle goes while operations are parked on it is therefore kept.

#ifndef GORT_CHAN_INTERNAL_CHANNEL_H_
#define GORT_CHAN_INTERNAL_CHANNEL_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "gort/chan/internal/element.h"
#include "gort/chan/internal/wait_queue.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {

// Feeds a channel on demand, as a timer does. The channel owns it, and deletes
// it first when it dies. Such a channel reports a length and capacity of 0.
// All calls come with no lock held, from any goroutine.
class ChannelSource {
 public:
  virtual ~ChannelSource() = default;

  // A receive is about to look: `Offer` what is due.
  virtual void Refresh() = 0;
  // Between these two a receiver may be parked: `Offer` values as they fall
  // due. They nest, one pair a receiver.
  virtual void BeginWait() = 0;
  virtual void EndWait() = 0;
};

class Channel {
 public:
  // With one reference. Panics if the capacity is negative or impossible.
  static Channel* Make(const ElementType& type, int64_t capacity);

  // Relaxed: the caller's own reference keeps the count positive.
  void Ref() { references_.fetch_add(1, std::memory_order_relaxed); }
  void Unref() {
    // Each drop releases to the last one, which acquires. Nobody can add to a
    // count of one but its owner.
    if (references_.load(std::memory_order_acquire) == 1 ||
        references_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      Orphan();
    }
  }

  // These take null for a nil channel. Receive constructs an element at `to`,
  // or returns false if the channel is closed and drained.
  template <typename T>
  static void Send(Channel* channel, T& from);
  template <typename T>
  static bool Receive(Channel* channel, Inbox<T>& to);
  static void Close(Channel* channel);
  static int64_t Len(Channel* channel);
  static int64_t Cap(const Channel* channel);

  // Before the channel is shared.
  void AdoptSource(ChannelSource* source) {
    source_ = source;
    ordinary_ = false;
  }

  // For channels of trivial elements. None blocks, switches or allocates, so a
  // timer callback may call them. Offer returns whether the value was taken,
  // and Discard whether a buffered one was dropped.
  bool Offer(void* from, EmplaceFn emplace);
  bool Discard();
  void CloseOpen();

  // Whether anyone but the holder of one reference could notice a close.
  bool Watched();

 private:
  friend class Selection;
  class Locked;

  enum Readiness : uint8_t { kCanSend = 1, kCanReceive = 2 };

  Channel(const ElementType& type, size_t capacity, std::byte* buffer);
  void Orphan();
  void DestroyElements();
  void Delete();

  // Whether an operation on a `T` may begin inline.
  template <typename T>
  static bool IsQuick(const Channel* channel) {
    return std::is_trivially_copyable_v<T> && !kRaceDetector &&
           channel != nullptr && !SchedulePointPending();
  }

  static void SendSlow(Channel* channel, void* from, EmplaceFn emplace);
  static bool ReceiveSlow(Channel* channel, void* to);
  // These drop the lock.
  void SendLocked(void* from, EmplaceFn emplace);
  bool ReceiveLocked(void* to);
  bool Perform(Operation& operation, bool is_send);

  // Under the lock. An element's exception leaves the channel as it was.
  Outcome TrySend(Operation& send, Locked& locked);
  Outcome TryReceive(Operation& receive, Locked& locked);
  Operation* TakeFromSender(void* to, Locked& locked);
  bool CloseIfOpen();
  void OrderThroughSlot(Operation& operation, size_t index);
  WaitQueue& QueueOf(const Operation& operation) {
    return operation.is_send() ? senders_ : receivers_;
  }

  size_t Wrap(size_t index) const {
    return index >= capacity_ ? index - capacity_ : index;
  }
  size_t tail() const { return Wrap(head_ + count_); }
  void DropFirst() {
    head_ = Wrap(head_ + 1);
    --count_;
  }

  // Relaxed: a hint, which a select confirms under the lock, or after
  // `AwaitUnlocked`.
  void Unlock(uint8_t readiness) {
    readiness_.store(readiness, std::memory_order_relaxed);
    lock_.Unlock();
  }
  void Unlock();
  bool LooksReady(const Operation& operation) const {
    return (readiness_.load(std::memory_order_relaxed) &
            (operation.is_send() ? kCanSend : kCanReceive)) != 0;
  }

  // Fatal if the channel belongs to a bubble that the caller is not in.
  void CheckBubble(const char* text) const;

  SpinLock lock_;
  std::atomic<uint32_t> references_ = 1;
  std::atomic<uint8_t> readiness_;  // As of the last unlock.
  bool ordinary_;                   // No source, and made outside any bubble.
  bool closed_ = false;
  size_t count_ = 0;
  size_t head_ = 0;
  const size_t capacity_;
  std::byte* const buffer_;
  WaitQueue receivers_;
  WaitQueue senders_;
  const ElementType& type_;
  ChannelSource* source_ = nullptr;
  Channel* next_to_delete_ = nullptr;
  const uint32_t bubble_id_;
  [[no_unique_address]] RaceEdge close_edge_;
};

template <typename T>
[[gnu::always_inline]] inline void Channel::Send(Channel* channel, T& from) {
  constexpr EmplaceFn kEmplace = &Emplace<T, MoveSource<T>>;
  void* const source = __builtin_addressof(from);
  if (!IsQuick<T>(channel)) return SendSlow(channel, source, kEmplace);
  Channel& c = *channel;
  c.lock_.Lock();
  if (c.count_ == c.capacity_ || !c.receivers_.empty() || !c.ordinary_ ||
      c.closed_) {
    return c.SendLocked(source, kEmplace);
  }
  const size_t count = c.count_ + 1;
  const uint8_t room = count < c.capacity_ ? kCanSend : 0;
  kEmplace(c.buffer_ + c.tail() * kElementSize<T>, source);
  c.count_ = count;
  c.Unlock(kCanReceive | room);
}

template <typename T>
[[gnu::always_inline]] inline bool Channel::Receive(Channel* channel,
                                                    Inbox<T>& to) {
  if (!IsQuick<T>(channel)) return ReceiveSlow(channel, to.address());
  Channel& c = *channel;
  c.lock_.Lock();
  if (c.count_ == 0 || !c.senders_.empty() || !c.ordinary_ || c.closed_) {
    return c.ReceiveLocked(to.address());
  }
  std::byte* const first = c.buffer_ + c.head_ * kElementSize<T>;
  c.DropFirst();
  const uint8_t more = c.count_ > 0 ? kCanReceive : 0;
  Relocate<T>(to.address(), first);
  c.Unlock(kCanSend | more);
  return true;
}

// A counted reference, or null.
class ChannelRef {
 public:
  constexpr ChannelRef() = default;
  static ChannelRef Adopt(Channel* channel) { return ChannelRef(channel); }
  static ChannelRef Share(Channel* channel) {
    if (channel != nullptr) channel->Ref();
    return ChannelRef(channel);
  }

  ChannelRef(const ChannelRef& other) : ChannelRef(Share(other.channel_)) {}
  ChannelRef(ChannelRef&& other) noexcept
      : channel_(std::exchange(other.channel_, nullptr)) {}
  ChannelRef& operator=(ChannelRef other) noexcept {
    std::swap(channel_, other.channel_);
    return *this;
  }
  constexpr ~ChannelRef() {
    if (channel_ != nullptr) channel_->Unref();
  }

  Channel* get() const { return channel_; }

 private:
  explicit ChannelRef(Channel* channel) : channel_(channel) {}

  Channel* channel_ = nullptr;
};

}  // namespace gort::internal

#endif  // GORT_CHAN_INTERNAL_CHANNEL_H_
