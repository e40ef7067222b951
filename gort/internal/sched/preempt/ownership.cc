#include "gort/internal/sched/preempt/ownership.h"

#include <atomic>
#include <utility>

#include "gort/internal/base/chaos.h"
#include "gort/internal/base/fence.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/sched/binding.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/idle.h"
#include "gort/internal/sched/policy.h"
#include "gort/internal/sched/preempt/pause.h"
#include "gort/internal/sched/preempt/pin.h"
#include "gort/internal/sched/scheduler.h"

namespace gort::internal {
namespace {

constexpr Nanos kFrequent = kMillisecond;
constinit std::atomic<Nanos> last_handoff = 0;  // Relaxed: a hint.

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
  last_handoff.store(RealNow(), std::memory_order_relaxed);
  Emit(Event::kHandOff, &processor, goroutine);
  GoroutineStatus running = GoroutineStatus::kRunning;
  goroutine.status_word.compare_exchange_strong(running,
                                                GoroutineStatus::kSyscall);
}

bool BeginRetake(Processor& processor) {
  Observation& seen = processor.observed;
  if (seen.verdict == RetakeReason::kNone) return false;
  const SchedulerLock lock;
  if (processor.machine == seen.machine) {
    seen.machine->thread->attention |= kRetaking;
    return true;
  }
  seen.verdict = RetakeReason::kNone;
  return false;
}

bool FinishRetake(Processor& processor, RetakeReason reason, Nanos now) {
  Machine& machine = *processor.observed.machine;
  SchedulerLock lock;
  if (processor.machine != &machine) return false;
  Goroutine* goroutine = machine.running;
  if (!TryDetach(*machine.thread)) return false;
  if (goroutine != nullptr) NoteLoss(processor, *goroutine, reason);
  if (reason == RetakeReason::kComputing) NotePreemption(lock, processor, now);
  // The lock may be a paused thread's. Any other goroutine that ran now could
  // block on it too, and cost one more thread; this way, a chain of them is no
  // longer than the list of paused threads.
  if (reason != RetakeReason::kBlockedOnLock || IsSurplus(processor) ||
      !ResumePaused(lock, processor, Turn::kOutOfOrder)) {
    HandOff(lock, processor);
  }
  return true;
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

void RequestYield(Processor& processor) {
  const Observation& seen = processor.observed;
  processor.expired_slice.store(seen.slices, std::memory_order_relaxed);
  const SchedulerLock lock;
  if (processor.machine == seen.machine)
    seen.machine->thread->attention |= kYieldRequested;
}

bool RetakeProcessors(Nanos now) {
  bool any = false;
  for (Processor& processor : AllProcessors()) any |= BeginRetake(processor);
  if (!any) return false;
  HeavyFence();
  ChaosPoint();
  bool any_blocked = false;
  for (Processor& processor : AllProcessors()) {
    Observation& seen = processor.observed;
    const RetakeReason reason =
        std::exchange(seen.verdict, RetakeReason::kNone);
    if (reason == RetakeReason::kNone || !FinishRetake(processor, reason, now))
      continue;
    // A blocked goroutine needs the timer too: it will wake, and compute.
    ArmPauseTimer(*seen.machine);
    any_blocked |= reason != RetakeReason::kComputing;
  }
  return any_blocked;
}

bool Reattach(ThreadState& thread) {
  if (SchedulerLock lock; !AcquireIdleProcessor(lock, thread)) return false;
  MarkAttached(thread);
  return true;
}

void MarkAttached(ThreadState& thread) {
  thread.attention &= ~(kDetached | kYieldRequested);
  thread.goroutine->set_status(GoroutineStatus::kRunning);
  Emit(Event::kRun, thread.processor, *thread.goroutine);
}

bool SetInBlockingCall(bool inside) {
  const Pinned pinned;
  Goroutine* self = pinned.thread().goroutine;
  if (self == nullptr) return false;
  if (pinned.processor() != nullptr) pinned.processor()->blocking_calls.Add();
  const bool before = self->in_blocking_call.load(std::memory_order_relaxed);
  self->in_blocking_call.store(inside, std::memory_order_relaxed);
  // The pause signal passed it over while it was inside.
  if (!inside && pinned.processor() == nullptr &&
      HoldsThreadLock(pinned.thread())) {
    ArmPauseTimer(*pinned.thread().machine);
  }
  return before;
}

void HandOffIfFrequent() {
  const RaceHidden hidden;
  if (RealNow() - last_handoff.load(std::memory_order_relaxed) > kFrequent)
    return;
  const Pinned pinned;
  ThreadState& thread = pinned.thread();
  if (thread.processor == nullptr || thread.goroutine == nullptr) return;
  SchedulerLock lock;
  NoteLoss(*thread.processor, *thread.goroutine, RetakeReason::kBlocked);
  thread.attention |= kDetached;
  HandOff(lock, Detach(thread));
}

}  // namespace gort::internal
