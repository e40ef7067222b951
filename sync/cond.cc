// A waiter's ticket is its node in the semaphore table, queued before L is
// unlocked. A waker and a time-out both take the node out under the queue's
// lock, so exactly one of them ends the wait. Once it is queued, a waiter does
// not touch the Cond again.

#include "gort/sync/cond.h"

#include <atomic>
#include <memory>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/cleanup/cleanup.h"
#include "gort/internal/base/chaos.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/sema.h"
#include "gort/sync/locker.h"
#include "gort/sync/mutex.h"

namespace gort::sync {
namespace {

using internal::Nanos;
using internal::SemaQueue;
using internal::SemaWaiter;

void Prepare(SemaWaiter& node, const Cond* cond) {
  node.waiter =
      &PrepareToPark(internal::WaitReason::kCondWait, cond, /*durable=*/true);
}

}  // namespace

bool Cond::WaitUntil(Nanos deadline) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  internal::SchedulePoint(internal::Op::kCondWait, this);
  const Locker locker = L;
  Mutex* const mutex = locker.GetIf<Mutex>();
  // A bubble that ends the wait does it by Goexit, and the caller's guard then
  // expects the lock too.
  absl::Cleanup on_throw = [&locker] {
    if (internal::InFailedBubble()) locker.Lock();
  };
  const bool woken = mutex != nullptr ? UnlockAndPark(*mutex, deadline)
                                      : UnlockAndPark(locker, deadline);
  std::move(on_throw).Cancel();
  locker.Lock();
  return woken;
}

// A Mutex can be released while pinned, so one visit to the queue is enough.
bool Cond::UnlockAndPark(Mutex& mutex, Nanos deadline) {
  mutex.PrepareToUnlock();
  internal::RaceHidden hidden;
  SemaWaiter node;
  {
    SemaQueue queue(this);
    Enqueue(queue, node);
    Prepare(node, this);
  }
  internal::ChaosPoint();
  mutex.Release();
  const bool woken = SemaPark(node, deadline);
  node.edge.Join();
  return woken;
}

// Any other Unlock is user code, which may block or throw.
bool Cond::UnlockAndPark(Locker locker, Nanos deadline) {
  // A bubble may free this stack inside Unlock, with no chance to withdraw.
  const auto on_heap =
      internal::InBubble() ? std::make_unique<SemaWaiter>() : nullptr;
  SemaWaiter on_stack;
  SemaWaiter& node = on_heap != nullptr ? *on_heap : on_stack;
  {
    SemaQueue queue(this);
    Enqueue(queue, node);
  }
  try {
    locker.Unlock();
  } catch (...) {
    SemaQueue(this).Remove(node);
    throw;
  }
  internal::ChaosPoint();
  internal::RaceHidden hidden;
  {
    SemaQueue queue(this);
    if (queue.Contains(node)) Prepare(node, this);
  }
  const bool woken = node.waiter == nullptr || SemaPark(node, deadline);
  node.edge.Join();
  return woken;
}

void Cond::Enqueue(SemaQueue& queue, SemaWaiter& node) {
  if (!MayHaveWaiters()) {
    queue.DropStaleWaiters();
    awaited_.store(true, std::memory_order_relaxed);  // See MayHaveWaiters.
  }
  queue.PushBack(node);
}

void Cond::Wake(Whom whom) {
  internal::RaceEdge edge;
  edge.Capture();
  internal::WakeList woken;
  SemaQueue queue(this);
  if (whom == Whom::kAll) {
    queue.WakeAll(woken, /*message=*/0, edge);
  } else if (!queue.empty()) {
    SemaWaiter& first = queue.PopFront();
    first.edge = edge;
    woken.Add(first);
  }
  // Relaxed: the queue's lock orders it before any waiter's return.
  if (queue.empty()) awaited_.store(false, std::memory_order_relaxed);
}

}  // namespace gort::sync
