// Writers compete for a LockWord as they would for a Mutex. Its winner has
// kWriter, which turns new readers away, and waits for the present ones to go.
// The word's upper bits count those:
//
//   kReadersParked  The readers' queue may have waiters. The writer counts them
//                   in before it lets go, so they precede the next writer.
//   kDraining       The writer is waiting for readers to leave.
//   kReader and up  The count. It includes for a moment each reader that is
//                   being turned away.
//
// One more reader may be in the Seat. Holds are anonymous: a reader that leaves
// takes one from the count if it can. If the count is zero it is the only
// reader, so the seat is its own to leave.

#include "gort/sync/rwmutex.h"

#include <cstdint>

#include "absl/base/thread_annotations.h"
#include "gort/internal/base/chaos.h"
#include "gort/internal/base/fatal.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/sema.h"
#include "gort/internal/sched/wait/wait_reason.h"
#include "gort/sync/internal/lock_word.h"
#include "gort/sync/locker.h"

namespace gort::sync {
namespace {

using internal::LockWord;
using internal::SemaQueue;
using internal::SemaWaiter;
using internal::WaitReason;
using internal::WakeList;

constexpr uint32_t kReadersParked = LockWord::kReadersParked;

// Lane 0 is the LockWord's, and lane 3 is kept for seats.
constexpr int kReaderLane = 1;
constexpr int kDrainLane = 2;

void ReadLock(void* mutex) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  static_cast<RWMutex*>(mutex)->RLock();
}

void ReadUnlock(void* mutex) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  static_cast<RWMutex*>(mutex)->RUnlock();
}

}  // namespace

constinit const internal::LockMethods RWMutex::kReaderMethods = {&ReadLock,
                                                                 &ReadUnlock};

void RWMutex::Lock() {
  internal::SchedulePoint(internal::Op::kRWMutexLock, this);
  internal::RaceHidden hidden;
  if (!word_.TryAcquire()) word_.Acquire();
  internal::ChaosPoint();
  if (word_.bits.load() >= kReader || seat_.taken()) {
    AwaitReaders();
  }
  NoteWriter();
}

void RWMutex::NoteWriter() {
  if (seat_.closed() && !seat_.Repay()) seat_.Set(Seat::kFree);
  internal::RaceAcquire(writer_edge());
  internal::RaceAcquire(reader_edge());
  internal::NoteHeld(this, 1);
}

// A wake-up proves nothing: it may come late from a reader that left an earlier
// writer, even of an earlier lock at this address.
void RWMutex::AwaitReaders() {
  for (;;) {
    SemaWaiter node;
    {
      SemaQueue queue(this, kDrainLane);
      if (word_.bits.fetch_or(kDraining) < kReader) break;
      queue.EvictStrangers();
      queue.PushBack(node);
      node.waiter = &PrepareToPark(WaitReason::kRWMutexLock, this);
    }
    SemaPark(node);
  }
  seat_.Close(WaitReason::kRWMutexLock, this);
  word_.bits.fetch_and(~kDraining);
}

bool RWMutex::TryLock() {
  internal::SchedulePoint(internal::Op::kRWMutexTryLock, this);
  internal::RaceHidden hidden;
  uint32_t state = word_.bits.load();
  do {
    if ((state & kWriter) != 0 || state >= kReader || seat_.taken()) {
      return false;
    }
  } while (!word_.bits.compare_exchange_weak(state, state | kWriter));
  if (seat_.taken()) {
    Release();
    return false;
  }
  NoteWriter();
  return true;
}

// Not while the writer still waits for readers.
bool RWMutex::IsWriteLocked() const {
  internal::RaceHidden hidden;
  return (word_.bits.load() & (kWriter | kDraining)) == kWriter;
}

void RWMutex::Unlock() {
  internal::BubblePoint(internal::Op::kRWMutexUnlock, this);
  if (!IsWriteLocked()) internal::Fatal("sync: Unlock of unlocked RWMutex");
  internal::NoteHeld(this, -1);
  internal::RaceRelease(writer_edge());
  internal::GiveWayAfterUnlock(internal::Op::kRWMutexUnlock, this, Release());
}

LockWord::Released RWMutex::Release() {
  internal::RaceHidden hidden;
  // They sleep until the word is released, since any of them may free it.
  WakeList admitted;
  for (;;) {
    if ((word_.bits.load() & kReadersParked) != 0) AdmitReaders(admitted);
    internal::ChaosPoint();
    const LockWord::Released how = word_.Release();
    if (how != LockWord::Released::kRefused) return how;
  }
}

void RWMutex::AdmitReaders(WakeList& admitted) {
  SemaQueue queue(this, kReaderLane);
  const auto readers = static_cast<uint32_t>(queue.WakeAll(admitted));
  word_.bits.fetch_add(readers * kReader - kReadersParked);
}

void RWMutex::CheckRoomForReader(uint32_t state) {
  if (state >= kTooManyReaders) {
    internal::Fatal("sync: too many readers of RWMutex");
  }
}

void RWMutex::RLockSlow() {
  internal::SchedulePoint(internal::Op::kRWMutexRLock, this);
  JoinCount();
  internal::NoteHeld(this, 1);
}

// The caller is in the count, but found a writer. It trades its place there for
// one in the queue, unless that writer has gone.
void RWMutex::AwaitWriter(uint32_t before) {
  CheckRoomForReader(before);
  internal::ChaosPoint();
  SemaWaiter node;
  uint32_t state;
  {
    SemaQueue queue(this, kReaderLane);
    state = word_.bits.load();
    do {
      if ((state & kWriter) == 0) return;
    } while (!word_.bits.compare_exchange_weak(
        state, (state | kReadersParked) - (state >= kReader ? kReader : 0)));
    if ((state & kReadersParked) == 0) queue.EvictStrangers();
    queue.PushBack(node);
    node.waiter = &PrepareToPark(WaitReason::kRWMutexRLock, this);
  }
  FinishDrop(state);
  SemaPark(node);
}

bool RWMutex::TryRLock() {
  internal::SchedulePoint(internal::Op::kRWMutexTryRLock, this);
  {
    internal::RaceHidden hidden;
    uint32_t state = word_.bits.load();
    do {
      if ((state & kWriter) != 0) return false;
      CheckRoomForReader(state);
    } while (!word_.bits.compare_exchange_weak(state, state + kReader));
  }
  internal::RaceAcquire(writer_edge());
  internal::NoteHeld(this, 1);
  return true;
}

void RWMutex::RUnlockSlow() {
  internal::BubblePoint(internal::Op::kRWMutexRUnlock, this);
  internal::NoteHeld(this, -1);
  internal::RaceRelease(reader_edge());
  if (!TryDropReader()) internal::Fatal("sync: RUnlock of unlocked RWMutex");
  internal::GiveWayAfterUnlock(internal::Op::kRWMutexRUnlock, this);
}

// Returns false if there is none.
bool RWMutex::TryDropReader() {
  internal::RaceHidden hidden;
  uint32_t state = word_.bits.load();
  while (state >= kReader &&
         !word_.bits.compare_exchange_weak(state, state - kReader)) {
  }
  if (state < kReader && !seat_.taken()) return false;
  FinishDrop(state);
  return true;
}

// If the reader has left the count, the lock may be gone, and `this` is only a
// name.
void RWMutex::FinishDrop(uint32_t before) {
  if (before < kReader) return seat_.Leave();
  if ((before & kDraining) == 0 || before >= 2 * kReader) return;
  internal::ChaosPoint();
  WakeList writer;
  SemaQueue(this, kDrainLane).WakeAll(writer);
}

}  // namespace gort::sync
