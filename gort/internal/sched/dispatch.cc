// Passing a thread from one goroutine to the next.
//
// The switch is direct whenever the P's own queue has a goroutine that can run
// here at once. Otherwise it goes by way of g0, the M's own stack, where
// `RunScheduler` does whatever takes longer. The goroutine that leaves is
// pinned once, and the one that resumes inherits that pin and drops it.

#include <limits>
#include <utility>

#include "gort/internal/base/process_state.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/machine.h"
#include "gort/internal/sched/pin.h"
#include "gort/internal/sched/policy.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/stack/stack.h"

namespace gort::internal {
namespace {

[[noreturn]] void GoroutineEntry(void* first);

// Records, for sysmon and for reports, that `goroutine` is about to run here.
[[gnu::always_inline]] inline void MarkRunning(ThreadState& thread,
                                               Goroutine& goroutine) {
  goroutine.set_status(GoroutineStatus::kRunning);
  thread.holder = static_cast<HolderTag>(goroutine.id);
  thread.processor->switches.Add();
  thread.processor->channel_operations.Add(
      std::exchange(thread.channel_operations, 0));
  thread.machine->running.store(&goroutine, std::memory_order_relaxed);
  if (thread.bubble != goroutine.bubble) [[unlikely]] {
    SetBubble(thread, goroutine.bubble);
  }
  Emit(Event::kRun, thread.processor, goroutine);
}

[[gnu::always_inline]] inline void Assign(Stack& stack, Goroutine& goroutine) {
  StartUsing(stack, goroutine.context);
  goroutine.stack = &stack;
  goroutine.context.fiber.Create(stack.bytes());
}

[[gnu::noinline]] void* GiveStack(Processor& processor, Goroutine& goroutine) {
  Stack& stack = processor.stacks.Take(goroutine.stack_class);
  Assign(stack, goroutine);
  return gort_prepare_stack(stack.start, &GoroutineEntry, &goroutine);
}

// Returns where `goroutine` resumes, and commits the caller to going there.
// Returns null if it has yet to leave another thread.
[[gnu::always_inline]] inline void* Claim(ThreadState& thread,
                                          Goroutine& goroutine) {
  // Acquire: pairs with the store in gort_switch.
  void* sp = goroutine.context.sp.load(std::memory_order_acquire);
  if (sp != nullptr) [[likely]] {
    // Relaxed: the run queues order it for the next to resume it.
    goroutine.context.sp.store(nullptr, std::memory_order_relaxed);
    ResumptionBarrier::Pass(goroutine, sp);
  } else if (goroutine.stack == nullptr) {
    sp = GiveStack(*thread.processor, goroutine);
  } else {
    return nullptr;
  }
  MarkRunning(thread, goroutine);
  return sp;
}

// Stacks lie megabytes apart, so among thousands of goroutines each switch
// would wait for a walk of the page tables. The processor can make several
// walks at once, so every few switches this touches the stacks that are likely
// to be needed next: those at the front of the ring, and those that `next` and
// its successors woke the last time. Gs are never freed, and a prefetch cannot
// fault, so a stale guess does no harm.
constexpr int kStacksAhead = 8;
[[gnu::noinline]] void PrefetchStacks(const RunQueue& queue,
                                      const Goroutine& next) {
  const auto prefetch = [](const Goroutine& goroutine) {
    const auto sp = reinterpret_cast<uintptr_t>(
        goroutine.context.sp.load(std::memory_order_relaxed));
    if (sp == 0) return;
    for (size_t line = 0; line < 4; ++line) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<void*>(sp + line * kCacheLine));
    }
  };
  const Goroutine* likely = &next;
  for (int i = 0; i < kStacksAhead + 2; ++i) {
    likely = likely->last_woken.load(std::memory_order_relaxed);
    if (likely == nullptr || likely == &next) break;
    prefetch(*likely);
  }
  for (uint32_t i = 0; i < kStacksAhead + 2; ++i) {
    const Goroutine* queued = queue.Peek(i);
    if (queued == nullptr) break;
    prefetch(*queued);
  }
}

// Returns a goroutine to switch to directly, or null if g0 must choose. Under
// TSan g0 always does, because a new fiber would inherit the happens-before
// edges of the goroutine that created it.
[[gnu::always_inline]] inline Goroutine* PickSuccessor(ThreadState& thread,
                                                       const Goroutine& self) {
  if (kRaceDetector || thread.processor == nullptr || self.bound != nullptr) {
    return nullptr;
  }
  return TakeIfRoutine(thread, *thread.processor);
}

// Leaves `self` for `next`, or for g0 if that is null or cannot run here now.
[[gnu::always_inline]] inline void Leave(ThreadState& thread, Goroutine& self,
                                         Goroutine* next,
                                         std::atomic<void*>& save) {
  Machine& machine = *thread.machine;
  const bool for_good = &save == &machine.last_sp;
  void* sp = nullptr;
  if (next != nullptr && next->bound == nullptr) sp = Claim(thread, *next);
  Fiber* to = &machine.g0.fiber;
  if (sp != nullptr) [[likely]] {
    to = &next->context.fiber;
  } else {
    if (next != nullptr) machine.picked = next;
    sp = machine.g0.sp.load(std::memory_order_relaxed);  // This thread's own.
  }
  self.context.fiber.Switch(save, sp, *to, for_good);
}

// Ends `self`. Returns only if its successor has yet to start, and so can take
// over the stack as it is.
Goroutine& EndGoroutine(Goroutine& self) {
  ThreadState& thread = ThisThread();
  Pin(thread);
  RaceRelease(&kEndOfMain);
  UpdateBinding(thread, self);
  Emit(Event::kExit, thread.processor, self);
  Goroutine* next = PickSuccessor(thread, self);
  Stack& stack = *self.stack;
  if (next != nullptr && next->stack == nullptr &&
      next->stack_class == stack.size_class) {
    Assign(stack, *next);
    FreeGoroutine(thread.processor, self);
    MarkRunning(thread, *next);
    return *next;
  }
  // This code is still running on `stack`, so that may go only to the P's own
  // cache. A successor that needs a stack of another size might flush the cache
  // to other Ps, so then g0 frees it.
  if (next != nullptr && next->stack != nullptr &&
      thread.processor->stacks.Keep(stack)) {
    FreeGoroutine(thread.processor, self);
  } else {
    thread.machine->ended = &self;
    thread.machine->picked = std::exchange(next, nullptr);
  }
  Leave(thread, self, next, thread.machine->last_sp);
  __builtin_unreachable();
}

// The outermost frame of every stack. It runs goroutines for as long as each
// can take the stack over from the last.
void GoroutineEntry(void* first) {
  Fiber::Begin();
  for (auto* goroutine = static_cast<Goroutine*>(first);;) {
    ThreadState& thread = ThisThread();
    thread.goroutine = goroutine;
    *thread.machine->error_number = 0;
    *thread.machine->exceptions = {};
    gort_set_float_control(goroutine->first_float_control);
    Unpin(thread);
    RunTask(*goroutine);
    goroutine = &EndGoroutine(*goroutine);
  }
}

// Runs `goroutine`, and returns when it or a successor comes back to g0.
void RunFromScheduler(ThreadState& thread, Goroutine& goroutine) {
  Machine& machine = *thread.machine;
  thread.processor->stacks.FlushIfDue();
  void* sp = nullptr;
  for (Backoff backoff; (sp = Claim(thread, goroutine)) == nullptr;) {
    backoff.Wait();
  }
  machine.g0.fiber.Switch(machine.g0.sp, sp, goroutine.context.fiber,
                          /*for_good=*/false);
  thread.goroutine = nullptr;
  thread.holder = 0;
  machine.running.store(nullptr, std::memory_order_relaxed);
  if (NeedsAttention(thread, kDetached | kYieldRequested | kInBubble)) {
    thread.attention &= ~(kDetached | kYieldRequested);
    SetBubble(thread, nullptr);
  }
  if (Hinted(kStarved | kLastFreeThread) &&
      (machine.bound == nullptr || machine.ended != nullptr)) {
    sched.thread_came_free.store(true, std::memory_order_relaxed);
  }
  if (machine.on_trial) {
    SchedulerLock lock;
    EndTrial(lock, machine);
  }
}

void ReleaseProcessorIfAny(SchedulerLock& lock, ThreadState& thread) {
  if (thread.processor != nullptr) HandOff(lock, Detach(thread));
}

// A bound M runs nothing else. Whoever picks its goroutine brings it a P.
Goroutine& AwaitBoundGoroutine(ThreadState& thread) {
  if (SchedulerLock lock; true) {
    const Goroutine& own = *thread.machine->bound;
    if (HoldsThreadLock(thread) && own.status() == GoroutineStatus::kWaiting)
      AdmitChildrenOf(lock, own);
    ReleaseProcessorIfAny(lock, thread);
    --sched.awake;
  }
  AwaitProcessor(thread);
  return *thread.machine->bound;
}

}  // namespace

void SwitchAway(ThreadState& thread, Goroutine& self) {
  RaceRelease(&kEndOfMain);
  Goroutine* next = PickSuccessor(thread, self);
  if (next == &self) [[unlikely]] {
    MarkRunning(thread, self);
    Unpin(thread);
    return;
  }
  if (next != nullptr &&
      sched.many_goroutines.load(std::memory_order_relaxed) &&
      thread.processor->switches.get() % kStacksAhead == 0) [[unlikely]] {
    PrefetchStacks(thread.processor->queue, *next);
  }
  const int error_number = *thread.machine->error_number;
  const ExceptionState exceptions = *thread.machine->exceptions;
  Leave(thread, self, next, self.context.sp);

  ThreadState& resumed = ThisThread();
  resumed.goroutine = &self;
  *resumed.machine->error_number = error_number;
  *resumed.machine->exceptions = exceptions;
  Unpin(resumed);
}

void RunScheduler(ThreadState& thread) {
  Machine& machine = *thread.machine;
  for (;;) {
    Goroutine* next = std::exchange(machine.picked, nullptr);
    if (Goroutine* ended = std::exchange(machine.ended, nullptr)) {
      ReleaseStack(thread.processor, *ended, machine.last_sp);
      FreeGoroutine(thread.processor, *ended);
      // As in Go, a thread that its goroutine may have altered is not reused.
      if (std::exchange(machine.bound, nullptr) != nullptr) break;
    }
    if (machine.bound != nullptr) {
      next = &AwaitBoundGoroutine(thread);
    } else if (next == nullptr) {
      next = FindRunnable(thread);
    }
    if (next->stack == nullptr) {
      if (Hinted(kLastFreeThread) && HoldBack(*next)) continue;
      if (sched.thread_per_goroutine) {
        // No count of UnlockOSThread undoes this.
        machine.bind_depth = std::numeric_limits<int>::max() / 2;
        machine.bound = next;
        next->bound = &machine;
      }
    }
    if (next->bound == nullptr || next->bound == &machine) {
      RunFromScheduler(thread, *next);
    } else {
      SchedulerLock lock;
      GiveToBound(lock, Detach(thread), *next);
    }
  }
  machine.bind_depth = 0;
  SchedulerLock lock;
  ReleaseProcessorIfAny(lock, thread);
}

}  // namespace gort::internal
