#include "gort/sync/mutex.h"

#include "absl/base/thread_annotations.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/sync/internal/lock_word.h"

namespace gort::sync {

bool Mutex::TryLock() {
  internal::SchedulePoint(internal::Op::kMutexTryLock, this);
  if (!TryAcquire()) return false;
  internal::NoteHeld(this, 1);
  return true;
}

void Mutex::LockSlow() {
  internal::SchedulePoint(internal::Op::kMutexLock, this);
  LockBefore(internal::kNever);
}

bool Mutex::LockWithin(internal::Nanos timeout) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  internal::GiveWayIfDue();
  return TryLock() ||
         (timeout > 0 && LockBefore(internal::DeadlineAfter(timeout)));
}

bool Mutex::LockBefore(internal::Nanos deadline) {
  internal::RaceHidden hidden;
  if (!word_.Acquire(internal::WaitReason::kMutexLock, deadline)) return false;
  internal::RaceAcquire(this);
  internal::NoteHeld(this, 1);
  return true;
}

void Mutex::PrepareToUnlock() {
  internal::RaceHidden hidden;
  if (!word_.locked()) internal::Fatal("sync: unlock of unlocked mutex");
  internal::NoteHeld(this, -1);
  internal::RaceRelease(this);
}

void Mutex::UnlockSlow() {
  internal::SchedulePoint(internal::Op::kMutexUnlock, this);
  PrepareToUnlock();
  Release();
}

}  // namespace gort::sync
