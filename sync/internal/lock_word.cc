#include "gort/sync/internal/lock_word.h"

#include <cstdint>
#include <optional>

#include "gort/internal/base/arch.h"
#include "gort/internal/base/chaos.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/sched/wait/now.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/sema.h"
#include "gort/internal/sched/wait/wait_reason.h"

namespace gort::internal {
namespace {

constexpr uint32_t kLocked = LockWord::kLocked;
constexpr uint32_t kWaiters = LockWord::kWaiters;
constexpr uint32_t kWoken = LockWord::kWoken;
constexpr uint32_t kStarving = LockWord::kStarving;

constexpr Nanos kStarvation = kMillisecond;

constexpr int kSpinRounds = 4;
constexpr int kPausesPerRound = 32;

// A waker's message: the lock is yours.
constexpr uint64_t kHeir = 1;

// One call of Acquire.
class Contender {
 public:
  explicit Contender(LockWord& word) : word_(word) {}

  bool Acquire(Nanos deadline) {
    while (!TryTake() && !Spin()) {
      const Nanos now = Now();
      if (now >= deadline) {
        if (MarkWhileLocked(0)) return false;
        continue;
      }
      SemaWaiter node;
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
    return waiting_since_ && now - *waiting_since_ > kStarvation;
  }

  bool TryTake() {
    for (uint32_t state = word_.bits.load(); (state & kLocked) == 0;) {
      if (word_.bits.compare_exchange_weak(state, state + kLocked - woken_)) {
        return true;
      }
    }
    return false;
  }

  // Returns whether it took the lock.
  bool Spin() {
    for (int round = 0; round < kSpinRounds; ++round) {
      if (InBubble() || !CanSpin()) break;
      uint32_t state = word_.bits.load();
      if ((state & kStarving) != 0) break;
      if ((state & (kWaiters | kWoken)) == kWaiters &&
          word_.bits.compare_exchange_strong(state, state | kWoken)) {
        woken_ = kWoken;
      }
      StandBack();
      if (TryTake()) return true;
    }
    return false;
  }

  // Sets `flags` and gives up kWoken, provided that there is a holder to see
  // it. Returns the state before.
  std::optional<uint32_t> MarkWhileLocked(uint32_t flags) {
    ChaosPoint();
    for (uint32_t state = word_.bits.load(); (state & kLocked) != 0;) {
      if (word_.bits.compare_exchange_weak(state, (state | flags) - woken_)) {
        woken_ = 0;
        return state;
      }
    }
    return std::nullopt;
  }

  // Fails if the lock is free. One who has waited before keeps the front.
  bool Enqueue(SemaWaiter& node, Nanos now) {
    SemaQueue queue(&word_);
    const auto before =
        MarkWhileLocked(Starved(now) ? kWaiters | kStarving : kWaiters);
    if (!before) return false;
    if ((*before & kWaiters) == 0) queue.EvictStrangers();
    if (waiting_since_) {
      queue.PushFront(node);
    } else {
      queue.PushBack(node);
      waiting_since_ = now;
    }
    node.waiter = &PrepareToPark(WaitReason::kMutexLock, &word_);
    return true;
  }

  LockWord& word_;
  uint32_t woken_ = 0;  // kWoken, while the bit is ours to clear.
  std::optional<Nanos> waiting_since_;
};

// The state after a release that wakes the front of `queue`, if there is one.
uint32_t AfterWaking(uint32_t state, const SemaQueue& queue) {
  if (queue.empty()) {
    state -= kLocked;
  } else if ((state & kStarving) == 0) {
    state += kWoken - kLocked;
  }
  return queue.HasSeveral() ? state : state & ~(kWaiters | kStarving);
}

}  // namespace

bool LockWord::Acquire(Nanos deadline) {
  return Contender(*this).Acquire(deadline);
}

LockWord::Released LockWord::Release() {
  if (TryReleaseQuietly()) return Released::kUnlocked;
  ChaosPoint();
  WakeList woken;
  SemaQueue queue(this);
  uint32_t state = bits.load();
  do {
    if ((state & kReadersParked) != 0) return Released::kRefused;
    ChaosPoint();
  } while (!bits.compare_exchange_weak(state, NobodyToWake(state)
                                                  ? state - kLocked
                                                  : AfterWaking(state, queue)));
  if (NobodyToWake(state) || queue.empty()) return Released::kUnlocked;

  SemaWaiter& first = queue.PopFront();
  woken.Add(first);
  if ((state & kStarving) == 0) return Released::kUnlocked;
  first.message = kHeir;
  return Released::kHandedOver;
}

void StandBack() {
  for (int i = 0; i < kPausesPerRound; ++i) CpuRelax();
}

void GiveWayAfterUnlock(Op operation, const void* object,
                        LockWord::Released how) {
  if (InBubble()) return;  // It had its say on entry.
  if (how == LockWord::Released::kHandedOver) {
    Yield();
  } else {
    SchedulePoint(operation, object);
  }
}

}  // namespace gort::internal
