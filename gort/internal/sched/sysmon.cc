// Sysmon, the monitor thread. It has no P, and never allocates or waits for a
// goroutine, so it keeps going whatever they do. At each tick it ends time
// slices, takes Ps from goroutines that block or compute, and stands in for Ps
// that neglect their timers and sockets. It sleeps while the program does.
//
// The file has three parts: how a P is taken, when it is taken, and the loop.
//
// A P must not be taken while the runtime's own code is using it, so that code
// *pins* it. The goroutine pins with a plain store, and then reads `attention`.
// Sysmon sets kRetaking in `attention`, issues a HeavyFence, and then reads
// `pins`. So at least one of them sees the other. If both do, one atomic update
// of `attention` settles it: sysmon's turns kRetaking into kDetached, and the
// goroutine's clears it. verification/models/ownership.pml checks this.

#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <utility>

#include "gort/internal/base/chaos.h"
#include "gort/internal/base/fence.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/policy.h"
#include "gort/internal/sched/preempt.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/stack/stack.h"
#include "gort/internal/sched/wait/poller.h"

namespace gort::internal {
namespace {

// Hand-offs are frequent if the last was no longer ago than this.
constexpr Nanos kFrequent = kMillisecond;
constinit std::atomic<Nanos> last_handoff = 0;  // Relaxed: a hint.

// Sysmon's last step in the protocol. Returns whether the thread has lost its
// P. The caller holds the scheduler's lock, which keeps the thread alive.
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

// Keeps the books for a P that `machine` has just lost.
void NoteLoss(SchedulerLock& lock, Processor& processor, Machine& machine,
              RetakeReason reason) {
  Goroutine* goroutine = machine.running;
  if (goroutine == nullptr) return;
  if (reason == RetakeReason::kComputing) {
    ++sched.preemptions;
    Emit(Event::kPreempt, &processor, *goroutine);
    return NotePreemption(lock, processor, machine);
  }
  EndTrial(lock, machine);
  ++sched.handoffs;
  last_handoff.store(RealNow(), std::memory_order_relaxed);
  Emit(Event::kHandOff, &processor, *goroutine);
  GoroutineStatus running = GoroutineStatus::kRunning;
  goroutine->status_word.compare_exchange_strong(running,
                                                 GoroutineStatus::kSyscall);
}

// Announces the retake, if the P has a verdict and the same M still has it.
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

bool FinishRetake(Processor& processor, RetakeReason reason) {
  Machine& machine = *processor.observed.machine;
  SchedulerLock lock;
  if (processor.machine != &machine || !TryDetach(*machine.thread))
    return false;
  NoteLoss(lock, processor, machine, reason);
  // If the goroutine is blocked on a lock, a paused thread may hold that lock.
  // Any other goroutine that ran now could block on it too, and cost one more
  // thread. So the paused threads get the P first, one after another.
  if (reason != RetakeReason::kBlockedOnLock || IsSurplus(processor) ||
      !ResumePaused(lock, processor, Turn::kOutOfOrder)) {
    HandOff(lock, processor);
  }
  return true;
}

// Ends the slice that sysmon has observed, if that is still running.
void RequestYield(Processor& processor) {
  const Observation& seen = processor.observed;
  processor.expired_slice.store(seen.slices, std::memory_order_relaxed);
  const SchedulerLock lock;
  if (processor.machine == seen.machine)
    seen.machine->thread->attention |= kYieldRequested;
}

// Takes every P that has a verdict, unless its thread is pinned. One fence
// serves them all. Returns whether any of their goroutines was blocked.
bool RetakeProcessors() {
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
    if (reason == RetakeReason::kNone || !FinishRetake(processor, reason))
      continue;
    // A blocked goroutine needs the timer too: it will wake, and compute.
    ArmPauseTimer(*seen.machine);
    any_blocked |= reason != RetakeReason::kComputing;
  }
  return any_blocked;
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
  ThreadState& thread = ThisThread();
  Goroutine* self = thread.goroutine;
  if (self == nullptr) return false;
  Pin(thread);
  if (thread.processor != nullptr) thread.processor->blocking_calls.Add();
  const bool before = self->in_blocking_call.load(std::memory_order_relaxed);
  self->in_blocking_call.store(inside, std::memory_order_relaxed);
  // A caller that has lost its P normally goes on without one, until it parks
  // or its pause timer fires. If no timer is running, nothing would stop it.
  const bool unchecked = !inside && thread.processor == nullptr &&
                         !Reattach(thread) && !thread.machine->pause_timer_runs;
  Unpin(thread);
  if (unchecked && HoldsThreadLock(thread)) {
    ArmPauseTimer(*thread.machine);
  } else if (unchecked) {
    AwaitProcessorInPlace();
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
  if (SchedulerLock lock; true) {
    NoteLoss(lock, *thread.processor, *thread.machine, RetakeReason::kBlocked);
    thread.attention |= kDetached;
    HandOff(lock, Detach(thread));
  }
  if (!thread.machine->pause_timer_runs) ArmPauseTimer(*thread.machine);
}

namespace {

// When a P is taken.

// A goroutine that was asked to yield has this much CPU time to make a call
// that can wait. If the kernel is not running its thread, it has up to
// kLongestHold.
constexpr Nanos kTimeToComply = kSlice / 50;
constexpr Nanos kLongestHold = 10 * kSlice;

// What is waiting for a P.
struct Demand {
  bool idle_processor;  // Waiting work can run without taking anyone's P.
  bool anywhere;        // Some queue has work.
};

// Notes which thread has each P. It takes no lock, so whatever acts on a
// verdict checks the P's owner again.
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
  return {.idle_processor = Hinted(kIdleProcessor),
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

// Whether the goroutine was in one call of `Blocking` at this look and the
// last. Gs are never freed, so a stale `running` is only a wrong hint.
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

// Asks the P's goroutine to yield if that is due, and returns why the P should
// be taken from it, if it should.
RetakeReason Supervise(Processor& processor, Demand demand, Nanos now) {
  Observation& seen = processor.observed;
  const bool same_goroutine = Observe(processor, now);
  const bool announced = InSameBlockingCall(processor) && same_goroutine;
  const bool stalled = SampleIsStalled(seen, now);
  const bool wanted = demand.anywhere || processor.timers.next() <= now;
  const bool needed = IsSurplus(processor) ||
                      (!demand.idle_processor && (wanted || AnyPollWaiters()));
  // Outside `Blocking`, two signs must agree that a thread is blocked. A
  // stalled CPU clock alone may mean a busy machine, and a sleeping state a
  // brief call.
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

// Judges every running P, and acts. Returns whether a blocked goroutine lost
// its P to waiting work, in which case more are likely to block soon.
bool SuperviseProcessors(Nanos now) {
  const Demand demand = Survey(now);
  for (Processor& processor : AllProcessors()) {
    if (processor.observed.machine == nullptr) continue;
    processor.observed.verdict = Supervise(processor, demand, now);
  }
  const bool handed_off = RetakeProcessors() && demand.anywhere;
  // The backstop for a wake-up that an unfenced push missed.
  if (demand.anywhere) WakeThief();
  return handed_off;
}

// Sysmon's loop.

// The period is shortest after a hand-off, and doubles once they have stopped.
constexpr Nanos kShortestPeriod = 20 * kMicrosecond;
constexpr int kEagerTicks = 50;

constexpr int64_t kManyGoroutines = 256;

// How late a look at the sockets may be before sysmon steps in.
constexpr Nanos kPollNeglect = 2 * kMillisecond;

constexpr Nanos kHousekeepingPeriod = kChaos ? 20 * kMillisecond : kSecond;

constinit SysmonHook sysmon_hook = nullptr;

class Sysmon {
 public:
  [[noreturn]] void Run() {
    // The default of 50 µs would make the shortest period 70.
    prctl(PR_SET_TIMERSLACK, kShortestPeriod / 4);
    for (;;) {
      const Nanos now = RealNow();
      sched.coarse_now.store(now, std::memory_order_relaxed);
      sched.many_goroutines.store(CountGoroutines() > kManyGoroutines,
                                  std::memory_order_relaxed);
      FireNeglectedTimers(now);
      PollIfNeglected(now);
      AdaptPeriod(SuperviseProcessors(now));
      WatchThreadShortage(now);
      if (now >= next_housekeeping_) Housekeep(now);
      const bool quiet = ProgramIsQuiet();
      hook_due_ = sysmon_hook(now, quiet);
      Sleep(/*deeply=*/quiet);
    }
  }

 private:
  // A running P is made to fire its own timers, since their goroutines then run
  // next there. Sysmon steps in only if that fails, as when no thread is left.
  void FireNeglectedTimers(Nanos now) {
    for (Processor& processor : AllProcessors()) {
      const Nanos neglect =
          processor.observed.machine == nullptr ? kTimerNeglect : 2 * kSlice;
      if (processor.timers.next() <= now - neglect)
        FireDueTimers(thread_, processor.timers);
    }
  }

  void PollIfNeglected(Nanos now) {
    if (!AnyPollWaiters() || Hinted(kPollerAsleep) ||
        now - LastPollTime() < kPollNeglect) {
      return;
    }
    PollBatch events;
    if (events.CollectNow()) DeliverEvents(thread_, events);
  }

  void AdaptPeriod(bool handed_off) {
    if (handed_off) {
      period_ = kShortestPeriod;
      eager_ticks_ = kEagerTicks;
    } else if (eager_ticks_ > 0) {
      --eager_ticks_;
    } else {
      period_ = std::min(2 * period_, kLongestPeriod);
    }
  }

  void Housekeep(Nanos now) {
    next_housekeeping_ = now + kHousekeepingPeriod;
    for (Processor& processor : AllProcessors()) {
      const SchedulerLock lock;
      if (processor.machine == nullptr) processor.stacks.Flush();
    }
    static constexpr SpawnOptions kSystem = {.system = true};
    if (auto* task = background_task.exchange(nullptr)) Spawn(task, &kSystem);
  }

  // Whether no P has run since the last tick.
  bool ProgramIsQuiet() {
    const Nanos timer = EarliestTimer();
    SchedulerLock lock;
    if (AnyPollWaiters() || timer != kNever) EnsurePoller(lock, timer);
    return std::exchange(wake_ups_, sched.wake_ups) == sched.wake_ups &&
           sched.running_processors == 0;
  }

  // During a deep sleep the poller sees to the timers and sockets. Whoever next
  // takes a P ends it, unless it is about to end anyway. So it ends one period
  // after the next timer, which spares that timer's goroutine a system call.
  void Sleep(bool deeply) {
    Nanos until = 0;
    if (deeply) {
      const SchedulerLock lock;
      if (sched.running_processors == 0 && sched.poller != nullptr &&
          !sched.stopped && sched.held_back.empty()) {
        const Nanos timer = std::max<Nanos>(sched.poll_until, sched.coarse_now);
        until = std::min({next_housekeeping_, hook_due_,
                          SaturatingAdd(timer, kLongestPeriod)});
      }
      sched.sysmon_sleeps_until = until;
    }
    // A surplus P may have left a timer since the last scan.
    deeply = until != 0 && EarliestTimer() >= sched.poll_until;
    sched.sysmon_note.SleepUntil(deeply ? until : RealNow() + period_);
  }

  ThreadState& thread_ = ThisThread();
  Nanos period_ = kLongestPeriod;
  int eager_ticks_ = 0;
  Nanos next_housekeeping_ = RealNow() + kHousekeepingPeriod;
  uint64_t wake_ups_ = 0;
  Nanos hook_due_ = 0;
};

}  // namespace

void StartSysmon(SysmonHook hook) {
  sysmon_hook = hook;
  StartServiceThread([] { Sysmon().Run(); }, "gort-sysmon");
}

}  // namespace gort::internal
