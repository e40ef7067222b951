#include "gort/internal/sched/preempt/preempt.h"

#include "gort/internal/base/chaos.h"
#include "gort/internal/base/os.h"
#include "gort/internal/sched/idle.h"
#include "gort/internal/sched/preempt/ownership.h"
#include "gort/internal/sched/scheduler.h"

namespace gort::internal {
namespace {

constexpr Nanos kSlice = kChaos ? 200 * kMicrosecond : 10 * kMillisecond;
// The slice while a timer's or a socket's goroutine waits.
constexpr Nanos kSliceIfUrgent = kSlice * 3 / 10;
// The CPU time in which a goroutine that was asked to yield must make a gort
// call. A thread that the kernel is not running keeps its P for longer.
constexpr Nanos kTimeToComply = kSlice / 50;
constexpr Nanos kLongestHold = 10 * kSlice;

struct Demand {
  bool idle_processor;  // Waiting work can run without taking anyone's P.
  bool anywhere;        // Some queue has work.
};

Demand Survey() {
  const SchedulerLock lock;
  for (Processor& processor : AllProcessors()) {
    Observation& seen = processor.observed;
    seen.machine = processor.machine;
    if (seen.machine == nullptr) continue;
    seen.tid = seen.machine->tid;
    seen.cpu_clock = seen.machine->cpu_clock;
  }
  return {.idle_processor = sched.idle_processors != nullptr,
          .anywhere = sched.HasSharedWork() || AnyLocalWork()};
}

// Returns whether the same goroutine has been running since the last look.
bool Observe(Processor& processor, Nanos now) {
  Observation& seen = processor.observed;
  if (const int64_t slices = processor.slices.get(); slices != seen.slices) {
    seen.slices = slices;
    seen.slice_began = now;
  }
  const int64_t switches = processor.switches.get();
  if (switches == seen.switches) return true;
  seen.switches = switches;
  seen.switched_at = now;
  seen.sampled_at = 0;
  seen.cpu_when_asked = kNever;
  return false;
}

// A stalled CPU clock alone may only mean a busy machine, and a sleeping state
// alone only a brief call.
bool SampleIsBlocked(Observation& seen, Nanos now) {
  const Nanos cpu = ReadClock(seen.cpu_clock);
  const bool stalled =
      seen.sampled_at != 0 && cpu - seen.cpu < (now - seen.sampled_at) / 2;
  seen.sampled_at = now;
  seen.cpu = cpu;
  return stalled && ThreadIsAsleep(seen.tid);
}

bool SliceIsOver(const Processor& processor, Nanos now) {
  const Nanos used = now - processor.observed.slice_began;
  if (IsSurplus(processor)) return true;
  if (Hinted(kUrgentWork)) return used >= kSliceIfUrgent;
  return used >= kSlice && (Hinted(kSharedWork) || !processor.queue.empty());
}

bool IgnoredRequest(const Observation& seen, Nanos now) {
  return seen.cpu_when_asked != kNever &&
         (seen.cpu - seen.cpu_when_asked >= kTimeToComply ||
          now - seen.switched_at >= kLongestHold);
}

bool Supervise(Processor& processor, Demand demand, Nanos now) {
  Observation& seen = processor.observed;
  const bool same_goroutine = Observe(processor, now);
  const bool needed =
      IsSurplus(processor) || (demand.anywhere && !demand.idle_processor);
  if (same_goroutine && SampleIsBlocked(seen, now) &&
      (needed || now - seen.switched_at >= kSlice)) {
    return Retake(processor, *seen.machine, RetakeReason::kBlocked) && needed;
  }
  if (!SliceIsOver(processor, now)) return false;
  if (needed && IgnoredRequest(seen, now)) {
    processor.slice_over = true;
    Retake(processor, *seen.machine, RetakeReason::kComputing);
    return false;
  }
  RequestYield(processor, *seen.machine);
  if (same_goroutine && seen.cpu_when_asked == kNever) {
    seen.cpu_when_asked = seen.cpu;
  }
  return false;
}

}  // namespace

bool SuperviseProcessors(Nanos now) {
  const Demand demand = Survey();
  bool handed_off = false;
  for (Processor& processor : AllProcessors()) {
    if (processor.observed.machine == nullptr) continue;
    handed_off |= Supervise(processor, demand, now);
  }
  // The backstop for a wake-up that an unfenced push missed.
  if (demand.anywhere) WakeThief();
  return handed_off;
}

}  // namespace gort::internal
