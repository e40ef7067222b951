// The end of the process. Exit handlers, which include the destructors of
// statics, must not race with goroutines, and must not wait for ever for one
// either. So goroutines stop first, and go on only while a handler needs them.
//
// 1. The destructor of a thread_local begins the exit. libc runs it before any
//    handler, and since glibc 2.41 inside the lock that lets one thread exit,
//    so the two agree on which thread that is. The main thread makes such a
//    variable when gort is loaded, and libc/locks.cc makes one for any thread
//    that calls `exit`. For other ways out, such as `err` on another thread, an
//    atexit handler begins it, after the handlers that are newer than the
//    runtime.
//
// 2. The first thread to begin is the *exiting thread*. It decides the status,
//    and later ones sleep. The return of Main makes its caller the exiting
//    thread too, but only until some thread really calls exit.
//
// 3. All Ps are taken away, so no goroutine is resumed. A goroutine that is
//    still on a thread gets the pause signal, and waits in its handler. If it
//    may hold a lock, such as malloc's, it declines the signal and gets
//    another, unless it was blocked in a system call.
//
// 4. While the exiting thread waits in a gort call, goroutines run. They also
//    run once it has been stuck in one handler for a second, since it may be
//    polling or joining. A fresh atexit handler, which libc runs next, then
//    stops them again.

#include <stdio_ext.h>
#include <ucontext.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "gort/internal/base/os.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/process/lifecycle.h"
#include "gort/internal/report/report.h"
#include "gort/internal/sched/preempt.h"
#include "gort/internal/sched/scheduler.h"

namespace gort::internal {
namespace {

// Step 3. For this long, a thread that holds one of libc's locks gets no
// signal, since it would stop with the lock if it happened to be blocked.
constexpr Nanos kTimeToUnlock = 10 * kMillisecond;
// How many signals a thread may decline.
constexpr int kMostRefusals = 500;
// The CPU time that such a thread gets before the next signal. Without that it
// might spend it all in the handler, and decline each at the same instruction.
constexpr Nanos kTimeToMoveOn = 100 * kMicrosecond;
// A thread that uses this much CPU time without taking the signal has blocked
// it, or gort has no handler.
constexpr Nanos kTimeToAnswer = 20 * kMillisecond;
// The limit for a machine that is too busy to run the threads. Halfway to it,
// no thread may decline any more.
constexpr Nanos kLongestWait = 5 * kSecond;

// Step 4. The exiting thread is stuck once a handler has spent this long off
// the CPU, or this long in all.
constexpr Nanos kStuckIfIdle = kSecond;
constexpr Nanos kStuckIfBusy = 5 * kSecond;
// When the fresh handler is registered. That is early, because its run is the
// only sign that one slow handler has ended and another begun.
constexpr Nanos kSlowHandler = 100 * kMillisecond;

// The process in which the runtime has started, if any. A child has another id.
constinit std::atomic<pid_t> runtime_process = 0;

// These are guarded by the scheduler's lock.
constinit pid_t exiting_thread = 0;
constinit bool exit_was_called = false;  // False if Main has only returned.
constinit bool has_fresh_handler = false;
// When the exiting thread last went on from step 3, and its CPU time then.
// kNever until it has.
constinit Nanos progress_at = kNever;
constinit Nanos cpu_at_progress = 0;

// Threads that are paused in mid-goroutine wake at a stop too, since they may
// hold a lock, and must go by step 3.
void SetStopped(SchedulerLock& lock, bool stopped) {
  progress_at = kNever;
  if (sched.stopped == stopped) return;
  sched.stopped = stopped;
  UpdateProcessors(lock);
  for (Machine* m = sched.all_machines; m != nullptr; m = m->next_of_all) {
    m->at_exit.refusals = 0;
    if (m->running != nullptr) lock.Wake(*m);
  }
  EnsurePoller(lock, EarliestTimer());
  lock.WakeSysmon();
  lock.WakeSpawner();
}

// Step 3, for one M. Returns true if it has a goroutine, and there is no need
// to wait for that: it has stopped, or the signal cannot reach it. A pinned M
// is in the runtime's code, which it soon leaves.
bool SignalUnlessSettled(Machine& machine, Nanos waited) {
  const SchedulerLock lock;
  if (!sched.stopped || machine.running == nullptr) return false;
  if (machine.at_exit.stopped_in != nullptr) return true;
  if (!machine.thread->pins.IsZeroFromAfar()) return false;
  const Nanos cpu = ThreadCpuTime(machine.tid);
  const Nanos used = cpu - machine.at_exit.cpu_at_signal;
  if (machine.signalled) {
    // A signal that a sleeping thread could take would have woken it, unless
    // that is a brief wait inside the kernel.
    if (used < kTimeToAnswer &&
        (waited < kTimeToUnlock || !ThreadIsAsleep(machine.tid))) {
      return false;
    }
    // No other signal will follow, so if this one does arrive, it must hold.
    machine.at_exit.refusals = kMostRefusals;
    return machine.signalled;
  }
  if (waited < kTimeToUnlock && HoldsThreadLock(*machine.thread)) return false;
  if (used < kTimeToMoveOn && !ThreadIsAsleep(machine.tid)) return false;
  if (waited >= kLongestWait / 2) machine.at_exit.refusals = kMostRefusals;
  machine.at_exit.cpu_at_signal = cpu;
  machine.signalled = true;  // Also if there is no handler to clear it.
  SendPauseSignal(machine);
  return false;
}

// Returns whether every M that is awake has settled. With no P left, one that
// is not awake cannot come to run a goroutine, so the answer stays true.
bool SignalAllUnlessSettled(Nanos waited) {
  int left = 0;
  Machine* all = nullptr;  // The list only grows, at its head.
  if (const SchedulerLock lock; sched.stopped) {
    left = sched.awake + sched.starting;
    all = sched.all_machines;
  }
  for (Machine* m = all; m != nullptr; m = m->next_of_all) {
    left -= int{SignalUnlessSettled(*m, waited)};
  }
  return left <= 0;
}

// Step 3. It does nothing but on the exiting thread.
void StopGoroutines() {
  const ErrnoSaver saver;
  if (SchedulerLock lock; exiting_thread == gettid()) {
    SetStopped(lock, true);
  } else {
    return;
  }
  for (Nanos began = RealNow(), waited = 0;
       !SignalAllUnlessSettled(waited) && waited < kLongestWait;
       waited = RealNow() - began) {
    Note().SleepUntil(RealNow() + 20 * kMicrosecond);
  }
  RaceAcquire(&kEndOfMain);
  if (const SchedulerLock lock; exiting_thread == gettid()) {
    progress_at = RealNow();
    cpu_at_progress = ThreadCpuTime(exiting_thread);
  }
}

// Step 2, and then step 3. The exiting thread may come here many times.
void BecomeExitingThread(bool called_exit) {
  YieldToReport();
  const RaceHidden hidden;
  if (ThisThread().goroutine != nullptr) BecomePlainThread();
  for (;; pause()) {
    const SchedulerLock lock;
    if (exit_was_called && exiting_thread != gettid()) continue;
    exiting_thread = gettid();
    exit_was_called |= called_exit;
    has_fresh_handler = false;
    progress_at = kNever;
    break;
  }
  StopGoroutines();
  StopIfDying();
}

// Step 1: the caller is inside exit.
void BeginExit() {
  const RaceHidden hidden;
  if (!process_state.exiting.exchange(true) && ProcessIsForked()) {
    // Only a handler can learn the status. This one runs next.
    on_exit([](int status, void*) { process_state.child_status = status; },
            nullptr);
  }
  // A signal handler that calls exit may have interrupted the runtime itself.
  const ThreadState& thread = ThisThread();
  if (runtime_process == getpid() && thread.locks.get() == 0 &&
      (thread.machine == nullptr || thread.pins.get() == 0)) {
    BecomeExitingThread(/*called_exit=*/true);
  }
}

// The leak checker knows only the stacks that threads are on, and misses the
// registers that are saved on a signal stack.
void ShowGoroutinesToLeakChecker() {
  ForEachGoroutine([](Goroutine& goroutine) {
    const auto* sp = static_cast<const std::byte*>(goroutine.context.sp.load());
    const Stack* stack = goroutine.stack;
    if (stack != nullptr && sp >= stack->base && sp < stack->start) {
      AddLeakRoot(sp, static_cast<size_t>(stack->start - sp));
    }
  });
  for (Machine* m = sched.all_machines; m != nullptr; m = m->next_of_all) {
    const ucontext_t* registers = m->at_exit.stopped_in;
    if (registers != nullptr) AddLeakRoot(registers, sizeof *registers);
  }
}

}  // namespace

// pthread_exit on the main thread does not destroy its thread_locals.
void WatchThreadForExit() {
  struct Watch {
    ~Watch() { BeginExit(); }
  };
  [[maybe_unused]] static thread_local const Watch watch;
}

void StopGoroutinesAtExit() {
  runtime_process = getpid();
  std::atexit([] {
    BeginExit();
    if (ProcessIsForked()) return;
    // Since glibc 2.38 the last flush locks every stream, and so would wait for
    // a goroutine that is blocked in reading standard input.
    if (ftrylockfile(stdin) != 0)
      __fsetlocking(stdin, FSETLOCKING_BYCALLER);
    else
      funlockfile(stdin);
    if (kAddressSanitizer) ShowGoroutinesToLeakChecker();
  });
}

void StopProcessorsAfterMain() {
  SchedulerLock lock;
  process_state.exiting = true;
  if (exiting_thread == 0) SetStopped(lock, true);
}

void BeginExitAfterMain() { BecomeExitingThread(/*called_exit=*/false); }

// Step 3, on a goroutine's thread. This clears `stopped_in` and then reads
// `sched.stopped`, and a new stop does the reverse. So a thread that the
// exiting thread has seen stopped does not go on.
bool StopForExit(ThreadState& thread, ucontext_t& interrupted) {
  Machine& machine = *thread.machine;
  if (sched.stopped && !WasInSystemCall(interrupted) &&
      (MayHoldLock(thread, interrupted) ||
       InVdso(ProgramCounterOf(interrupted))) &&
      machine.at_exit.refusals++ < kMostRefusals) {
    return false;
  }
  RaceRelease(&kEndOfMain);
  while (sched.stopped) {
    machine.at_exit.stopped_in = &interrupted;
    while (sched.stopped) machine.note.SleepUntil(kNever);
    machine.at_exit.stopped_in = nullptr;
  }
  return true;
}

// Step 4.
void BeginWaitAtExit() {
  SchedulerLock lock;
  if (exiting_thread == gettid()) SetStopped(lock, false);
}

void EndWaitAtExit() { StopGoroutines(); }

// Sysmon must not allocate. atexit does not here: the handler that is running
// has left a free place in libc's list.
void WatchForStuckExit(Nanos now) {
  if (!sched.stopped) return;
  if (SchedulerLock lock; now - progress_at < kSlowHandler) {
    return;
  } else if (!exit_was_called || std::exchange(has_fresh_handler, true)) {
    const Nanos all = now - progress_at;
    const Nanos idle = all - (ThreadCpuTime(exiting_thread) - cpu_at_progress);
    if (idle >= kStuckIfIdle || all >= kStuckIfBusy) SetStopped(lock, false);
    return;
  }
  std::atexit(&BeginExit);
}

}  // namespace gort::internal
