#include "gort/internal/sched/preempt/ownership.h"

#include "gort/internal/base/chaos.h"
#include "gort/internal/base/fence.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/idle.h"
#include "gort/internal/sched/preempt/pause.h"
#include "gort/internal/sched/preempt/pin.h"
#include "gort/internal/sched/scheduler.h"

namespace gort::internal {
namespace {

// Under the scheduler's lock, which keeps the thread alive.
bool TryDetach(ThreadState& thread) {
  const bool unpinned = thread.pins.IsZeroFromAfar();
  ChaosPoint();
  uint32_t seen = thread.attention;
  while ((seen & kRetaking) != 0) {
    const uint32_t outcome = (seen & ~kRetaking) | (unpinned ? kDetached : 0U);
    if (thread.attention.compare_exchange_weak(seen, outcome)) return unpinned;
  }
  return false;
}

void NoteLoss(Processor& processor, Goroutine& goroutine, RetakeReason reason) {
  if (reason == RetakeReason::kComputing) {
    ++sched.preemptions;
    Emit(Event::kPreempt, &processor, goroutine);
    return;
  }
  ++sched.handoffs;
  Emit(Event::kHandOff, &processor, goroutine);
  GoroutineStatus running = GoroutineStatus::kRunning;
  goroutine.status_word.compare_exchange_strong(running,
                                                GoroutineStatus::kSyscall);
}

}  // namespace

void SettleOwnership(ThreadState& thread) {
  if (NeedsAttention(thread, kForked)) CheckNotForked();
  if (NeedsAttention(thread, kNeedsFence)) FullFence();
  ChaosPoint();
  uint32_t seen = thread.attention;
  if ((seen & kRetaking) != 0) seen = thread.attention.fetch_and(~kRetaking);
  if ((seen & kDetached) != 0 && thread.processor != nullptr) Detach(thread);
}

void RequestYield(Processor& processor, Machine& machine) {
  const SchedulerLock lock;
  if (processor.machine != &machine) return;
  processor.slice_over = true;
  machine.thread->attention |= kYieldRequested;
}

bool Retake(Processor& processor, Machine& machine, RetakeReason reason) {
  if (const SchedulerLock lock; processor.machine == &machine) {
    machine.thread->attention |= kRetaking;
  } else {
    return false;
  }
  HeavyFence();
  ChaosPoint();
  SchedulerLock lock;
  if (processor.machine != &machine) return false;
  Goroutine* goroutine = machine.running;
  if (!TryDetach(*machine.thread)) return false;
  if (goroutine != nullptr) NoteLoss(processor, *goroutine, reason);
  // A blocked goroutine needs the timer too: it will wake, and compute.
  ArmPauseTimer(machine);
  HandOff(lock, processor);
  return true;
}

bool Reattach(ThreadState& thread) {
  if (SchedulerLock lock; !AcquireIdleProcessor(lock, thread)) return false;
  MarkAttached(thread);
  return true;
}

void MarkAttached(ThreadState& thread) {
  thread.attention &= ~(kDetached | kYieldRequested);
  thread.machine->in_blocking_call = false;
  thread.goroutine->set_status(GoroutineStatus::kRunning);
  Emit(Event::kRun, thread.processor, *thread.goroutine);
}

void EnterBlockingCall() {
  const Pinned pinned;
  ThreadState& thread = pinned.thread();
  if (thread.goroutine == nullptr) return;
  thread.machine->in_blocking_call = true;
  if (thread.processor == nullptr) return;
  SchedulerLock lock;
  NoteLoss(*thread.processor, *thread.goroutine, RetakeReason::kBlocked);
  thread.attention |= kDetached;
  HandOff(lock, Detach(thread));
}

}  // namespace gort::internal
