#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <memory>
#include <utility>

#include "gort/internal/base/os.h"
#include "gort/internal/base/printer.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/signals.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/report/report.h"
#include "gort/internal/report/snapshot.h"
#include "gort/internal/sched/goroutine.h"

namespace gort::internal {
namespace {

constexpr Nanos kLongestStall = 5 * kSecond;

constinit std::atomic<pid_t> dying_process = 0;
constinit std::atomic<pid_t> dying_thread = 0;

// The dying thread's alone.
constinit bool wants_core = false;
constinit int watchdog = -1;
constinit sigjmp_buf* way_out = nullptr;  // Set during TryEvenIfDying.
constinit struct sigaction program_abort_action = {};

// A second place for reports, or -1.
constinit std::atomic<int> crash_output = -1;

[[noreturn]] void Stop() {
  for (;;) pause();
}

void SetActionAndUnblock(int signal, const struct sigaction& action) {
  sigaction(signal, &action, nullptr);
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, signal);
  pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
}

// Handles a fault, an abort, the watchdog, and a request for the stack. On the
// dying thread each means that the report cannot go on. Any other thread stays
// here for good, and so never sees EINTR; unless it was asked for its stack in
// the runtime's code, where it may be in mid-switch, and to stop it would hide
// two goroutines' stacks.
void OnSignal(int signal) {
  RaceHideInHandler();
  if (dying_thread == gettid()) {
    if (way_out != nullptr) siglongjmp(*way_out, 1);
    FinishDying();
  }
  {
    const ErrnoSaver saver;
    const ThreadState& thread = ThisThread();
    AnswerStackRequest(thread);
    if (signal != kLastSignal || thread.pins.get() == 0) Stop();
  }
  RaceShowInHandler();
}

void FeedWatchdog() { StartSignalTimer(watchdog, kLongestStall); }

void StartWatchdog() {
  sigaction(SIGABRT, nullptr, &program_abort_action);
  if (SignalHandlersAllowed()) {
    struct sigaction action = {};
    action.sa_handler = &OnSignal;
    action.sa_flags = SA_ONSTACK | SA_NODEFER;
    for (const int signal : {SIGSEGV, SIGABRT, SIGPIPE, kLastSignal}) {
      SetActionAndUnblock(signal, action);
    }
  }
  watchdog = CreateSignalTimer(CLOCK_MONOTONIC,
                               SignalHandlersAllowed() ? kLastSignal : SIGKILL,
                               nullptr);
  FeedWatchdog();
}

// Go's standard output has no buffer, so what was printed comes before the
// report. A stream that is in use or full is left alone.
void FlushStandardOutput() {
  pollfd room = {.fd = STDOUT_FILENO, .events = POLLOUT, .revents = 0};
  if (poll(&room, 1, 0) == 1 && room.revents == POLLOUT &&
      ftrylockfile(stdout) == 0) {
    fflush_unlocked(stdout);
    funlockfile(stdout);
  }
}

// The symbolizer maps its memory, and address space may be what ran out. So
// this gives up some that was set aside.
void ReleaseReserve() {
  constexpr size_t kLargestPage = 64 << 10;
  constexpr size_t kSize = 512 << 10;
  static constinit std::array<std::byte, kSize + kLargestPage> reserve = {};
  void* begin = reserve.data();
  size_t space = reserve.size();
  munmap(std::align(kLargestPage, kSize, begin, space), kSize);
}

}  // namespace

void BeginDying(bool dump_core) {
  RaceHide();
  ThreadState& thread = ThisThread();
  thread.locks.Enter();  // No pause from here on.
  // The child of a fork may find its parent's claim.
  if (dying_process.exchange(getpid()) == getpid()) {
    if (dying_thread == gettid()) FinishDying();
    Stop();
  }
  dying_thread = gettid();
  wants_core = dump_core;
  StartWatchdog();
  if (!NeedsAttention(thread, kForked)) FlushStandardOutput();
  ReleaseReserve();
  ResumptionBarrier::RaiseForGood();
}

void WriteCrashText(std::string_view text) {
  // First, since it is often there because nobody reads standard error.
  if (const int fd = crash_output; fd >= 0) WriteFully(fd, text);
  WriteToStderr(text);
  FeedWatchdog();
}

bool CallerIsDying() { return dying_thread != 0 && dying_thread == gettid(); }

// CLOSE_RANGE_UNSHARE first gives the thread a descriptor table of its own, so
// the others, which may still be running, lose nothing.
void FreeSomeDescriptors() {
  constexpr long kCloseRange = 436;  // Linux 5.9.
  constexpr unsigned kUnshare = 2;
  int wanted = 8;
  for (int fd = getdtablesize() - 1; fd > STDERR_FILENO && wanted > 0; --fd) {
    if (fd == crash_output) continue;
    struct stat file = {};
    if ((fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY ||
        (fstat(fd, &file) == 0 && S_ISSOCK(file.st_mode))) {
      syscall(kCloseRange, fd, fd, kUnshare);
      --wanted;
    }
  }
}

void TryEvenIfDying(absl::FunctionRef<void()> fn) {
  if (!CallerIsDying()) return fn();
  static constinit bool failed = false;
  if (failed || watchdog < 0 || !SignalHandlersAllowed()) return;
  // A forked child's heap may be locked for good, and TSan reports a handler
  // that allocates.
  if (kRaceDetector || NeedsAttention(ThisThread(), kForked)) return;
  // The report's own frames may be on the thread's signal stack, which the
  // kernel takes for unused now that the thread has left it.
  static constinit std::array<std::byte, 64 << 10> memory = {};
  const stack_t spare = {
      .ss_sp = memory.data(), .ss_flags = 0, .ss_size = memory.size()};
  stack_t signal_stack = {};
  if (sigaltstack(&spare, &signal_stack) != 0) return;
  sigjmp_buf here;
  if (sigsetjmp(here, /*savemask=*/1) == 0) {
    way_out = &here;
    fn();
  } else {
    failed = true;
  }
  way_out = nullptr;
  sigaltstack(&signal_stack, nullptr);
  FeedWatchdog();
}

void FinishDying() {
  // As with abort: the program's handler, and then the default action. If that
  // handler fails or stalls we come here again, and find the default.
  for (int round = 0; wants_core && round < 2; ++round) {
    SetActionAndUnblock(SIGABRT, std::exchange(program_abort_action, {}));
    std::raise(SIGABRT);
  }
  for (;;) syscall(SYS_exit_group, 2);
}

// A report that has begun may have read the old number. It sets `dying_process`
// before it does, and we look at that after the exchange, so one sees the
// other.
void ReplaceCrashOutput(int fd) {
  const RaceHidden hidden;
  const int old = crash_output.exchange(fd);
  if (old >= 0 && dying_process != getpid()) close(old);
}

void StopIfDying() {
  const RaceHidden hidden;
  if (dying_process == getpid() && dying_thread != gettid()) Stop();
}

}  // namespace gort::internal
