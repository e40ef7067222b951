#include "gort/internal/process/exit.h"

#include <stdio_ext.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <utility>

#include "gort/internal/base/os.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/process/maxprocs.h"
#include "gort/internal/process/stragglers.h"
#include "gort/internal/report/report.h"
#include "gort/internal/sched/scheduler.h"

// glibc's list of open streams. It exports these, but has no header for them.
extern "C" {
void _IO_list_lock();
void _IO_list_unlock();
FILE* _IO_iter_begin();
FILE* _IO_iter_next(FILE* stream);
}

namespace gort::internal {
namespace {

// The exiting thread is stuck after this long on a futex; or, where procfs does
// not name the call, after this long in any.
constexpr Nanos kLongestFutexWait = 10 * kMillisecond;
constexpr Nanos kLongestUnknownWait = 100 * kMillisecond;
// A handler is slow after this long off the CPU, or this long in all.
constexpr Nanos kSlowIfIdle = kSecond;
constexpr Nanos kSlowIfBusy = 5 * kSecond;

// Under the scheduler's lock.
struct Exit {
  bool operator==(const Exit&) const = default;

  pid_t thread = 0;
  bool in_exit_call = false;  // As opposed to back in main, after Main.
  int64_t handlers = 0;       // That it has begun.
  // Counts its entries to and returns from this file's waits, so is odd during
  // one. Those need no watching.
  int64_t transitions = 0;
  bool slow_handler = false;
  Nanos stopped_at = 0;
  bool settled = false;  // The wait for that stop's stragglers is over.
};

constinit Exit state;

// The process in which the runtime runs, once it does.
constinit std::atomic<pid_t> runtime_process = 0;

void Stop(SchedulerLock& lock) {
  if (sched.stopped.exchange(true)) return;
  state.stopped_at = RealNow();
  state.settled = false;
  UpdateProcessors(lock);
  WakePausedStragglers(lock);
  lock.WakeSysmon();
}

void Resume(SchedulerLock& lock) {
  if (!sched.stopped.exchange(false)) return;
  ReleaseStragglers(lock);
  UpdateProcessors(lock);
  EnsurePoller(lock, EarliestTimer());
  lock.WakeSpawner();
}

// On the exiting thread. Ends the wait that the caller has marked.
void StopAndSettle() {
  std::optional<Nanos> stopped_at;
  if (SchedulerLock lock; state.thread == gettid() && !state.slow_handler) {
    Stop(lock);
    if (!state.settled) stopped_at = state.stopped_at;
  }
  if (stopped_at.has_value()) AwaitStragglers(*stopped_at);
  RaceAcquire(&kEndOfMain);
  const SchedulerLock lock;
  // Only now, since a thread that takes over meanwhile must wait as well.
  if (stopped_at == state.stopped_at) state.settled = true;
  if (state.thread == gettid()) state.transitions += state.transitions % 2;
}

// Makes the caller the exiting thread, about to run a handler. Two threads must
// not run handlers at once, so the second waits. Yet the first may be waiting
// for the second: if goroutines run and it makes no progress, the second takes
// over.
void Claim(bool in_exit_call) {
  const pid_t self = gettid();
  int64_t handlers = 0;
  for (Nanos progress_at = RealNow();;
       Note().SleepUntil(RealNow() + kLongestFutexWait)) {
    const SchedulerLock lock;
    if (std::exchange(handlers, state.handlers) != state.handlers ||
        sched.stopped) {
      progress_at = RealNow();
    }
    if (state.thread == self || !state.in_exit_call ||
        RealNow() - progress_at >= kSlowIfBusy) {
      state.thread = self;
      state.in_exit_call |= in_exit_call;
      ++state.handlers;
      state.transitions |= 1;
      state.slow_handler = false;
      return;
    }
  }
}

void Advance(bool in_exit_call) {
  const ErrnoSaver saver;
  YieldToReport();
  const RaceHidden hidden;
  if (ThisThread().goroutine != nullptr) BecomePlainThread();
  Claim(in_exit_call);
  StopAndSettle();
  StopIfDying();
}

// Sysmon's record of the exiting thread.
class ExitWatcher {
 public:
  void Look(Nanos now) {
    Exit seen;
    if (const SchedulerLock lock; true) seen = state;
    if (seen.thread == 0) return;
    const Nanos cpu = ThreadCpuTime(seen.thread);
    const bool watched = seen.transitions % 2 == 0;
    // The wait for stragglers is not the handler's time.
    const bool settling =
        seen.settled ? !last_.settled : !watched && sched.stopped;
    if (seen.handlers != last_.handlers || settling)
      handler_began_ = {now, cpu};
    if (seen.transitions != last_.transitions) moved_ = {now, cpu};
    last_ = seen;
    const bool stuck = watched && IsStuck(seen.thread, {now, cpu});

    if (SchedulerLock lock; state != seen) {
      return;  // The thread has moved on, and the findings are stale.
    } else if (stuck || IsSlow({now, cpu})) {
      state.slow_handler = !stuck || IsSlow({now, cpu});
      Resume(lock);
    } else if (watched) {
      Stop(lock);
      seen = state;
    }
    if (watched) SignalStragglers(seen.stopped_at);
  }

 private:
  struct Clocks {
    Nanos real = 0;
    Nanos cpu = 0;
  };

  bool IsStuck(pid_t thread, Clocks now) {
    const std::optional<SystemCall> call = BlockedCall(thread);
    if (call.has_value() ? call->number != SYS_futex
                         : now.cpu != moved_.cpu || !ThreadIsAsleep(thread)) {
      moved_ = now;
    }
    return now.real - moved_.real >=
           (call.has_value() ? kLongestFutexWait : kLongestUnknownWait);
  }

  bool IsSlow(Clocks now) const {
    const Nanos real = now.real - handler_began_.real;
    return last_.slow_handler || real >= kSlowIfBusy ||
           real - (now.cpu - handler_began_.cpu) >= kSlowIfIdle;
  }

  Exit last_;
  Clocks handler_began_;
  Clocks moved_;  // When the thread was last seen not to be blocked.
};

// Since glibc 2.38 the last flush locks every stream, and so would wait for a
// goroutine that is blocked in reading one. Such a stream has nothing to flush.
void LetFlushPassReaders() {
  _IO_list_lock();
  for (FILE* f = _IO_iter_begin(); f != nullptr; f = _IO_iter_next(f)) {
    if (ftrylockfile(f) == 0) {
      funlockfile(f);
    } else if (__freading(f) != 0) {
      __fsetlocking(f, FSETLOCKING_BYCALLER);
    }
  }
  _IO_list_unlock();
}

// The leak checker knows only the stacks that threads are on, and the registers
// that are not saved on a signal stack.
void ShowGoroutinesToLeakChecker() {
  const RaceHidden hidden;
  ForEachGoroutine([](Goroutine& goroutine) {
    const auto* sp = static_cast<const std::byte*>(goroutine.context.sp.load());
    const Stack* stack = goroutine.stack;
    if (stack != nullptr && sp >= stack->base && sp < stack->start) {
      AddLeakRoot(sp, static_cast<size_t>(stack->start - sp));
    }
  });
  ForEachStragglerContext(
      [](const ucontext_t& context) { AddLeakRoot(&context, sizeof context); });
}

}  // namespace

// Where exit_hooks.cc has no effect, this handler is what begins the exit.
void StopGoroutinesAtExit() {
  runtime_process = getpid();
  std::atexit([] {
    BeforeExitHandler();
    if (ProcessIsForked()) return;
    LetFlushPassReaders();
    if (kAddressSanitizer) ShowGoroutinesToLeakChecker();
  });
}

bool RuntimeRunsHere() { return runtime_process == getpid(); }

void BeforeExitHandler() {
  const RaceHidden hidden;
  const bool first = !ProcessIsExiting();
  MarkExiting();
  if (ProcessIsForked()) {
    // Only a handler can learn what main returned. This one runs next.
    if (first)
      on_exit([](int status, void*) { MarkChildExiting(status); }, nullptr);
    return;
  }
  // A signal handler that calls exit may have interrupted the runtime itself.
  const ThreadState& thread = ThisThread();
  const bool in_runtime = thread.locks.get() != 0 ||
                          (thread.machine != nullptr && thread.pins.get() != 0);
  if (RuntimeRunsHere() && !in_runtime) {
    Advance(/*in_exit_call=*/true);
  }
}

bool IsExitingThread() {
  if (!ProcessIsExiting() || ProcessIsForked() ||
      ThisThread().locks.get() != 0) {
    return false;
  }
  const SchedulerLock lock;
  return state.thread == gettid();
}

void EndMain() {
  SchedulerLock lock;
  MarkExiting();
  main_state = MainState::kReturned;
  if (state.thread == 0) Stop(lock);
}

void ExitFromMain() { Advance(/*in_exit_call=*/false); }

void BeginWaitAtExit(bool only_sleeps) {
  SchedulerLock lock;
  if (state.thread != gettid()) return;
  state.transitions |= 1;
  if (!only_sleeps) Resume(lock);
}

void EndWaitAtExit() {
  const ErrnoSaver saver;
  StopAndSettle();
}

Nanos WatchExit(Nanos now) {
  if (!ProcessIsExiting()) return kNever;
  static constinit ExitWatcher watcher;
  watcher.Look(now);
  return now + kMillisecond;
}

}  // namespace gort::internal
