// Pausing a goroutine that computes on after its P was taken.
//
// C++ cannot move to another thread at an arbitrary instruction, so the
// goroutine waits for a P where it is, inside a signal handler. It may then
// hold any lock except the runtime's, even malloc's. That is why pinned code
// and sysmon never allocate.
//
// The signal comes from a timer on the thread's own CPU clock. Such a timer
// fires only on the way back to user code, so it interrupts no system call.

#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdint>
#include <ctime>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "gort/internal/base/environment.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/signals.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/machine.h"
#include "gort/internal/sched/pin.h"
#include "gort/internal/sched/preempt.h"
#include "gort/internal/sched/scheduler.h"

namespace gort::internal {
namespace {

// The CPU time that a thread may use without a P. The kernel rounds it up to
// its next tick.
constexpr Nanos kPauseDelay = 100 * kMicrosecond;

// How often a pause is put off for a thread that may hold a lock.
constexpr int kMostDeferrals = 4;

// Its address marks the signals of the runtime's timers.
constinit char timer_tag = 0;

// Guards each `Machine::pause_timer` against its M's end, and the installing of
// the handler. It keeps these system calls from under the scheduler's lock.
constinit SpinLock timer_lock;

void StartTimer(Machine& machine) {
  machine.pause_timer_runs = machine.pause_timer >= 0;
  StartSignalTimer(machine.pause_timer, kPauseDelay);
}

bool ShouldPause(const ThreadState& thread) {
  return NeedsAttention(thread, kDetached) && thread.goroutine != nullptr &&
         !thread.goroutine->in_blocking_call;
}

// Waits for a P. Returns false if the thread left the queue without one,
// because a dump wants its stack or the process is exiting. The next call then
// passes `again`, and gets the place back.
bool Pause(ThreadState& thread, bool again) {
  const Pinned pinned;
  Machine& machine = *thread.machine;
  if (SchedulerLock lock; !AcquireIdleProcessor(lock, thread)) {
    thread.goroutine->set_status(GoroutineStatus::kRunnable);
    const bool on_trial = machine.on_trial;
    if (!again)
      machine.ticket = on_trial ? INT64_MIN / 2 : sched.global.pushed();
    again || on_trial ? sched.paused.PushFront(machine)
                      : sched.paused.PushBack(machine);
    ++sched.paused_count;
  }
  while (thread.processor == nullptr && !AdoptGiven(thread)) {
    if (!sched.stopped && machine.stack_request == nullptr) {
      machine.note.SleepUntil(kNever);
    } else if (const SchedulerLock lock; machine.given == nullptr) {
      if (sched.paused.Remove(machine)) --sched.paused_count;
      return false;
    }
  }
  MarkAttached(thread);
  return true;
}

void OnSignal(int signal, siginfo_t* info, void* context,
              struct sigaction& outer) {
  const ErrnoSaver saver;
  ThreadState& thread = ThisThread();
  const bool sent =
      thread.machine != nullptr && thread.machine->signalled.exchange(false);
  if (!sent &&
      (info->si_code != SI_TIMER || info->si_value.sival_ptr != &timer_tag)) {
    ForwardSignal(outer, signal, info, context);
    return;
  }
  if (thread.machine == nullptr) return;
  thread.machine->pause_timer_runs = false;
  if (thread.pins.get() != 0 || thread.locks.get() != 0) {
    if (ShouldPause(thread) || thread.machine->stack_request != nullptr) {
      StartTimer(*thread.machine);
    }
    return;
  }
  Machine& machine = *thread.machine;
  auto& interrupted = *static_cast<ucontext_t*>(context);
  RaceHideInHandler();
  const absl::Cleanup show = [] { RaceShowInHandler(); };
  // Walking the stack may wait for a paused thread, so it is done unpinned, and
  // out of the queue in which a P could be handed to us.
  bool again = false;
  do {
    AnswerStackRequest(thread);
    if (ProcessIsExiting() && !StopForExit(thread, interrupted)) {
      return StartTimer(machine);
    }
    // A dump must not have to wait for this thread; see `stack_walkers`.
    if (stack_walkers != 0 && ShouldPause(thread)) return StartTimer(machine);
    if (!again && ShouldPause(thread) && MayHoldLock(thread, interrupted) &&
        machine.pauses_deferred++ < kMostDeferrals) {
      return StartTimer(machine);
    }
  } while (ShouldPause(thread) && !Pause(thread, std::exchange(again, true)));
  machine.pauses_deferred = 0;
}

}  // namespace

bool MayHoldLock(const ThreadState& thread, const ucontext_t& interrupted) {
  return HoldsThreadLock(thread) ||
         InSystemLibrary(ProgramCounterOf(interrupted));
}

// TSan holds signals back until the thread next calls into it.
void CreatePauseTimer(Machine& machine) {
  if (kRaceDetector || !SignalHandlersAllowed() ||
      DebugSetting("asyncpreemptoff", 0) != 0) {
    return;
  }
  const SpinLockHolder hold(timer_lock);
  machine.pause_timer =
      CreateSignalTimer(CLOCK_THREAD_CPUTIME_ID, kPauseSignal, &timer_tag);
}

void DeletePauseTimer(Machine& machine) {
  const SpinLockHolder hold(timer_lock);
  machine.pause_timer_runs = false;
  if (machine.pause_timer < 0) return;
  syscall(SYS_timer_delete, std::exchange(machine.pause_timer, -1));
}

void ArmPauseTimer(Machine& machine) {
  const SpinLockHolder hold(timer_lock);
  if (machine.pause_timer < 0) return;
  // The program may have installed its own handler since the last time.
  InterceptSignal(kPauseSignal, &OnSignal);
  StartTimer(machine);
}

bool ResumePaused(SchedulerLock& lock, Processor& processor, Turn turn) {
  Machine* machine = sched.paused.PopFront();
  if (machine == nullptr) return false;
  --sched.paused_count;
  processor.BeginSlice(turn);
  Give(lock, processor, *machine);
  return true;
}

void SendPauseSignal(Machine& machine) {
  const SpinLockHolder hold(timer_lock);
  if (!InterceptSignal(kPauseSignal, &OnSignal)) return;
  machine.signalled = true;
  const ErrnoSaver saver;
  tgkill(getpid(), machine.tid, kPauseSignal);
}

}  // namespace gort::internal
