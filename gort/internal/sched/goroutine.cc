#include "gort/internal/sched/goroutine.h"

#include <new>

#include "gort/internal/base/fence.h"
#include "gort/internal/base/os.h"
#include "gort/internal/sched/pin.h"
#include "gort/internal/sched/stack/stack.h"

namespace gort::internal {
namespace {

constinit Depot<Goroutine> depot;
constinit std::atomic<int64_t> next_id = kMainGoroutineId + 1;
constinit SpinLock barrier_lock;

Batch<Goroutine> MapSlab() {
  auto* slab =
      new (MapPages(sizeof(GoroutineSlab), "goroutines")) GoroutineSlab;
  AddLeakRoot(slab, sizeof(GoroutineSlab));
  slab->next = goroutine_slabs;
  while (!goroutine_slabs.compare_exchange_weak(slab->next, slab)) {
  }
  Batch<Goroutine> batch;
  for (size_t i = slab->goroutines.size(); i-- > 0;) {
    Goroutine& goroutine = slab->goroutines[i];
    goroutine.task.owner = &goroutine;
    batch.Push(goroutine);
  }
  return batch;
}

}  // namespace

constinit std::atomic<GoroutineSlab*> goroutine_slabs = nullptr;
constinit SharedGoroutineCache shared_goroutine_cache;
constinit std::atomic<uint8_t> ResumptionBarrier::state_ = 0;

void GoroutineCache::Put(Goroutine& goroutine) { free_.Put(goroutine, depot); }

Goroutine& GoroutineCache::Refill() {
  const Batch<Goroutine> batch = depot.Take();
  free_.Refill(batch.head != nullptr ? batch : MapSlab());
  return *free_.Take();
}

// The first blocks are small, so that small programs have small ids.
void GoroutineCache::ReserveIds() {
  const int64_t count = id_limit_ < 4096 ? 16 : 1024;
  next_id_ = next_id.fetch_add(count);
  id_limit_ = next_id_ + count;
}

int64_t GoroutineIdLimit() { return next_id; }

void ForEachGoroutine(absl::FunctionRef<void(Goroutine&)> visit) {
  const RaceHidden hidden;
  for (GoroutineSlab* slab = goroutine_slabs; slab != nullptr;
       slab = slab->next) {
    for (Goroutine& goroutine : slab->goroutines) {
      if (goroutine.status() > GoroutineStatus::kIdle) visit(goroutine);
    }
  }
}

ResumptionBarrier::ResumptionBarrier() {
  Pin(ThisThread());
  barrier_lock.Lock();
  state_ |= kRaised;
  HeavyFence();
}

ResumptionBarrier::~ResumptionBarrier() {
  state_ &= static_cast<uint8_t>(~kRaised);
  barrier_lock.Unlock();
  Unpin(ThisThread());
}

void ResumptionBarrier::RaiseForGood() {
  state_ |= kRaisedForGood;
  // A refusal may be what is being reported.
  static_cast<void>(TryHeavyFence());
}

void ResumptionBarrier::CheckGuards() {
  RequireFence();
  HeavyFence();
}

void ResumptionBarrier::PassSlow(Goroutine& goroutine, void* sp) {
  Wait(&goroutine.context, sp);
  EnsureGuard(*goroutine.stack);
}

void ResumptionBarrier::Wait(Context* context, void* sp) {
  FullFence();
  if ((state_ & (kRaised | kRaisedForGood)) == 0) return;
  if (context != nullptr) context->sp = sp;
  if (const SpinLockHolder wait(barrier_lock); context != nullptr) {
    context->sp = nullptr;
  }
  if ((state_ & kRaisedForGood) == 0) return;
  if (context != nullptr) context->sp = sp;
  for (;;) Note().SleepUntil(kNever);
}

}  // namespace gort::internal
