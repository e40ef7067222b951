#include "gort/sync/internal/seat.h"

#include <atomic>
#include <cstdint>

#include "absl/cleanup/cleanup.h"
#include "gort/internal/base/arch.h"
#include "gort/internal/base/chaos.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/fence.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/sema.h"
#include "gort/internal/sched/wait/wait_reason.h"

namespace gort::internal {
namespace {

// A small part of what the fence would cost, so it is worth it even on one P.
constexpr int kPausesBeforeSleep = 64;

// Locks are aligned to four bytes and no other kind uses this lane, so a
// wake-up that comes after a seat is freed can reach only another seat's
// sleeper.
constexpr int kLane = 3;

}  // namespace

constinit std::atomic<uint32_t> Seat::sleepers_[kSleeperCounts];

void Seat::WakeSleeper(const Seat* seat) {
  ChaosPoint();
  WakeList sleeper;
  SemaQueue(seat, kLane).WakeAll(sleeper);
}

bool Seat::Close(WaitReason reason, const void* lock, Nanos deadline) {
  for (int pauses = 0; !TryClose(); ++pauses) {
    if (pauses == kPausesBeforeSleep || InBubble()) {
      return SleepAndClose(reason, lock, deadline);
    }
    CpuRelax();
  }
  return true;
}

// A wake-up proves nothing: the seat may have been taken again.
bool Seat::SleepAndClose(WaitReason reason, const void* lock, Nanos deadline) {
  std::atomic<uint32_t>& sleepers = SleepersNear(this);
  sleepers.fetch_add(1);
  const absl::Cleanup awake = [&sleepers] { sleepers.fetch_sub(1); };
  // Now either we see the seat left, or its holder will see the count.
  HeavyFence();
  for (;;) {
    ChaosPoint();
    SemaWaiter node;
    {
      SemaQueue queue(this, kLane);
      if (TryMake(kNew)) return true;
      queue.EvictStrangers();
      queue.PushBack(node);
      node.waiter = &PrepareToPark(reason, lock);
    }
    if (!SemaPark(node, deadline)) return false;
  }
}

}  // namespace gort::internal
