// The queue's record of the holder is right whenever all contenders sleep: a
// release that leaves waiters behind also leaves one contender awake, and that
// one writes the record as it takes the lock, sleeps again or gives up.

#include "gort/sync/internal/lock_word.h"

#include <cstdint>
#include <optional>

#include "gort/internal/base/arch.h"
#include "gort/internal/base/chaos.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/sema.h"
#include "gort/internal/sched/wait/timer.h"

namespace gort::internal {
namespace {

constexpr uint64_t kLocked = LockWord::kLocked;
constexpr uint64_t kWaiters = LockWord::kWaiters;
constexpr uint64_t kWoken = LockWord::kWoken;
constexpr uint64_t kStarving = LockWord::kStarving;
constexpr uint64_t kHold = LockWord::kHold;

constexpr Nanos kStarvation = kMillisecond;

// Each look at a busy lock takes its cache line from the holder, so a contender
// looks seldom: about once a microsecond.
constexpr int kSpinRounds = 4;
constexpr int kPausesPerRound = 32;

// A waker's message: the lock is yours.
constexpr uint64_t kHeir = 1;

// Every node in a LockWord's queue.
struct LockWaiter : SemaWaiter {
  uint64_t hold = 0;  // For a waker that hands the lock over.
};

// One call of Acquire.
class Contender {
 public:
  Contender(LockWord& word, WaitReason reason) : word_(word), reason_(reason) {}

  bool Acquire(Nanos deadline) {
    while (!TryTake() && !Spin()) {
      const Nanos now = Now();
      if (now >= deadline) {
        if (GiveUp()) return false;
        continue;
      }
      LockWaiter node;
      if (!Enqueue(node, now)) continue;
      if (!SemaPark(node, deadline)) return false;
      ChaosPoint();
      if (node.message == kHeir) {
        if (!Starved(Now())) word_.bits.fetch_and(~kStarving);
        break;
      }
      woken_ = kWoken;
    }
    return true;
  }

 private:
  bool Starved(Nanos now) const {
    return waiting_since_ &&
           SaturatingSubtract(now, *waiting_since_) > kStarvation;
  }

  bool TryTake() {
    for (uint64_t state = word_.bits.load(); (state & kLocked) == 0;) {
      if (!word_.bits.compare_exchange_weak(state, (state | hold_) - woken_)) {
        continue;
      }
      if (woken_ != 0 && (state & kWaiters) != 0) {
        SemaQueue(&word_).SetHolder(LockWord::HolderIn(hold_));
      }
      return true;
    }
    return false;
  }

  // Returns whether it took the lock.
  bool Spin() {
    for (int round = 0; round < kSpinRounds; ++round) {
      if (InBubble() || !CanSpin()) break;
      uint64_t state = word_.bits.load();
      if ((state & kStarving) != 0) break;
      if ((state & (kWaiters | kWoken)) == kWaiters &&
          word_.bits.compare_exchange_strong(state, state | kWoken)) {
        woken_ = kWoken;
      }
      for (int i = 0; i < kPausesPerRound; ++i) CpuRelax();
      if (TryTake()) return true;
    }
    return false;
  }

  // Sets `flags` and gives up kWoken, provided that there is a holder to see
  // it. Returns the state before. The queue is locked.
  std::optional<uint64_t> MarkWhileLocked(uint64_t flags) {
    ChaosPoint();
    for (uint64_t state = word_.bits.load(); (state & kLocked) != 0;) {
      if (word_.bits.compare_exchange_weak(state, (state | flags) - woken_)) {
        woken_ = 0;
        return state;
      }
    }
    return std::nullopt;
  }

  // Fails if the lock is free.
  bool GiveUp() {
    SemaQueue queue(&word_);
    const auto before = MarkWhileLocked(0);
    if (before && (*before & kWaiters) != 0) {
      queue.SetHolder(LockWord::HolderIn(*before));
    }
    return before.has_value();
  }

  // Fails if the lock is free. One who has waited before keeps the front.
  bool Enqueue(LockWaiter& node, Nanos now) {
    node.hold = hold_;
    SemaQueue queue(&word_);
    const auto before =
        MarkWhileLocked(Starved(now) ? kWaiters | kStarving : kWaiters);
    if (!before) return false;
    if ((*before & kWaiters) == 0) queue.DropStaleWaiters();
    if (waiting_since_) {
      queue.PushFront(node);
    } else {
      queue.PushBack(node);
      waiting_since_ = now;
    }
    node.waiter = &PrepareToPark(reason_, &word_);
    queue.NoteLockWait(node, LockWord::HolderIn(*before));
    return true;
  }

  LockWord& word_;
  const WaitReason reason_;
  const uint64_t hold_ = LockWord::CallersHold();
  uint64_t woken_ = 0;  // kWoken, while the bit is ours to clear.
  std::optional<Nanos> waiting_since_;
};

// The state after a release from `state`, which wakes the front of `queue` if
// no contender is awake.
uint64_t AfterRelease(uint64_t state, const SemaQueue& queue) {
  uint64_t after = state & ~kHold;
  if (LockWord::NobodyToWake(state)) return after;
  if (!queue.empty()) {
    after |= (state & kStarving) != 0
                 ? static_cast<const LockWaiter&>(queue.front()).hold
                 : kWoken;
  }
  return queue.HasSeveral() ? after : after & ~(kWaiters | kStarving);
}

}  // namespace

bool LockWord::Acquire(WaitReason reason, Nanos deadline) {
  return Contender(*this, reason).Acquire(deadline);
}

bool LockWord::Release() {
  if (TryReleaseQuietly()) return true;
  ChaosPoint();
  WakeList woken;
  SemaQueue queue(this);
  uint64_t state = bits.load();
  do {
    if ((state & kReadersParked) != 0) return false;
    ChaosPoint();
  } while (!bits.compare_exchange_weak(state, AfterRelease(state, queue)));
  if (NobodyToWake(state) || queue.empty()) return true;

  auto& first = static_cast<LockWaiter&>(queue.PopFront());
  woken.Add(first);
  if ((state & kStarving) == 0) {
    queue.SetHolder(std::nullopt);
    return true;
  }
  first.message = kHeir;
  queue.SetHolder(HolderIn(first.hold));
  return true;
}

// Outside a bubble the wait holds on to its thread, because no call of a
// container changes thread. Sysmon sees a long wait as one for a futex, and so
// gives the P to a paused thread first, which is most likely the holder.
void LockWordHolder::Wait() {
  if (InBubble()) {
    word_.Acquire(WaitReason::kMutexLock);
    return;
  }
  Backoff backoff;
  do {
    backoff.Wait();
  } while (word_.locked() || !word_.TryAcquire());
}

}  // namespace gort::internal
