// Where a goroutine may be descheduled although it does not block.

#ifndef GORT_INTERNAL_SCHED_WAIT_SCHEDULE_POINT_H_
#define GORT_INTERNAL_SCHED_WAIT_SCHEDULE_POINT_H_

#include <cstdint>

#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/wait/operation.h"

namespace gort::internal {

// A test for inline fast paths: when true, take a path that calls
// `SchedulePoint` and `NoteHeld`.
[[gnu::always_inline]] inline bool SchedulePointPending() {
  return NeedsAttention(ThisThread(), kYieldRequested | kDetached | kInBubble);
}

[[gnu::always_inline]] inline bool InBubble() {
  return NeedsAttention(ThisThread(), kInBubble);
}

// A schedule point that bubbles do not hear of.
void GiveWayIfDue();

// What a goroutine may hold. It must give a lock back itself, as a rule; a
// count is anybody's to lower.
enum class Hold : uint8_t { kLock, kCount };

void SchedulePointSlow(Op operation, const void* object);
void NoteHeldSlow(const void* object, int delta, Hold hold);

// Opens every public operation. Here a goroutine gives way when its slice is
// over, gets a P again if it lost its own, and lets a bubble choose who runs.
// `object` is only a name. Does
// nothing under a runtime lock or pin. Preserves errno.
[[gnu::always_inline]] inline void SchedulePoint(Op operation,
                                                 const void* object) {
  if (SchedulePointPending()) [[unlikely]] {
    SchedulePointSlow(operation, object);
  }
}

// A schedule point in bubbles only, for operations that callers expect never to
// change thread, such as atomics.
[[gnu::always_inline]] inline void BubblePoint(Op operation,
                                               const void* object) {
  if (InBubble()) [[unlikely]] {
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

// Identifies the caller's bubble for good; 0 outside any.
uint32_t CurrentBubbleId();

// Uniform, of 64 bits or below `bound`; seeded inside a bubble.
uint64_t RandomBits();
uint32_t RandomBelow(uint32_t bound);

// Whether a short busy wait for another goroutine may pay: another P is
// running, on another core, and this one has nothing else to do.
bool CanSpin();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_WAIT_SCHEDULE_POINT_H_
