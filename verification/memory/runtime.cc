// Stands in for the parts of the runtime that the checked files call. Clocks
// and deadlines are the checker's choices.

// clang-format off
#include "gort/verification/memory/checked_atomic.h"
// clang-format on

#include <array>
#include <atomic>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/environment.h"
#include "gort/internal/base/fence.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/verification/memory/checker.h"

extern "C" {
constinit thread_local gort::internal::ThreadState gort_thread_state = {};
}

namespace gort::internal {
namespace {

struct Parker : Waiter {
  // Takes a Ready, and orders no more than park.h promises.
  bool Woken() {
    if (!ready.load(std::memory_order_acquire)) return false;
    ready.store(false, std::memory_order_relaxed);
    return true;
  }

  std::atomic<bool> ready = false;
};

std::array<Parker, checker::kThreads> parkers;

Parker& ThisParker() { return parkers[checker::ThreadIndex()]; }

}  // namespace

Waiter& PrepareToPark(WaitReason, const void*, bool) { return ThisParker(); }

void Park(Withdraw) {
  while (!ThisParker().Woken()) checker::Spin();
}

bool ParkUntil(Nanos, Withdraw withdraw) {
  for (; checker::Choose(8) != 0; checker::Spin()) {
    if (ThisParker().Woken()) return true;
  }
  if (withdraw()) return false;
  Park(withdraw);
  return true;
}

void Ready(Waiter& waiter) {
  static_cast<Parker&>(waiter).ready.store(true, std::memory_order_release);
}

bool SpinLock::Contend(bool) {
  do {
    checker::Spin();
  } while (!TryAs(ThisThread()));
  return true;
}

Nanos Now() {
  static Nanos now = 0;
  return now += checker::Choose(2) * 2 * kMillisecond;
}

Nanos RealNow() { return 0; }
void HeavyFence() { checker::FenceAllThreads(); }
void Yield() { checker::Spin(); }
void Backoff::Wait() { checker::Spin(); }
bool CanSpin() { return checker::Choose(4) == 0; }
uint32_t RandomBelow(uint32_t bound) { return bound / 4 * checker::Choose(4); }

// So three readers outgrow the usual hazard slots.
int CpuCount() { return 1; }

// There is no profile, exit or bubble.
constinit ::std::atomic<DelayObserver> lock_observer = nullptr;
WaitReason ReasonOf(const Waiter&) { return WaitReason::kMutexLock; }
bool IsLockWait(WaitReason) { return true; }
bool ProcessIsExiting() { return false; }
void SchedulePointSlow(Op, const void*) {}
void NoteHeldSlow(const void*, int, Hold) {}
void NoteTimeOut(Nanos) {}

// Only dumps call these, and no scenario makes one.
int64_t GoroutineIdLimit() { return 0; }
void ForEachGoroutine(absl::FunctionRef<void(Goroutine&)>) {}

}  // namespace gort::internal
