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
// The writer sets kDraining with its queue locked, and sleeps only if that same
// operation shows readers. So the reader that takes the count to zero later
// sees kDraining, and finds the writer in the queue.

#include "gort/sync/rwmutex.h"

#include <cstdint>

#include "absl/base/thread_annotations.h"
#include "gort/internal/base/chaos.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/sema.h"
#include "gort/sync/internal/lock_word.h"
#include "gort/sync/locker.h"

namespace gort::sync {
namespace {

using internal::LockWord;
using internal::SemaQueue;
using internal::SemaWaiter;
using internal::WaitReason;
using internal::WakeList;

constexpr uint64_t kReadersParked = LockWord::kReadersParked;

// Lane 0 is the LockWord's.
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
  if (!word_.TryAcquire()) word_.Acquire(WaitReason::kRWMutexLock);
  internal::ChaosPoint();
  if (word_.bits.load() >= kReader) AwaitReaders();
  NoteWriter();
}

void RWMutex::NoteWriter() {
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
      queue.DropStaleWaiters();  // Before kDraining lets a reader wake them.
      if (word_.bits.fetch_or(kDraining) < kReader) break;
      queue.PushBack(node);
      node.waiter = &PrepareToPark(WaitReason::kRWMutexLock, this);
    }
    SemaPark(node);
  }
  word_.bits.fetch_and(~kDraining);
}

bool RWMutex::TryLock() {
  internal::SchedulePoint(internal::Op::kRWMutexTryLock, this);
  internal::RaceHidden hidden;
  uint64_t state = word_.bits.load();
  do {
    if ((state & kWriter) != 0 || state >= kReader) return false;
  } while (!word_.bits.compare_exchange_weak(state,
                                             state | LockWord::CallersHold()));
  NoteWriter();
  return true;
}

void RWMutex::Unlock() {
  internal::SchedulePoint(internal::Op::kRWMutexUnlock, this);
  internal::RaceHidden hidden;
  // A writer that still waits for readers does not have the lock.
  if ((word_.bits.load() & (kWriter | kDraining)) != kWriter) {
    internal::Fatal("sync: Unlock of unlocked RWMutex");
  }
  internal::NoteHeld(this, -1);
  internal::RaceRelease(writer_edge());
  // They sleep until the word is released, since any of them may free it.
  WakeList admitted;
  do {
    if ((word_.bits.load() & kReadersParked) != 0) AdmitReaders(admitted);
    internal::ChaosPoint();
  } while (!word_.Release());
}

void RWMutex::AdmitReaders(WakeList& admitted) {
  SemaQueue queue(this, kReaderLane);
  const auto readers = static_cast<uint64_t>(queue.WakeAll(admitted));
  word_.bits.fetch_add(readers * kReader - kReadersParked);
}

void RWMutex::CheckRoomForReader(uint64_t state) {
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
void RWMutex::AwaitWriter(uint64_t before) {
  CheckRoomForReader(before);
  internal::ChaosPoint();
  SemaWaiter node;
  uint64_t state;
  {
    SemaQueue queue(this, kReaderLane);
    state = word_.bits.load();
    do {
      if ((state & kWriter) == 0) return;
    } while (!word_.bits.compare_exchange_weak(
        state, (state | kReadersParked) - (state >= kReader ? kReader : 0)));
    if ((state & kReadersParked) == 0) queue.DropStaleWaiters();
    queue.PushBack(node);
    node.waiter = &PrepareToPark(WaitReason::kRWMutexRLock, this);
    queue.NoteLockWait(node, LockWord::HolderIn(state));
  }
  WakeWriterIfLast(state);
  SemaPark(node);
}

bool RWMutex::TryRLock() {
  internal::SchedulePoint(internal::Op::kRWMutexTryRLock, this);
  internal::RaceHidden hidden;
  uint64_t state = word_.bits.load();
  do {
    if ((state & kWriter) != 0) return false;
    CheckRoomForReader(state);
  } while (!word_.bits.compare_exchange_weak(state, state + kReader));
  internal::RaceAcquire(writer_edge());
  internal::NoteHeld(this, 1);
  return true;
}

void RWMutex::RUnlockSlow() {
  internal::SchedulePoint(internal::Op::kRWMutexRUnlock, this);
  internal::NoteHeld(this, -1);
  LeaveCount();
}

void RWMutex::FinishLeaving(uint64_t before) {
  if (before >= kReader) return WakeWriterIfLast(before);
  // A bubble survives the error, and so may the lock.
  word_.bits.fetch_add(kReader);
  internal::Fatal("sync: RUnlock of unlocked RWMutex");
}

// The reader has left the count, so the lock may be gone: `this` is only a
// name.
void RWMutex::WakeWriterIfLast(uint64_t before) {
  if ((before & kDraining) == 0 || before >= 2 * kReader) return;
  internal::ChaosPoint();
  WakeList writer;
  SemaQueue(this, kDrainLane).WakeAll(writer);
}

}  // namespace gort::sync
