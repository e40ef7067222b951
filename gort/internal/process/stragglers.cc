#include "gort/internal/process/stragglers.h"

#include <sys/syscall.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <ctime>
#include <utility>

#include "gort/internal/base/os.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/thread_locks.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/machine.h"
#include "gort/internal/sched/preempt.h"
#include "gort/internal/sched/stack/context.h"

namespace gort::internal {
namespace {

// One that is running may be halfway through changing a static, under a gort
// lock or none. So all of them first get this long to reach a gort call. On a
// busy machine they wait for as much CPU time between them, up to a limit.
constexpr Nanos kGrace = 50 * kMillisecond;
constexpr Nanos kLongestGrace = kSecond;

// How long a thread that may have a lock is left asleep, and how many signals
// one that is running may decline.
constexpr Nanos kTimeToUnlock = 10 * kMillisecond;
constexpr int kMostRefusals = 500;
// A sanitizer's malloc is so slow that a loop is seldom found outside it.
constexpr int kMostRefusalsInLibrary = kMostRefusals * (kSanitized ? 10 : 1);

// A straggler is out of the signal's reach if it is still asleep
// `kTimeToAnswer` after one, or still runs when the process has had `kMostCpu`.
// The last limit is for a machine that is too busy to run it at all.
constexpr Nanos kTimeToAnswer = 10 * kMillisecond;
constexpr Nanos kMostCpu = 200 * kMillisecond;
constexpr Nanos kLongestWait = 5 * kSecond;

constexpr Nanos kSignalInterval = 20 * kMicrosecond;

// Under the scheduler's lock.
constinit int stopped_count = 0;
struct Grace {
  Nanos began = 0;
  Nanos cpu_then = 0;
  bool ran_out = false;  // For good: a spinner would delay each later stop.
};
constinit Grace grace;

// Changes when a straggler is spared a signal or declines one, and so is not
// yet known to be out of reach.
constinit std::atomic<int> all_refusals = 0;

// The list only grows, at its head.
Machine* AllMachines() {
  const SchedulerLock lock;
  return sched.all_machines;
}

// A pinned M is in the runtime's code, which it soon leaves.
bool IsStraggler(const SchedulerLock&, const Machine& machine) {
  return sched.stopped && machine.alive && machine.running != nullptr &&
         machine.at_exit.stopped_at == nullptr &&
         machine.thread->pins.IsZeroFromAfar();
}

bool InGrace(const SchedulerLock&) {
  if (grace.ran_out) return false;
  const auto cpu = [] { return ReadClock(CLOCK_PROCESS_CPUTIME_ID); };
  if (grace.began == 0) grace = {RealNow(), cpu()};
  const Nanos lasted = RealNow() - grace.began;
  grace.ran_out = lasted >= kLongestGrace ||
                  (lasted >= kGrace && cpu() - grace.cpu_then >= kGrace);
  ++all_refusals;
  return !grace.ran_out;
}

// Returns whether it is a straggler, and asleep.
bool Signal(Machine& machine, bool insist) {
  pid_t tid = 0;
  if (const SchedulerLock lock; IsStraggler(lock, machine)) tid = machine.tid;
  if (tid == 0) return false;
  const bool asleep = ThreadIsAsleep(tid);
  const SystemCall call =
      asleep ? BlockedCall(tid).value_or(SystemCall()) : SystemCall();
  const SchedulerLock lock;
  if (!IsStraggler(lock, machine)) return false;
  if (!asleep && InGrace(lock)) return false;
  // One that waits for a lock may have another.
  if (asleep && !insist &&
      (call.number == SYS_futex || HoldsThreadLock(*machine.thread))) {
    return true;
  }
  // Otherwise an earlier signal may just have woken it, and needs the record.
  if (call.number >= 0) machine.at_exit.blocked_in = call;
  machine.at_exit.seen_asleep = asleep;
  SendPauseSignal(machine);
  return asleep;
}

}  // namespace

// With no Ps left, an M that is not awake cannot come to run a goroutine, and
// neither can one that is stopped. So "none" stays true.
Stragglers SignalStragglers(Nanos stopped_at) {
  int left = 0;
  if (const SchedulerLock lock; sched.stopped) {
    left = sched.awake + sched.starting - stopped_count;
  }
  if (left == 0) return Stragglers::kNone;
  const bool insist = RealNow() - stopped_at >= kTimeToUnlock;
  for (Machine* m = AllMachines(); m != nullptr; m = m->next_of_all) {
    left -= int{Signal(*m, insist)};
  }
  return left > 0 ? Stragglers::kSomeRunning : Stragglers::kAllAsleep;
}

void AwaitStragglers(Nanos stopped_at) {
  // The caller may lose the CPU at any point, so only two looks show that a
  // straggler has slept in between.
  Nanos asleep_since = kNever;
  Nanos cpu_at_refusal = 0;
  for (int refusals = -1;; Note().SleepUntil(RealNow() + kSignalInterval)) {
    const Nanos looked_at = RealNow();
    const Stragglers left = SignalStragglers(stopped_at);
    if (left == Stragglers::kNone) return;
    const Nanos cpu = ReadClock(CLOCK_PROCESS_CPUTIME_ID);
    if (const int count = all_refusals;
        std::exchange(refusals, count) != count) {
      cpu_at_refusal = cpu;
      asleep_since = kNever;
    }
    const Nanos waited = looked_at - stopped_at;
    if (waited < kTimeToUnlock) continue;  // Some have had no signal.
    asleep_since = left == Stragglers::kAllAsleep
                       ? std::min(asleep_since, RealNow())
                       : kNever;
    if (looked_at - asleep_since >= kTimeToAnswer ||
        cpu - cpu_at_refusal >= kMostCpu || waited >= kLongestWait) {
      return;
    }
  }
}

bool StopForExit(ThreadState& thread, ucontext_t& interrupted) {
  Machine& machine = *thread.machine;
  Machine::AtExit& at_exit = machine.at_exit;
  const RaceHidden hidden;
  bool blocked = false;
  if (const SchedulerLock lock; true) {
    blocked = RestartInterruptedCall(interrupted, at_exit.blocked_in, EINTR);
    if (!sched.stopped) return !blocked;
    // Its own timer has fired, or it was paused.
    if (!std::exchange(at_exit.seen_asleep, false) && !blocked &&
        InGrace(lock)) {
      return false;
    }
    const int most_refusals =
        HoldsThreadLock(thread) ? kMostRefusals : kMostRefusalsInLibrary;
    const bool may_hold_lock = MayHoldLock(thread, interrupted) ||
                               InVdso(ProgramCounterOf(interrupted));
    if (!blocked && may_hold_lock && at_exit.refusals++ < most_refusals) {
      ++all_refusals;
      return false;
    }
    at_exit.stopped_at = &interrupted;
    ++stopped_count;
    RaceRelease(&kEndOfMain);
  }
  for (;; machine.note.SleepUntil(kNever)) {
    if (const SchedulerLock lock; at_exit.stopped_at == nullptr)
      return !blocked;
  }
}

void WakePausedStragglers(SchedulerLock& lock) {
  for (Machine* m = sched.all_machines; m != nullptr; m = m->next_of_all) {
    if (m->running != nullptr) lock.Wake(*m);
  }
}

void ReleaseStragglers(SchedulerLock& lock) {
  for (Machine* m = sched.all_machines; m != nullptr; m = m->next_of_all) {
    if (m->at_exit.stopped_at != nullptr) lock.Wake(*m);
    m->at_exit.stopped_at = nullptr;
    m->at_exit.refusals = 0;
  }
  stopped_count = 0;
  grace.began = 0;
}

void ForEachStragglerContext(absl::FunctionRef<void(const ucontext_t&)> visit) {
  for (Machine* m = AllMachines(); m != nullptr; m = m->next_of_all) {
    const ucontext_t* context = nullptr;
    if (const SchedulerLock lock; true) context = m->at_exit.stopped_at;
    if (context != nullptr) visit(*context);
  }
}

}  // namespace gort::internal
