// The compare-and-swap that brings the counter to zero is its caller's last
// touch, and a woken waiter does not touch the group at all: the first to see
// zero may free it.
//
// Yet a waiter must notice if the group is reused before it returns. So each
// release of waiters has a number, its round, and a group that is raised after
// one posts that number outside itself until it is back at zero.

#include "gort/sync/wait_group.h"

#include <atomic>
#include <cstdint>
#include <iterator>

#include "gort/internal/base/chaos.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/sema.h"
#include "gort/internal/sched/wait/timer.h"

namespace gort::sync {
namespace {

// A newer round may overwrite a notice. As in Go, reuse can go unnoticed.
constinit std::atomic<uint64_t> reuse_notices[256];
constinit std::atomic<uint64_t> rounds = 0;

// Never zero, which means no notice.
uint64_t NewRound() { return rounds.fetch_add(1) + 1; }

std::atomic<uint64_t>& NoticeFor(uint64_t round) {
  return reuse_notices[round % std::size(reuse_notices)];
}

void TakeDownNotice(uint64_t round) {
  NoticeFor(round).compare_exchange_strong(round, 0);
}

}  // namespace

WaitGroup::~WaitGroup() {
  // Relaxed: whoever may destroy the group has seen its counter reach zero.
  const uint64_t state = state_.load(std::memory_order_relaxed);
  const bool has_members = state % kOne >= kMember;
  if ((!has_members && Counter(state) <= 0) || internal::ProcessIsExiting() ||
      internal::InFailedBubble()) {
    return;
  }
  internal::Fatal(has_members
                      ? "sync: WaitGroup destroyed while goroutines that it "
                        "started are running"
                      : "sync: WaitGroup destroyed while its counter is above "
                        "zero");
}

void WaitGroup::ChangeSlow(uint64_t delta) {
  internal::SchedulePoint(Counter(delta) < 0 ? internal::Op::kWaitGroupDone
                                             : internal::Op::kWaitGroupAdd,
                          this);
  const uint32_t bubble =
      internal::InBubble() ? internal::CurrentBubbleId() : 0;
  uint64_t after;
  for (bool changed = false; !changed;) {
    internal::RaceHidden hidden;
    const uint64_t state = state_.load();
    after = (state + delta) | BubbleFlag(state, bubble);
    internal::ChaosPoint();
    changed =
        Counter(after) == 0 ? TryFinish(state, after) : TryRaise(state, after);
  }
  internal::NoteHeld(this, Counter(after) - Counter(after - delta),
                     internal::Hold::kCount);
  if (Counter(after) < 0) {
    internal::ThrowPanic("sync: negative WaitGroup counter");
  }
}

// A group belongs to the bubble, if any, that raised it from zero.
uint64_t WaitGroup::BubbleFlag(uint64_t state, uint32_t bubble) {
  if (Counter(state) == 0) {
    if (bubble != 0) bubble_.store(bubble);
  } else if (((state & kBubbled) != 0) != (bubble != 0)) {
    internal::Fatal(
        "sync: WaitGroup.Add called from inside and outside synctest bubble");
  } else if (bubble != 0 && bubble_.load() != bubble) {
    internal::Fatal(
        "sync: WaitGroup.Add called from multiple synctest bubbles");
  }
  return bubble != 0 ? kBubbled : 0;
}

// For any change that does not end at zero.
bool WaitGroup::TryRaise(uint64_t state, uint64_t after) {
  if (Counter(state) == 0 && (state & kReleased) != 0) {
    const uint64_t round = round_.load();
    NoticeFor(round).store(round);
  }
  return state_.compare_exchange_strong(state, after);
}

bool WaitGroup::TryFinish(uint64_t state, uint64_t after) {
  if ((state & kReleased) != 0) TakeDownNotice(round_.load());
  after &= ~kBubbled;
  if ((state & kWaiters) == 0) {
    return state_.compare_exchange_strong(state, after);
  }
  const uint64_t round = NewRound();
  internal::WakeList woken;
  internal::SemaQueue queue(this);
  if (state_.load() != state) return false;
  // Relaxed: published by the compare-and-swap, which its readers have seen.
  round_.store(round, std::memory_order_relaxed);
  if (!state_.compare_exchange_strong(state, (after | kReleased) - kWaiters)) {
    return false;
  }
  queue.WakeAll(woken, round);
  return true;
}

bool WaitGroup::WaitWithin(internal::Nanos timeout) {
  internal::SchedulePoint(internal::Op::kWaitGroupWait, this);
  internal::RaceHidden hidden;
  if (Counter(state_.load()) != 0) {
    if (timeout <= 0) return false;
    const bool timed = timeout != internal::kNever;
    if (!AwaitZero(timed ? internal::DeadlineAfter(timeout) : timeout)) {
      return false;
    }
  }
  internal::RaceAcquire(this);
  return true;
}

bool WaitGroup::AwaitZero(internal::Nanos deadline) {
  internal::ChaosPoint();
  internal::SemaWaiter node;
  {
    internal::SemaQueue queue(this);
    uint64_t state = state_.load();
    do {
      if (Counter(state) == 0) return true;
    } while (!state_.compare_exchange_weak(state, state | kWaiters));
    if ((state & kWaiters) == 0) queue.DropStaleWaiters();
    queue.PushBack(node);
    node.waiter = &PrepareToPark(internal::WaitReason::kWaitGroupWait, this);
  }
  if (!SemaPark(node, deadline)) return false;
  if (NoticeFor(node.message).load() == node.message) {
    internal::ThrowPanic(
        "sync: WaitGroup is reused before previous Wait has returned");
  }
  return true;
}

}  // namespace gort::sync
