#include "gort/internal/sched/preempt/preempt.h"

#include <sys/syscall.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "gort/internal/base/os.h"
#include "gort/internal/sched/idle.h"
#include "gort/internal/sched/policy.h"
#include "gort/internal/sched/preempt/ownership.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/wait/poller.h"

namespace gort::internal {
namespace {

// The CPU time in which a goroutine that was asked to yield must make a gort
// call. A thread that the kernel is not running keeps its P for longer.
constexpr Nanos kTimeToComply = kSlice / 50;
constexpr Nanos kLongestHold = 10 * kSlice;

struct Demand {
  bool idle_processor;  // Waiting work can run without taking anyone's P.
  bool anywhere;        // Some queue has work.
};

// Takes no lock: whatever acts on a verdict checks the P's owner again.
Demand Survey(Nanos now) {
  for (Processor& processor : AllProcessors()) {
    Observation& seen = processor.observed;
    seen.machine = processor.machine;
    const pid_t tid = seen.machine == nullptr ? 0 : seen.machine->tid.load();
    if (std::exchange(seen.tid, tid) == tid) continue;
    // A slice may pass among threads, and then no one CPU clock measures it.
    if (seen.sampled_at != 0) seen.cpu_in_slice += now - seen.sampled_at;
    seen.sampled_at = 0;
  }
  return {
      .idle_processor = Hinted(kIdleProcessor) && !Hinted(kHolderNeedsThread),
      .anywhere = Hinted(kSharedWork) || AnyLocalWork()};
}

// Returns whether the same goroutine has been running since the last look.
bool Observe(Processor& processor, Nanos now) {
  Observation& seen = processor.observed;
  if (const int64_t slices = processor.slices.get(); slices != seen.slices) {
    seen.slices = slices;
    seen.slice_began = now;
    seen.cpu_in_slice = 0;
  }
  const int64_t switches = processor.switches.get();
  if (switches == seen.switches) return true;
  seen.switches = switches;
  seen.switched_at = now;
  seen.cpu_when_asked = kNever;
  return false;
}

// Whether the thread has had less than half of a core since the last look,
// whichever goroutines it ran: a series of short calls is as bad as a long one.
bool SampleIsStalled(Observation& seen, Nanos now) {
  const Nanos cpu = ThreadCpuTime(seen.tid);
  const bool stalled =
      seen.sampled_at != 0 && cpu - seen.cpu < (now - seen.sampled_at) / 2;
  if (seen.sampled_at != 0 && seen.slice_began != now)
    seen.cpu_in_slice += cpu - seen.cpu;
  seen.sampled_at = now;
  seen.cpu = cpu;
  return stalled;
}

// Gs are never freed, so a stale `running` is only a wrong hint.
bool InSameBlockingCall(Processor& processor) {
  Observation& seen = processor.observed;
  const int64_t calls = processor.blocking_calls.get();
  const Goroutine* running =
      seen.machine->running.load(std::memory_order_relaxed);
  return std::exchange(seen.blocking_calls, calls) == calls &&
         running != nullptr &&
         running->in_blocking_call.load(std::memory_order_relaxed);
}

bool MayWaitForLock(pid_t tid) {
  const std::optional<SystemCall> call = BlockedCall(tid);
  return !call.has_value() || call->number == SYS_futex;
}

bool IgnoredRequest(const Observation& seen, Nanos now) {
  return seen.cpu_when_asked != kNever &&
         (seen.cpu - seen.cpu_when_asked >= kTimeToComply ||
          now - seen.switched_at >= kLongestHold);
}

RetakeReason Supervise(Processor& processor, Demand demand, Nanos now) {
  Observation& seen = processor.observed;
  const bool same_goroutine = Observe(processor, now);
  const bool announced = InSameBlockingCall(processor) && same_goroutine;
  const bool stalled = SampleIsStalled(seen, now);
  const bool wanted = demand.anywhere || processor.timers.next() <= now;
  const bool needed = IsSurplus(processor) ||
                      (!demand.idle_processor && (wanted || AnyPollWaiters()));
  // A stalled CPU clock alone may only mean a busy machine, and a sleeping
  // state alone only a brief call.
  if ((needed || now - seen.switched_at >= kSlice) &&
      (announced || (stalled && ThreadIsAsleep(seen.tid)))) {
    return Hinted(kPausedWork) && MayWaitForLock(seen.tid)
               ? RetakeReason::kBlockedOnLock
               : RetakeReason::kBlocked;
  }
  // On a busy machine a goroutine is not charged for its thread's wait for a
  // core, up to a point.
  const Nanos used = std::max(seen.cpu_in_slice, (now - seen.slice_began) / 10);
  if (!SliceShouldEnd(processor, used, now)) return RetakeReason::kNone;
  RequestYield(processor);
  if (needed && IgnoredRequest(seen, now)) return RetakeReason::kComputing;
  if (same_goroutine && seen.cpu_when_asked == kNever)
    seen.cpu_when_asked = seen.cpu;
  return RetakeReason::kNone;
}

}  // namespace

bool SuperviseProcessors(Nanos now) {
  const Demand demand = Survey(now);
  for (Processor& processor : AllProcessors()) {
    if (processor.observed.machine == nullptr) continue;
    processor.observed.verdict = Supervise(processor, demand, now);
  }
  const bool handed_off = RetakeProcessors(now) && demand.anywhere;
  // The backstop for a wake-up that an unfenced push missed.
  if (demand.anywhere) WakeThief();
  return handed_off;
}

}  // namespace gort::internal
