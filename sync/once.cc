#include "gort/sync/once.h"

#include <cstdint>

#include "gort/internal/base/chaos.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/sema.h"

namespace gort::sync {

bool Once::Begin() {
  internal::SchedulePoint(internal::Op::kOnceDo, this);
  internal::RaceHidden hidden;
  uint64_t state = 0;
  if (!state_.compare_exchange_strong(state,
                                      kRunning | internal::CallerAsHolder())) {
    if (state != kDone) AwaitFinish();
    internal::RaceAcquire(this);
    return false;
  }
  internal::NoteHeld(this, 1);
  return true;
}

void Once::AwaitFinish() {
  internal::ChaosPoint();
  internal::SemaWaiter node;
  {
    internal::SemaQueue queue(this);
    uint64_t state = state_.load();
    do {
      if (state == kDone) return;
    } while (!state_.compare_exchange_weak(state, state | kAwaited));
    if ((state & kAwaited) == 0) queue.DropStaleWaiters();
    queue.PushBack(node);
    node.waiter = &PrepareToPark(internal::WaitReason::kOnceDo, this);
    queue.NoteLockWait(node, static_cast<internal::HolderTag>(state));
  }
  SemaPark(node);
}

// Writing kDone is the last touch. With waiters it happens under the queue's
// lock, so that a new object at this address cannot have joined them.
void Once::Finish() {
  internal::NoteHeld(this, -1);
  internal::RaceRelease(this);
  internal::RaceHidden hidden;
  uint64_t state = state_.load() & ~kAwaited;
  if (state_.compare_exchange_strong(state, kDone)) return;
  internal::ChaosPoint();
  internal::WakeList woken;
  internal::SemaQueue queue(this);
  state_.store(kDone);
  queue.WakeAll(woken);
}

}  // namespace gort::sync
