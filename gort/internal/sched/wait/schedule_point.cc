// Giving way without blocking.

#include "gort/internal/sched/wait/schedule_point.h"

#include <sched.h>

#include "gort/internal/base/environment.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/machine.h"
#include "gort/internal/sched/pin.h"
#include "gort/internal/sched/policy.h"
#include "gort/internal/sched/preempt.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/wait/park.h"

namespace gort::internal {
namespace {

bool MaySwitch(const ThreadState& thread) {
  return thread.goroutine != nullptr && thread.pins.get() == 0 &&
         thread.locks.get() == 0;
}

// Pinned. Goes behind everything that is runnable on the P or shared by all.
[[gnu::always_inline]] inline void Requeue(ThreadState& thread, bool globally) {
  Goroutine& self = *thread.goroutine;
  UpdateBinding(thread, self);
  Emit(Event::kYield, thread.processor, self);
  self.set_status(GoroutineStatus::kRunnable);
  if (globally) {
    PushShared(sched.global, self);
  } else {
    PushLocal(*thread.processor, self);
  }
  SwitchAway(thread, self);
}

}  // namespace

void GiveWayIfDue() {
  ThreadState& thread = ThisThread();
  if (!NeedsAttention(thread, kYieldRequested | kDetached) ||
      !MaySwitch(thread)) {
    return;
  }
  Pin(thread);
  // The holder of a thread's lock goes on, even without a P: behind it in the
  // queue, each goroutine that wants the lock would block a thread.
  const bool may_wait = !HoldsThreadLock(thread);
  if (thread.processor == nullptr) {
    if (!Reattach(thread) && may_wait)
      return Requeue(thread, /*globally=*/true);
  } else if (NeedsAttention(thread, kYieldRequested) && may_wait) {
    // Cleared first, so that a request for the present slice is not lost.
    thread.attention &= ~kYieldRequested;
    if (SliceHasExpired(*thread.processor) || IsSurplus(*thread.processor)) {
      thread.attention |= kYieldRequested;  // The switch must go by way of g0.
      thread.processor->yields_on_request.Add();
      Emit(Event::kPreempt, thread.processor, *thread.goroutine);
      return Requeue(thread, /*globally=*/true);
    }
  }
  Unpin(thread);
}

void SchedulePointSlow(Op operation, const void* object) {
  if (MayYieldAt(operation)) GiveWayIfDue();
  const ThreadState& thread = ThisThread();
  if (thread.bubble == nullptr || !MaySwitch(thread)) return;
  thread.bubble->OnPoint(*thread.goroutine, operation, object);
}

void Yield() {
  SchedulePoint(Op::kGosched, nullptr);
  ThreadState& thread = ThisThread();
  if (!MaySwitch(thread)) [[unlikely]] {
    sched_yield();
  } else {
    Pin(thread);
    Requeue(thread,
            thread.processor == nullptr || Hinted(kGlobalWork | kPausedWork));
  }
}

void AwaitProcessorInPlace() {
  ThreadState& thread = ThisThread();
  if (!MaySwitch(thread)) return;
  const KeepThread keep;
  Pin(thread);
  Requeue(thread, /*globally=*/true);
}

void NoteHeldSlow(const void* object, int delta, Hold hold) {
  ThisThread().bubble->OnHeld(object, delta, hold);
}

void NoteObject(ObjectEvent event, const void* object) {
  ThisThread().bubble->OnObject(event, object);
}

void NoteSelected(int position) { ThisThread().bubble->OnSelected(position); }

void NoteTimeOut(Nanos deadline) {
  if (InBubble()) ThisThread().bubble->OnTimeOut(deadline);
}

void SetBubble(ThreadState& thread, Bubble* bubble) {
  const RaceHidden hidden;
  thread.bubble = bubble;
  if (bubble != nullptr) {
    thread.attention |= kInBubble;
  } else {
    thread.attention &= ~kInBubble;
  }
}

uint32_t CurrentBubbleId() {
  const Bubble* bubble = ThisThread().bubble;
  return bubble == nullptr ? 0 : bubble->id();
}

// A Weyl sequence, whose product with itself is folded. Abseil's generators
// would cost a thread more state than all of ThreadState.
uint64_t RandomBits() {
  ThreadState& thread = ThisThread();
  if (thread.bubble != nullptr) [[unlikely]] {
    return thread.bubble->RandomBits();
  }
  const RaceHidden hidden;
  if (thread.random == 0) [[unlikely]] {
    thread.random = reinterpret_cast<uintptr_t>(&thread) ^
                    (static_cast<uint64_t>(RealNow()) << 20);
  }
  thread.random += 0x9e3779b97f4a7c15;
  const __uint128_t product =
      __uint128_t{thread.random} * (thread.random ^ 0xd1342543de82ef95);
  return static_cast<uint64_t>((product >> 64) ^ product);
}

uint32_t RandomBelow(uint32_t bound) {
  if (Bubble* const bubble = ThisThread().bubble) [[unlikely]] {
    return bubble->RandomBelow(bound);
  }
  const auto bits = static_cast<uint32_t>(RandomBits());
  return static_cast<uint32_t>((uint64_t{bits} * bound) >> 32);
}

bool CanSpin() {
  const Pinned pinned;
  return pinned.processor() != nullptr && pinned.thread().bubble == nullptr &&
         Hinted(kOthersWorking) && pinned.processor()->queue.empty() &&
         CpuCount() > 1;
}

bool CanBlockInPlace() {
  const Pinned pinned;
  const Processor* own = pinned.processor();
  return own != nullptr && own->queue.empty() && !Hinted(kSharedWork) &&
         (Hinted(kIdleProcessor) ||
          (own->timers.next() == kNever && !AnyPollWaiters()));
}

}  // namespace gort::internal
