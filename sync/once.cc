#include "gort/sync/once.h"

#include "gort/internal/base/chaos.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/sema.h"
#include "gort/internal/sched/wait/wait_reason.h"

namespace gort::sync {

bool Once::Begin() {
  internal::SchedulePoint(internal::Op::kOnceDo, this);
  State state = State::kNew;
  {
    internal::RaceHidden hidden;
    if (!state_.compare_exchange_strong(state, State::kRunning)) {
      if (state != State::kDone) AwaitFinish();
      internal::RaceAcquire(this);
      return false;
    }
  }
  internal::NoteHeld(this, 1);
  return true;
}

void Once::AwaitFinish() {
  internal::ChaosPoint();
  internal::SemaWaiter node;
  {
    internal::SemaQueue queue(this);
    State state = State::kRunning;
    if (state_.compare_exchange_strong(state, State::kAwaited)) {
      queue.EvictStrangers();
    } else if (state == State::kDone) {
      return;
    }
    queue.PushBack(node);
    node.waiter = &PrepareToPark(internal::WaitReason::kMutexLock, this);
  }
  SemaPark(node);
}

// Writing kDone is the last touch. With waiters it happens under the queue's
// lock, so that a new object at this address cannot have joined them.
void Once::Finish() {
  internal::NoteHeld(this, -1);
  internal::RaceRelease(this);
  internal::RaceHidden hidden;
  State state = State::kRunning;
  if (state_.compare_exchange_strong(state, State::kDone)) return;
  internal::ChaosPoint();
  internal::WakeList woken;
  internal::SemaQueue queue(this);
  state_.store(State::kDone);
  queue.WakeAll(woken);
}

}  // namespace gort::sync
