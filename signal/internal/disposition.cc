// The kernel may have chosen our handler just before the action is put back, so
// the handler can run at any time after that. A signal's `state` decides the
// race. If the handler's compare-and-swap comes before SetDisposition's
// exchange, the exchange finds kCaught and the signal is relayed. If it comes
// after, it finds kOff, and the handler performs the original action itself.

#include "gort/signal/internal/disposition.h"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <string>

#include "absl/strings/ascii.h"
#include "gort/internal/base/signals.h"
#include "gort/internal/process/lifecycle.h"

namespace gort::internal {
namespace {

enum class State { kOff, kIgnoring, kArmed, kCaught };

struct Diversion {
  std::atomic<State> state = State::kOff;
  // Written only while the state is kOff, before the handler is installed.
  struct sigaction original = {};
};

constinit Diversion diversions[NSIG];
constinit std::atomic<sem_t*> relay_wake = nullptr;
constinit std::atomic<pid_t> relay_process = 0;

struct sigaction ProgramAction(int signal) {
  struct sigaction action = {};
  sigaction(signal, nullptr, &action);
  return action;
}

void SetProgramAction(int signal, const struct sigaction& action) {
  sigaction(signal, &action, nullptr);
}

// The kernel sends these for an instruction that cannot simply be resumed.
bool CanBeFault(int signal) {
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE ||
         signal == SIGILL || signal == SIGTRAP || signal == SIGSYS;
}

bool IgnoredByDefault(int signal) {
  return signal == SIGCHLD || signal == SIGCONT || signal == SIGURG ||
         signal == SIGWINCH;
}

// Returns false if the signal is no longer diverted.
bool Catch(Diversion& diversion) {
  State state = State::kArmed;
  if (diversion.state.compare_exchange_strong(state, State::kCaught)) {
    sem_post(relay_wake);
  }
  return state != State::kOff;
}

void OnSignal(int signal, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  Diversion& diversion = diversions[signal];
  const bool is_fault = CanBeFault(signal) && info->si_code > 0;
  if (is_fault || getpid() != relay_process || !Catch(diversion)) {
    struct sigaction original = diversion.original;
    if (!ForwardSignal(original, signal, info, context) &&
        !IgnoredByDefault(signal) &&
        (is_fault || original.sa_handler == SIG_DFL)) {
      RaiseWithDefaultAction(signal, info);
    }
  }
  errno = saved_errno;
}

}  // namespace

bool IsDivertible(int signal) {
  const bool is_libcs = signal > SIGSYS && signal < SIGRTMIN;
  return signal > 0 && signal <= SIGRTMAX && !is_libcs && signal != SIGKILL &&
         signal != SIGSTOP && signal != SIGPROF;
}

bool SetDisposition(int signal, Disposition disposition, sem_t& wake) {
  Diversion& diversion = diversions[signal];
  const bool diverted = diversion.state != State::kOff;
  if (disposition == Disposition::kOriginal) {
    if (diverted) {
      SetProgramAction(signal, diversion.original);
      ResumeHandling(signal);
    }
    return diversion.state.exchange(State::kOff) == State::kCaught;
  }
  relay_wake = &wake;
  relay_process = getpid();
  if (!diverted) diversion.original = ProgramAction(signal);
  const bool catches = disposition == Disposition::kCatch;
  const State before =
      diversion.state.exchange(catches ? State::kArmed : State::kIgnoring);
  struct sigaction action = {};
  if (catches || CanBeFault(signal)) {
    action.sa_sigaction = &OnSignal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  } else {
    action.sa_handler = SIG_IGN;
  }
  SetProgramAction(signal, action);
  return before == State::kCaught;
}

bool TakeCaught(int signal) {
  State state = State::kCaught;
  return diversions[signal].state.compare_exchange_strong(state, State::kArmed);
}

bool IsIgnored(int signal) {
  return diversions[signal].state == State::kIgnoring ||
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
