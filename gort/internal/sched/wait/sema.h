// The semaphore table: a queue of waiters for any address, so that a lock needs
// only a word of its own.
//
// An object keeps a "has waiters" bit, and changes it only with its queue
// locked. So a waiter can check the object and join the queue in one step:
//
//   SemaWaiter node;
//   {
//     SemaQueue queue(this);
//     if (!MarkIfStillBusy()) return;
//     queue.PushBack(node);
//     node.waiter = &PrepareToPark(reason, this);
//   }
//   SemaPark(node);
//
// The address is only a name. Nothing here touches the object, which may be
// freed while a waker is still at work, and a waiter that times out leaves the
// bit set for the next waker to clear. A queue's lock is a leaf in the lock
// order: never hold two.

#ifndef GORT_INTERNAL_SCHED_WAIT_SEMA_H_
#define GORT_INTERNAL_SCHED_WAIT_SEMA_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "gort/internal/base/clock.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/wait/park.h"

namespace gort::internal {

struct SemaBucket;

// One place in a queue. It lives on its waiter's stack.
class SemaWaiter {
 public:
  SemaWaiter() = default;
  SemaWaiter(const SemaWaiter&) = delete;
  SemaWaiter& operator=(const SemaWaiter&) = delete;

  // Null while its owner holds a place but has yet to park.
  Waiter* waiter = nullptr;
  // From the waker, who sets them with the queue locked.
  uint64_t message = 0;
  [[no_unique_address]] RaceEdge edge;

 private:
  friend class SemaQueue;
  friend class WakeList;
  friend bool SemaPark(SemaWaiter& node, Nanos deadline);

  // All guarded by the queue's lock.
  uintptr_t key_ = 0;
  Nanos queued_at_ = 0;  // Only while the mutex profile is on.
  // A queue is a ring. `previous_` is null outside one.
  SemaWaiter* next_ = nullptr;
  SemaWaiter* previous_ = nullptr;
  // The front of each queue is also a node in its bucket's tree.
  SemaWaiter* lower_ = nullptr;
  SemaWaiter* higher_ = nullptr;
  std::optional<HolderTag> holder_;  // Only the front's counts.
};

// Waiters that have left their queues, and are readied in order when this is
// destroyed. Declare it before the SemaQueue, so that the lock goes first.
class WakeList {
 public:
  WakeList() = default;
  WakeList(const WakeList&) = delete;
  WakeList& operator=(const WakeList&) = delete;
  ~WakeList();

  // Call with the queue still locked. A node that has yet to park needs no
  // Ready: its owner will find it gone from the queue.
  void Add(SemaWaiter& node);

 private:
  SemaWaiter* first_ = nullptr;
  SemaWaiter** end_ = &first_;
};

// The queue of one address, locked for as long as this lives. Finding it takes
// O(log n) in the number of addresses with waiters. Nothing allocates.
class [[nodiscard]] SemaQueue {
 public:
  // An object has as many lanes, each a queue of its own, as it has bytes.
  explicit SemaQueue(const void* object, int lane = 0)
      : SemaQueue(reinterpret_cast<uintptr_t>(object) + lane) {}
  SemaQueue(const SemaQueue&) = delete;
  SemaQueue& operator=(const SemaQueue&) = delete;
  ~SemaQueue();

  bool empty() const { return front_ == nullptr; }
  bool HasSeveral() const { return !empty() && front_->next_ != front_; }

  // `node` has been in this queue, or in none.
  bool Contains(const SemaWaiter& node) const {
    return node.previous_ != nullptr;
  }

  void PushBack(SemaWaiter& node);
  void PushFront(SemaWaiter& node);

  // For these two, the queue must not be empty.
  const SemaWaiter& front() const { return *front_; }
  SemaWaiter& PopFront();

  // Returns whether `node` was in the queue.
  bool Remove(SemaWaiter& node);

  // Moves every waiter to `woken`, and returns their number.
  size_t WakeAll(WakeList& woken, uint64_t message = 0, RaceEdge edge = {});

  // An object's first waiter calls this. Any waiter that is here already was
  // left behind by a destroyed object at the same address, and must not take
  // the new object's wake-ups. They sleep on, as a leaked goroutine does in Go.
  void DropStaleWaiters() {
    while (!empty()) PopFront().message = kDropped;
  }

  // For a lock, which must be aligned to eight bytes; see `HolderAwaitedBy`.
  // Says that `node`, which is queued and has its `waiter`, waits for `holder`.
  // So do the others in the queue.
  void NoteLockWait(SemaWaiter& node, HolderTag holder);
  // The lock has changed hands, or is about to.
  void SetHolder(std::optional<HolderTag> holder) {
    if (!empty()) front_->holder_ = holder;
  }
  // Gives up if the queue stays locked, perhaps by a thread that has crashed.
  static std::optional<HolderTag> PeekAtHolder(const void* object, int lane);

 private:
  friend bool SemaPark(SemaWaiter& node, Nanos deadline);

  static constexpr uint64_t kDropped = ~uint64_t{0};

  explicit SemaQueue(uintptr_t key);

  static SemaWaiter** FindLink(uintptr_t key);
  void EnterTree(SemaWaiter& node);
  void LeaveTree();
  void ReplaceFront(SemaWaiter& node);

  const uintptr_t key_;
  SemaBucket& bucket_;
  SemaWaiter* front_;
};

// Parks the owner of `node`, after PrepareToPark and with the queue unlocked.
// Returns false if it left the queue at `deadline`, unseen by any waker.
bool SemaPark(SemaWaiter& node, Nanos deadline = kNever);

// Who holds the lock that a waiter is parked on, for reports.
//
// A Mutex, a write lock and a running Once each carry the number of the
// goroutine that took them. A report may not read it there, because a lock can
// be destroyed under a leaked waiter. So contenders copy the number to the
// lock's queue in the semaphore table, which lasts as long as its waiters do.

struct Waiter;

[[gnu::always_inline]] inline HolderTag CallerAsHolder() {
  return ThisThread().holder;
}

// The id of the goroutine that took the lock for which `waiter` is parked, even
// if that goroutine has ended or the lock is gone; 0 for a plain thread.
// `object` is what the waiter gave PrepareToPark.
//
// Empty for any other wait, for a writer that waits for readers, and while the
// lock is changing hands. It never touches the lock, allocates or waits for
// more than microseconds, so a signal handler may call it.
std::optional<int64_t> HolderAwaitedBy(const Waiter& waiter,
                                       const void* object);
std::optional<int64_t> HolderAwaitedBy(const Goroutine& goroutine);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_WAIT_SEMA_H_
