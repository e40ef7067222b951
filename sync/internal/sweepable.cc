#include "gort/sync/internal/sweepable.h"

#include "gort/internal/base/clock.h"
#include "gort/internal/base/list.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/sema.h"
#include "gort/internal/sched/wait/timer.h"

namespace gort::internal {
namespace {

// After Main has returned, a sweep that was under way never ends.
constexpr Nanos kPatienceAtExit = 100 * kMillisecond;

// Guarded by the SemaQueue of its own address, in which destructors wait.
struct SweepLists {
  List<Sweepable> lists[2];
  int open = 0;  // The list that takes requests; a pass empties the other.
  const Goroutine* sweeper = nullptr;  // Set during a pass.
  const Sweepable* in_sweep = nullptr;
};
constinit SweepLists sweeps;

}  // namespace

void Sweepable::ScheduleSweep() {
  const RaceHidden hidden;
  background_task = &SweepAll;
}

void Sweepable::Enlist() {
  RaceRelease(&links);  // Its construction precedes Sweep.
  {
    SemaQueue lock(&sweeps);
    if (requested_.exchange(true)) return;
    ever_requested_ = true;
    list_ = sweeps.open;
    sweeps.lists[list_].PushBack(*this);
  }
  ScheduleSweep();
}

void Sweepable::CancelSweep() {
  RaceHidden hidden;
  if (!ever_requested_) return;
  for (bool patient = true;;) {
    const Nanos deadline =
        ProcessIsExiting() ? DeadlineAfter(kPatienceAtExit) : kNever;
    SemaWaiter node;
    {
      SemaQueue queue(&sweeps);
      sweeps.lists[list_].Remove(*this);
      if (!patient || sweeps.in_sweep != this ||
          sweeps.sweeper == ThisThread().goroutine) {
        break;
      }
      queue.PushBack(node);
      node.waiter = &PrepareToPark(WaitReason::kSemacquire, this);
    }
    patient = SemaPark(node, deadline);
  }
  RaceAcquire(&list_);
}

// Ends the last visit and begins the next, or ends the pass.
Sweepable* Sweepable::NextToSweep() {
  WakeList destructors;
  SemaQueue queue(&sweeps);
  queue.WakeAll(destructors);
  Sweepable* const next = sweeps.lists[1 - sweeps.open].PopFront();
  sweeps.in_sweep = next;
  if (next == nullptr) {
    sweeps.sweeper = nullptr;
  } else {
    next->requested_.store(false);
  }
  return next;
}

void Sweepable::SweepAll() {
  bool overlaps;
  {
    SemaQueue lock(&sweeps);
    overlaps = sweeps.sweeper != nullptr;
    if (!overlaps) {
      sweeps.sweeper = ThisThread().goroutine;
      sweeps.open = 1 - sweeps.open;
    }
  }
  if (overlaps) return ScheduleSweep();
  while (Sweepable* const next = NextToSweep()) {
    const void* const edge = &next->list_;
    RaceAcquire(&next->links);
    next->Sweep();
    RaceRelease(edge);
  }
}

}  // namespace gort::internal
