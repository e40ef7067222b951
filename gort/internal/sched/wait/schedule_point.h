// Schedule points: the places at which the runtime can set a goroutine aside
// although it does not block. Every public operation opens with one.
//
// A goroutine changes thread only in a call that can wait. So only there does
// it give way when its time slice is over. The other calls ignore a request to
// yield, and sysmon treats a loop of them like any other computation. In a
// bubble, every schedule point lets the bubble choose who runs next.

#ifndef GORT_INTERNAL_SCHED_WAIT_SCHEDULE_POINT_H_
#define GORT_INTERNAL_SCHED_WAIT_SCHEDULE_POINT_H_

#include <cstdint>

#include "gort/internal/base/clock.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/wait/operation.h"

namespace gort::internal {

// For the inline fast path of an operation that can wait: when true, take a
// path that calls `SchedulePoint` and `NoteHeld`. Operations that cannot wait
// ask `InBubble` instead.
[[gnu::always_inline]] inline bool SchedulePointPending() {
  return NeedsAttention(ThisThread(), kYieldRequested | kDetached | kInBubble);
}

[[gnu::always_inline]] inline bool InBubble() {
  return NeedsAttention(ThisThread(), kInBubble);
}

// Whether a goroutine may yield at the start of `operation`. A select is not
// listed, since it can wait only if it has no default. Neither is Once.Do,
// which must keep the thread once its function has run.
constexpr bool MayYieldAt(Op operation) {
  return operation == Op::kChanSend || operation == Op::kChanReceive ||
         operation == Op::kMutexLock || operation == Op::kRWMutexLock ||
         operation == Op::kRWMutexRLock || operation == Op::kWaitGroupWait ||
         operation == Op::kTimeSleep || operation == Op::kNetRead ||
         operation == Op::kNetWrite;
}

// Yields if the caller's time slice is over, or if it has lost its P and no
// other is idle. Bubbles do not hear of it.
void GiveWayIfDue();

// What a goroutine may hold. It must give a lock back itself, as a rule; a
// count is anybody's to lower.
enum class Hold : uint8_t { kLock, kCount };

void SchedulePointSlow(Op operation, const void* object);
void NoteHeldSlow(const void* object, int delta, Hold hold);

// Opens every public operation. `object` is only a name, and is never read. It
// does nothing under a runtime lock or pin, and preserves errno.
[[gnu::always_inline]] inline void SchedulePoint(Op operation,
                                                 const void* object) {
  if (MayYieldAt(operation) ? SchedulePointPending() : InBubble())
      [[unlikely]] {
    SchedulePointSlow(operation, object);
  }
}

// Tells the caller's bubble that its goroutines gained or gave up holds on
// `object` (a lock, a WaitGroup's count, a running Once). A wait for an object
// that is held inside is durable.
[[gnu::always_inline]] inline void NoteHeld(const void* object, int delta,
                                            Hold hold = Hold::kLock) {
  if (InBubble()) [[unlikely]] {
    NoteHeldSlow(object, delta, hold);
  }
}

// What else a bubble is told about an object.
enum class ObjectEvent : uint8_t {
  kMade,  // It is new, whatever had its address before.
  // Other goroutines could notice, and there was no schedule point. Null stands
  // for any object.
  kChanged,
  kChannelMade,
  kChannelFreed,
  // Each case of a select, in order, ahead of its schedule point.
  kSendCase,
  kReceiveCase,
  kTimeLimitCase,
  kDefaultCase,
};

// For callers that are `InBubble`, and not pinned.
void NoteObject(ObjectEvent event, const void* object);
// The position of the case that a select has taken.
void NoteSelected(int position);
// Tells the caller's bubble, if it has one, of a time-out that might be a
// test's guard against a hang. Ticks and sleeps are no time-outs. A `deadline`
// that the program may have put in the past must be given.
void NoteTimeOut(Nanos deadline = kNever);

// Identifies the caller's bubble for good; 0 outside any.
uint32_t CurrentBubbleId();

// Uniform, of 64 bits or below `bound`; seeded inside a bubble.
uint64_t RandomBits();
uint32_t RandomBelow(uint32_t bound);

// Whether a short busy wait for another goroutine may pay: another P is
// running, on another core, and this one has nothing else to do.
bool CanSpin();

// Whether the caller can block in the kernel, keeping its P, and hold nobody
// up: nothing waits to run, and what a timer or a socket wakes will find a P.
bool CanBlockInPlace();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_WAIT_SCHEDULE_POINT_H_
