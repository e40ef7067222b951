// The type-erased channel: one allocation, with the buffer at its end.
//
// Invariants, under `lock_`:
//  - Receivers wait only while there is no element, senders only while the
//    buffer is full, and nobody on a closed channel. (Operations of selects
//    that are already decided may linger; whoever meets one drops it.)
//  - The waker completes the parked call's transfer, so a woken operation does
//    not touch the channel again, and needs no reference to it. A channel whose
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
#include "gort/internal/base/list.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/ref_ptr.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/sched/wait/park.h"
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
  // A receiver had no use for `value`: `Offer` it again, unless it is stale.
  virtual void TakeBack(Box /*value*/) {}
  // Whether it is a timer, and no ticker.
  virtual bool IsTimeOut() const { return false; }
};

// Holds one reference to a channel, and wants to know when it is the only one.
class ChannelKeeper {
 public:
  // Runs where the last other reference is dropped.
  virtual void OnOnlyReference() = 0;

 protected:
  ~ChannelKeeper() = default;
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
        (references_.fetch_sub(1, std::memory_order_acq_rel) & ~kKept) == 1) {
      Orphan();
    }
  }

  // These take null for a nil channel. Receive constructs a `Stored<T>` at
  // `to`, or returns false if the channel is closed and drained.
  template <typename T>
  static void Send(Channel* channel, T& from);
  template <typename T>
  static bool Receive(Channel* channel, void* to);
  static void Close(Channel* channel);
  static int64_t Len(Channel* channel);
  static int64_t Cap(const Channel* channel);

  // Whether a send or a receive would block now. False may also mean that only
  // a select can tell. It writes nothing, so any number of cores can poll.
  [[gnu::always_inline]] static bool SurelyBlocks(Channel* channel, bool send) {
    return channel != nullptr && !InBubble() && channel->ordinary_ &&
           !channel->IsReady(send);
  }

  // Takes back an element that a receiver could not hand to its caller, as the
  // next to be received, after any of a lower rank that were given back too.
  void GiveBack(Box element, Rank rank = kUnranked);

  // Before the channel is shared.
  void AdoptSource(ChannelSource* source) {
    source_ = source;
    ordinary_ = routine_ = false;
  }

  // For channels of trivial elements. None blocks, switches or allocates, so a
  // timer callback may call them. Offer returns whether the value was taken,
  // Discard whether a buffered one was dropped, and CloseOpen whether the
  // channel was open.
  bool Offer(void* from, EmplaceFn emplace);
  bool Discard();
  bool CloseOpen();

  // Whether anyone but the holder of one reference could notice a close.
  bool Watched();

  // Asks for one call of OnOnlyReference. Returns false if that is so already.
  bool NotifyWhenOnlyReference(ChannelKeeper& keeper);
  // Returns whether it prevented such a call.
  bool CancelNotification();

 private:
  friend class Selection;
  class Locked;

  enum Readiness : uint8_t {
    kCanSend = 1,
    kCanReceive = 2,
    kDrained = 4,  // Closed, with no element left.
  };

  // In `references_`, stands for the reference of a keeper that is waiting. The
  // rest then counts the others, and whoever takes that to 0 makes the call:
  // from there nobody else changes the word, so the keeper cannot withdraw.
  static constexpr uint32_t kKept = uint32_t{1} << 31;

  Channel(const ElementType& type, size_t capacity, std::byte* buffer);
  void Orphan();
  void DestroyElements();
  void Delete();

  // Whether an operation on a `T` may begin inline: its move is brief, and
  // cannot throw.
  template <typename T>
  static bool IsQuick(const Channel* channel) {
    return !kBoxed<T> && sizeof(T) <= 1024 && !kRaceDetector &&
           channel != nullptr && !SchedulePointPending();
  }

  // A send, or with a null `emplace` a receive, outside any select. Each
  // returns whether a value moved. `Perform` takes the lock, and the others are
  // called with it and drop it. `Wait` is for an operation that is not ready.
  static bool Perform(Channel* channel, void* data, EmplaceFn emplace);
  [[gnu::always_inline]] bool PerformLocked(void* data, EmplaceFn emplace) {
    if (ordinary_ && !LooksReady(emplace != nullptr)) {
      return CallParking<&Wait>(this, data, emplace);
    }
    return emplace != nullptr ? SendLocked(data, emplace) : ReceiveLocked(data);
  }
  bool SendLocked(void* from, EmplaceFn emplace);
  bool ReceiveLocked(void* to);
  bool Complete(void* data, EmplaceFn emplace, bool is_send);
  static bool Wait(Channel* channel, void* data, EmplaceFn emplace);

  // Under the lock. An element's exception leaves the channel as it was.
  Outcome TrySend(Operation& send, Locked& locked);
  Outcome TryReceive(Operation& receive, Locked& locked);
  Operation* TakeFromSender(void* to, Locked& locked);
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

  // For an operation that can wait. A large element takes long to move, and a
  // goroutine that slept for the lock meanwhile would cost a thread, so this
  // yields instead. The other operations take `lock_` directly.
  [[gnu::always_inline]] void Lock(bool may_yield = true) {
    if (!LockIfSoon()) [[unlikely]] {
      may_yield ? LockPatiently() : lock_.Lock();
    }
  }
  void LockPatiently();
  [[gnu::always_inline]] bool LockIfSoon() {
    if (const RaceHidden hidden; true) ++ThisThread().channel_operations;
    return lock_.LockIfSoon();
  }

  void Unlock(uint8_t readiness) {
    // Release: pairs with `IsDrained`.
    readiness_.store(readiness, std::memory_order_release);
    lock_.Unlock();
  }
  void Unlock();

  // Relaxed: a hint, unless the caller holds the lock.
  bool LooksReady(bool send) const {
    return (readiness_.load(std::memory_order_relaxed) &
            (send ? kCanSend : kCanReceive)) != 0;
  }
  // No hint. A holder of the lock publishes by plain stores, which may trail
  // what it has gone on to read, so this first waits for any holder.
  bool IsReady(bool send) {
    const RaceHidden hidden;
    lock_.AwaitUnlocked();
    return LooksReady(send);
  }
  // Acquire: shows the caller what preceded the close.
  bool IsDrained() const {
    return (readiness_.load(std::memory_order_acquire) & kDrained) != 0;
  }

  // Fatal if the channel belongs to a bubble that the caller is not in.
  void CheckBubble(const char* text) const;

  SpinLock lock_;
  std::atomic<uint32_t> references_ = 1;
  std::atomic<uint8_t> readiness_;  // As of the last unlock.
  bool ordinary_;                   // No source, and made outside any bubble.

  // Guarded by `lock_`, as are the buffer's elements.
  bool closed_ = false;
  // Ordinary and open, and no element has ever been given back. One test of it
  // spares the common paths those three.
  bool routine_;
  size_t count_ = 0;
  size_t head_ = 0;
  WaitQueue receivers_;
  WaitQueue senders_;
  // Elements that were given back with a rank, or when the buffer had no room.
  // They come before the buffer's, in order of rank.
  List<Box::Node> given_back_;
  [[no_unique_address]] RaceEdge close_edge_;

  // Constant once the channel is shared.
  const size_t capacity_;
  std::byte* const buffer_;
  const ElementType& type_;
  ChannelSource* source_ = nullptr;
  const uint32_t bubble_id_;

  ChannelKeeper* keeper_ = nullptr;    // Published by `kKept`.
  Channel* next_to_delete_ = nullptr;  // Only for a channel that is dying.
};

template <typename T>
[[gnu::always_inline]] inline void Channel::Send(Channel* channel, T& from) {
  constexpr EmplaceFn kEmplace = &Emplace<T, MoveSource<T>>;
  void* const source = __builtin_addressof(from);
  if (!IsQuick<T>(channel)) {
    Perform(channel, source, kEmplace);
    return;
  }
  Channel& c = *channel;
  c.Lock();
  if (c.count_ == c.capacity_ || !c.receivers_.empty() || !c.routine_) {
    c.PerformLocked(source, kEmplace);
    return;
  }
  const size_t count = c.count_ + 1;
  const uint8_t room = count < c.capacity_ ? kCanSend : 0;
  kEmplace(c.buffer_ + c.tail() * kElementSize<T>, source);
  c.count_ = count;
  c.Unlock(kCanReceive | room);
}

template <typename T>
[[gnu::always_inline]] inline bool Channel::Receive(Channel* channel,
                                                    void* to) {
  if (!IsQuick<T>(channel)) return Perform(channel, to, nullptr);
  Channel& c = *channel;
  c.Lock();
  if (c.count_ == 0 || !c.senders_.empty() || !c.routine_) {
    return c.PerformLocked(to, nullptr);
  }
  std::byte* const first = c.buffer_ + c.head_ * kElementSize<T>;
  c.DropFirst();
  const uint8_t more = c.count_ > 0 ? kCanReceive : 0;
  Relocate<T>(to, first);
  c.Unlock(kCanSend | more);
  return true;
}

using ChannelRef = RefPtr<Channel>;

}  // namespace gort::internal

#endif  // GORT_CHAN_INTERNAL_CHANNEL_H_
