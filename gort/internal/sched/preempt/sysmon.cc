#include "gort/internal/sched/preempt/sysmon.h"

#include <sys/prctl.h>

#include <algorithm>
#include <utility>

#include "gort/internal/sched/idle.h"
#include "gort/internal/sched/policy.h"
#include "gort/internal/sched/preempt/preempt.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/spawn/background_task.h"
#include "gort/internal/sched/stack/scavenger.h"
#include "gort/internal/sched/wait/poller.h"
#include "gort/internal/sched/wake.h"

namespace gort::internal {
namespace {

// The period is shortest after a hand-off, and doubles once they have stopped.
constexpr Nanos kShortestPeriod = 20 * kMicrosecond;
constexpr Nanos kLongestPeriod = kChaos ? 100 * kMicrosecond : kMillisecond;
constexpr int kEagerTicks = 50;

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
      FireNeglectedTimers(now);
      PollIfNeglected(now);
      AdaptPeriod(SuperviseProcessors(now));
      if (now >= next_rescue_) {
        next_rescue_ = now + kSlice;
        ResumeLockHolderIfStarved();
      }
      if (now >= next_housekeeping_) Housekeep(now);
      const bool quiet = ProgramIsQuiet();
      hook_due_ = sysmon_hook(now, quiet);
      Sleep(/*deeply=*/quiet);
    }
  }

 private:
  // A running P is made to fire its own, whose goroutines then run next. Sysmon
  // does it only if that fails, as when no thread is left.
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
    WakeScavenger();
    if (BackgroundTask::AnyScheduled()) BackgroundTask::SpawnScheduled();
  }

  // Whether no P has run since the last tick.
  bool ProgramIsQuiet() {
    const Nanos timer = EarliestTimer();
    SchedulerLock lock;
    if (AnyPollWaiters() || timer != kNever) EnsurePoller(lock, timer);
    return std::exchange(wake_ups_, sched.wake_ups) == sched.wake_ups &&
           sched.running_processors == 0;
  }

  // Whoever next takes a P ends a deep sleep. Until then the poller sees to the
  // timers and sockets.
  void Sleep(bool deeply) {
    if (deeply) {
      const SchedulerLock lock;
      deeply = sched.running_processors == 0 && sched.poller != nullptr &&
               !sched.stopped;
      sched.sysmon_asleep = deeply;
    }
    // A surplus P may have left a timer since the last scan.
    deeply = deeply && EarliestTimer() >= sched.poll_until;
    sched.sysmon_note.SleepUntil(
        deeply ? std::min(next_housekeeping_, hook_due_) : RealNow() + period_);
  }

  ThreadState& thread_ = ThisThread();
  Nanos period_ = kLongestPeriod;
  int eager_ticks_ = 0;
  Nanos next_housekeeping_ = RealNow() + kHousekeepingPeriod;
  Nanos next_rescue_ = 0;
  uint64_t wake_ups_ = 0;
  Nanos hook_due_ = 0;
};

}  // namespace

void StartSysmon(SysmonHook hook) {
  sysmon_hook = hook;
  StartScavenger();
  StartServiceThread([] { Sysmon().Run(); }, "gort-sysmon");
}

}  // namespace gort::internal
