#include "gort/sync/internal/pool_core.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "gort/internal/base/chaos.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/fence.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/pin.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/sema.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/sync/internal/lock_word.h"

namespace gort::internal {
namespace {

using Objects = std::vector<void*>;

// After Main has returned, a sweep that was under way never ends.
constexpr Nanos kPatienceAtExit = 100 * kMillisecond;

// The pools that have asked for a sweep. It is guarded by the SemaQueue of its
// own address, in which the destructor of a pool waits for a sweep to end.
struct Sweeps {
  List<PoolCore> lists[2];
  int open = 0;  // The list that takes requests; a pass empties the other.
  const Goroutine* sweeper = nullptr;  // Set during a pass.
  const PoolCore* in_sweep = nullptr;
};
constinit Sweeps sweeps;

void* PopOrNull(Objects& objects) {
  if (objects.empty()) return nullptr;
  void* const object = objects.back();
  objects.pop_back();
  return object;
}

void MoveAll(Objects& from, Objects& to) {
  to.insert(to.end(), from.begin(), from.end());
  from = Objects();
}

}  // namespace

template <typename Fn>
void PoolCore::ForEachCache(Fn fn) {
  for (int segment = 0; segment < kSegments; ++segment) {
    Cache* const caches = segments_[segment].load();
    if (caches != nullptr) std::for_each_n(caches, 1 << segment, fn);
  }
}

PoolCore::~PoolCore() {
  // The last user may have got an object from a Put that has yet to return.
  if (!ProcessIsExiting()) const LockWordHolder pass(lock_);
  CancelSweep();
  Objects all;
  {
    RaceHidden hidden;
    ForEachCache([&](Cache& cache) {
      all.insert(all.end(), cache.objects, cache.objects + cache.size);
    });
    for (auto& segment : segments_) delete[] segment.load();
    for (Objects* some : {&depot_, &bubble_stock_, &stale_})
      MoveAll(*some, all);
  }
  Destroy(all, deleter_);
}

void* PoolCore::GetSlow() {
  SchedulePoint(Op::kPoolGet, this);
  RaceHidden hidden;
  LockWordHolder hold(lock_);
  if (InBubble()) return PopOrNull(BubbleStock());
  if (!depot_.empty()) MakeCache();
  const Visit cache(*this);
  if (!cache) return TakeFromDepot();
  if (cache->size == 0) {
    cache->size = std::min<size_t>(kBatch, depot_.size());
    for (uint32_t i = cache->size; i > 0; --i) {
      cache->objects[i - 1] = TakeFromDepot();
    }
  }
  return cache->size == 0 ? nullptr : cache->objects[--cache->size];
}

void PoolCore::PutSlow(void* object) {
  SchedulePoint(Op::kPoolPut, this);
  RaceHidden hidden;
  LockWordHolder hold(lock_);
  if (InBubble()) return BubbleStock().push_back(object);
  RequestSweep();
  MakeCache();
  // Nothing may allocate during the visit.
  if (depot_.capacity() < depot_.size() + kBatch) {
    depot_.reserve(2 * depot_.size() + kBatch);
  }
  const Visit cache(*this);
  if (!cache) return depot_.push_back(object);
  if (cache->size == kCacheSize) {
    void** const objects = cache->objects;
    depot_.insert(depot_.end(), objects, objects + kBatch);
    std::copy(objects + kBatch, objects + kCacheSize, objects);
    cache->size -= kBatch;
  }
  cache->objects[cache->size++] = object;
}

void PoolCore::MakeCache() {
  const int slot = Pinned().slot();
  if (slot < 0 || CacheOf(slot) != nullptr) return;
  const int segment = std::bit_width(static_cast<unsigned>(slot + 1)) - 1;
  segments_[segment].store(new Cache[size_t{1} << segment]);
}

void* PoolCore::TakeFromDepot() {
  void* const object = PopOrNull(depot_);
  unused_ = std::min(unused_, depot_.size());
  return object;
}

std::vector<void*>& PoolCore::BubbleStock() {
  if (bubble_ != CurrentBubbleId() && !bubble_stock_.empty()) {
    MoveAll(bubble_stock_, stale_);
    RequestSweep();  // The pool has outlived a bubble, so is on none's stack.
  }
  bubble_ = CurrentBubbleId();
  return bubble_stock_;
}

// Empties the caches that nobody visited since the last sweep. Returns whether
// any other may hold objects, now or when a visit that is under way ends.
bool PoolCore::DrainIdleCaches(Objects& unused) {
  bool any_active = false;
  draining_.store(true);
  HeavyFence();
  ChaosPoint();
  ForEachCache([&](Cache& cache) {
    Activity activity = cache.activity.load();
    if (activity == Activity::kIdle) {
      unused.insert(unused.end(), cache.objects, cache.objects + cache.size);
      cache.size = 0;
      return;
    }
    any_active = true;
    activity = Activity::kVisited;
    cache.activity.compare_exchange_strong(activity, Activity::kIdle);
  });
  draining_.store(false);
  return any_active;
}

// The objects are destroyed last, since one of them may own the pool.
void PoolCore::Sweep() {
  const Deleter deleter = deleter_;
  Objects unused;
  {
    RaceHidden hidden;
    LockWordHolder hold(lock_);
    const auto in_use = depot_.begin() + static_cast<ptrdiff_t>(unused_);
    unused.assign(depot_.begin(), in_use);
    depot_ = Objects(in_use, depot_.end());
    unused_ = depot_.size();
    MoveAll(stale_, unused);
    if (DrainIdleCaches(unused) || !depot_.empty()) RequestSweep();
  }
  Destroy(unused, deleter);
}

void PoolCore::Destroy(const Objects& objects, Deleter deleter) {
  for (void* const object : objects) {
    RaceAcquire(object);
    deleter(object);
  }
}

// The caller holds `lock_`. The pool must be sure to be destroyed, which one on
// the stack of a goroutine in a bubble is not.
void PoolCore::RequestSweep() {
  if (sweep_requested_) return;
  RaceRelease(&links);  // Its construction precedes the sweep.
  const SemaQueue lock(&sweeps);
  sweep_requested_ = ever_requested_ = true;
  list_ = sweeps.open;
  sweeps.lists[list_].PushBack(*this);
  background_task = &SweepAll;
}

// Afterwards no sweep of this pool is running, unless that is the caller.
void PoolCore::CancelSweep() {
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

// Ends the last sweep and begins the next, or ends the pass.
PoolCore* PoolCore::NextToSweep() {
  WakeList destructors;
  SemaQueue queue(&sweeps);
  queue.WakeAll(destructors);
  PoolCore* const next = sweeps.lists[1 - sweeps.open].PopFront();
  sweeps.in_sweep = next;
  if (next == nullptr) {
    sweeps.sweeper = nullptr;
  } else {
    next->sweep_requested_ = false;
  }
  return next;
}

// One pass. If the last is still running, this one is put off.
void PoolCore::SweepAll() {
  {
    const SemaQueue lock(&sweeps);
    if (sweeps.sweeper != nullptr) return background_task.store(&SweepAll);
    sweeps.sweeper = ThisThread().goroutine;
    sweeps.open = 1 - sweeps.open;
  }
  while (PoolCore* const next = NextToSweep()) {
    const void* const edge = &next->list_;  // The pool may not survive.
    RaceAcquire(&next->links);
    next->Sweep();
    RaceRelease(edge);
  }
}

}  // namespace gort::internal
