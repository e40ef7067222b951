// The kernel may have chosen our handler just before the action is put back, so
// the handler can run at any time after that. A signal's `state` decides the
// race. If the handler's compare-and-swap comes before SetDisposition's
// exchange, the exchange finds kCaught and the signal is relayed. If it comes
// after, it finds kOff, and the handler performs the original action itself.

#include "gort/signal/internal/disposition.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <string>

#include "absl/strings/ascii.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/signals.h"
#include "gort/internal/process/lifecycle.h"

// For code that may interrupt ThreadSanitizer's own, and so must not call it.
// Such code uses the compiler's atomics, since std::atomic's are instrumented.
#ifdef __clang__
#define GORT_UNINSTRUMENTED [[clang::disable_sanitizer_instrumentation]]
#else
#define GORT_UNINSTRUMENTED [[gnu::no_sanitize_thread]]
#endif

namespace gort::internal {

// glibc's other name for sigaction, which the sanitizers do not intercept.
int KernelSigaction(int signal, const struct sigaction* action,
                    struct sigaction* old) noexcept asm("__sigaction");

namespace {

enum State : int { kOff, kIgnoring, kArmed, kCaught };

struct Diversion {
  std::atomic_ref<int> state() { return std::atomic_ref(state_word); }

  int state_word = kOff;
  // Written only while the state is kOff, before the handler is installed.
  struct sigaction original = {};
};

constinit Diversion diversions[NSIG];

// These are only accessed atomically.
constinit uint32_t relay_has_work = 0;  // A futex.
constinit pid_t relay_process = 0;

// TSan's sigaction gives the kernel a handler of TSan's own, which puts off the
// real one until the interrupted thread or goroutine next calls into TSan. One
// that is about to sleep or to end never does, and the signal would be lost.
constexpr auto* kSigaction = kRaceDetector ? &KernelSigaction : &sigaction;

struct sigaction ProgramAction(int signal) {
  struct sigaction action = {};
  kSigaction(signal, nullptr, &action);
  return action;
}

void SetProgramAction(int signal, const struct sigaction& action) {
  kSigaction(signal, &action, nullptr);
}

// The kernel sends these for an instruction that cannot simply be resumed.
GORT_UNINSTRUMENTED bool CanBeFault(int signal) {
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE ||
         signal == SIGILL || signal == SIGTRAP || signal == SIGSYS;
}

GORT_UNINSTRUMENTED bool IsFault(int signal, const siginfo_t* info) {
  return CanBeFault(signal) && info->si_code > 0;
}

bool IgnoredByDefault(int signal) {
  return signal == SIGCHLD || signal == SIGCONT || signal == SIGURG ||
         signal == SIGWINCH;
}

// Returns false if the signal is to have its original action: it is a fault, or
// this is a forked child, or it is no longer diverted.
GORT_UNINSTRUMENTED bool Catch(int signal, const siginfo_t* info) {
  if (IsFault(signal, info) ||
      getpid() != __atomic_load_n(&relay_process, __ATOMIC_SEQ_CST)) {
    return false;
  }
  const int state = __sync_val_compare_and_swap(&diversions[signal].state_word,
                                                kArmed, kCaught);
  if (state == kArmed) WakeRelay();
  return state != kOff;
}

void PerformOriginal(int signal, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  struct sigaction original = {};
  if (const RaceHidden hidden; true) original = diversions[signal].original;
  if (!ForwardSignal(original, signal, info, context) &&
      !IgnoredByDefault(signal) &&
      (IsFault(signal, info) || original.sa_handler == SIG_DFL)) {
    RaiseWithDefaultAction(signal, info);
  }
  errno = saved_errno;
}

GORT_UNINSTRUMENTED void OnSignal(int signal, siginfo_t* info, void* context) {
  if (!Catch(signal, info)) PerformOriginal(signal, info, context);
}

}  // namespace

bool IsDivertible(int signal) {
  const bool is_libcs = signal > SIGSYS && signal < SIGRTMIN;
  return signal > 0 && signal <= SIGRTMAX && !is_libcs && signal != SIGKILL &&
         signal != SIGSTOP && signal != SIGPROF;
}

GORT_UNINSTRUMENTED void WakeRelay() {
  __atomic_store_n(&relay_has_work, 1, __ATOMIC_SEQ_CST);
  syscall(SYS_futex, &relay_has_work, FUTEX_WAKE_PRIVATE, 1);
}

void AwaitRelayWork() {
  while (std::atomic_ref(relay_has_work).exchange(0) == 0) {
    syscall(SYS_futex, &relay_has_work, FUTEX_WAIT_PRIVATE, 0, nullptr);
  }
}

bool SetDisposition(int signal, Disposition disposition) {
  Diversion& diversion = diversions[signal];
  const bool diverted = diversion.state() != kOff;
  if (disposition == Disposition::kOriginal) {
    if (diverted) {
      SetProgramAction(signal, diversion.original);
      ResumeHandling(signal);
    }
    return diversion.state().exchange(kOff) == kCaught;
  }
  std::atomic_ref{relay_process} = getpid();
  if (!diverted) diversion.original = ProgramAction(signal);
  const bool catches = disposition == Disposition::kCatch;
  const int before = diversion.state().exchange(catches ? kArmed : kIgnoring);
  struct sigaction action = {};
  if (catches || CanBeFault(signal)) {
    action.sa_sigaction = &OnSignal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  } else {
    action.sa_handler = SIG_IGN;
  }
  SetProgramAction(signal, action);
  return before == kCaught;
}

bool TakeCaught(int signal) {
  int state = kCaught;
  return diversions[signal].state().compare_exchange_strong(state, kArmed);
}

bool IsIgnored(int signal) {
  return diversions[signal].state() == kIgnoring ||
         ProgramAction(signal).sa_handler == SIG_IGN;
}

// Go's words, which are libc's without the capital.
std::string DescribeSignal(int signal) {
  if (signal <= 0 || signal > SIGSYS) return "signal " + std::to_string(signal);
  std::string text = sigdescr_np(signal);
  if (absl::ascii_islower(text[1])) text[0] = absl::ascii_tolower(text[0]);
  return text;
}

}  // namespace gort::internal
