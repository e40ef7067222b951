#include "gort/sync/mutex.h"

#include "absl/base/thread_annotations.h"
#include "gort/internal/base/chaos.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/fatal.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/wait/now.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/wait_reason.h"
#include "gort/sync/internal/lock_word.h"

namespace gort::sync {

using internal::LockWord;

// The caller has the word, and may not wait. Returns whether it has the lock.
bool Mutex::TrySettle() {
  internal::ChaosPoint();
  if (!seat_.TryClose()) {
    word_.Release();
    return false;
  }
  MoveToSeat();
  return true;
}

// Trades the word for the seat, if that has been earned and nobody needs
// waking.
void Mutex::MoveToSeat() {
  if (seat_.Repay() || internal::InBubble()) return;
  seat_.Set(Seat::kTaken);
  internal::ChaosPoint();
  if (!word_.TryReleaseQuietly()) seat_.Set(Seat::kClosed);
}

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
  return TryLock() ||
         (timeout > 0 && LockBefore(internal::DeadlineAfter(timeout)));
}

bool Mutex::LockBefore(internal::Nanos deadline) {
  internal::RaceHidden hidden;
  // An open seat means short holds, and a word that is there for the taking:
  // two busy users would trade the lock, and its cache line, at every turn.
  if (!seat_.closed() && !internal::InBubble()) {
    internal::StandBack();
  }
  if (!word_.Acquire(deadline)) return false;
  internal::ChaosPoint();
  if (!seat_.Close(internal::WaitReason::kMutexLock, this, deadline)) {
    word_.Release();
    return false;
  }
  MoveToSeat();
  internal::RaceAcquire(this);
  internal::NoteHeld(this, 1);
  return true;
}

void Mutex::PrepareToUnlock() {
  bool held;
  {
    internal::RaceHidden hidden;
    held = seat_.taken() || (seat_.closed() && word_.locked());
  }
  if (!held) internal::Fatal("sync: unlock of unlocked mutex");
  internal::NoteHeld(this, -1);
  internal::RaceRelease(this);
}

LockWord::Released Mutex::Release() {
  internal::RaceHidden hidden;
  if (seat_.closed()) return word_.Release();
  seat_.Leave();
  return LockWord::Released::kUnlocked;
}

void Mutex::UnlockSlow() {
  internal::BubblePoint(internal::Op::kMutexUnlock, this);
  PrepareToUnlock();
  internal::GiveWayAfterUnlock(internal::Op::kMutexUnlock, this, Release());
}

}  // namespace gort::sync
