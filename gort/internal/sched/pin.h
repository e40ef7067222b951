// Pinning: how the runtime's code holds on to its P. Sysmon takes a P only from
// a thread that is not pinned; sysmon.cc explains the protocol.
//
// Pinned code must not allocate, free or run user code: any of those may wait
// for a paused thread, which in turn waits for a P.

#ifndef GORT_INTERNAL_SCHED_PIN_H_
#define GORT_INTERNAL_SCHED_PIN_H_

#include "gort/internal/base/race.h"
#include "gort/internal/base/thread_state.h"

namespace gort::internal {

// The most Ps that there can be.
inline constexpr int kMaxProcessors = 1024;

// The part of a P that the packages may see.
struct ProcessorIdentity {
  int id;  // Below kMaxProcessors.
};

// The two halves of `Pin`, for the few callers that make the second part of
// their own slow path. If BeginPin returns false, SettleOwnership must follow.
[[nodiscard, gnu::always_inline]] inline bool BeginPin(ThreadState& thread) {
  RaceHide();
  thread.pins.Enter();
  return !NeedsAttention(thread, kRetaking | kDetached | kNeedsFence | kForked);
}
void SettleOwnership(ThreadState& thread);

// Afterwards `thread.processor` is the caller's own, or null.
[[gnu::always_inline]] inline void Pin(ThreadState& thread) {
  if (!BeginPin(thread)) [[unlikely]] {
    SettleOwnership(thread);
  }
}

[[gnu::always_inline]] inline void Unpin(ThreadState& thread) {
  thread.pins.Leave();
  RaceShow();
}

// While one lives, nobody else uses the same P's slot of per-P data.
class [[nodiscard]] Pinned {
 public:
  Pinned() : thread_(ThisThread()) { Pin(thread_); }
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
  ~Pinned() { Unpin(thread_); }

  ThreadState& thread() const { return thread_; }
  Processor* processor() const { return thread_.processor; }

  // The P's id, or -1 for a caller without one, such as a plain thread.
  int slot() const {
    // It is Processor's only base, which the ABI puts at offset 0.
    // GrowProcessors checks that.
    const auto* identity = reinterpret_cast<ProcessorIdentity*>(processor());
    return identity == nullptr ? -1 : identity->id;
  }

 private:
  ThreadState& thread_;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_PIN_H_
