#include "gort/internal/base/signals.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "gort/internal/base/race.h"
#include "gort/internal/base/spin_lock.h"

namespace gort::internal {
namespace {

constinit std::atomic<bool> handlers_allowed = true;

// A program may install its handler over ours, be intercepted in turn, and
// later put back what it found. Its handler must then stop running. So each
// action that we replace gets an entry point of its own, whose address says
// which action lies behind it.
struct Interception {
  SignalHandler handler = nullptr;
  struct sigaction outer = {};
};

constexpr size_t kMostInterceptions = 16;
constinit std::array<Interception, kMostInterceptions> interceptions;
constinit SpinLock intercepting;  // Guards the making of one.

template <size_t kIndex>
void EntryPoint(int signal, siginfo_t* info, void* context) {
  Interception& interception = interceptions[kIndex];
  interception.handler(signal, info, context, interception.outer);
}

constexpr auto kEntryPoints = []<size_t... kAll>(std::index_sequence<kAll...>) {
  return std::array{&EntryPoint<kAll>...};
}(std::make_index_sequence<kMostInterceptions>());

// Returns the index of the entry for this pair, which it makes if there is
// none. When the table is full, its last entry is overwritten.
size_t NewInterception(SignalHandler handler, const struct sigaction& outer) {
  size_t index = 0;
  for (; index < kMostInterceptions - 1; ++index) {
    const Interception& old = interceptions[index];
    if (old.handler == nullptr ||
        (old.handler == handler && old.outer.sa_handler == outer.sa_handler)) {
      break;
    }
  }
  interceptions[index] = {handler, outer};
  return index;
}

// Returns kMostInterceptions if `action` is none of ours.
size_t IndexOf(const struct sigaction& action) {
  return static_cast<size_t>(
      std::ranges::find(kEntryPoints, action.sa_sigaction) -
      kEntryPoints.begin());
}

struct sigaction ActionOf(int signal) {
  struct sigaction action = {};
  sigaction(signal, nullptr, &action);
  return action;
}

bool HasHandler(const struct sigaction& action) {
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

// This thread's latest call of a program's handler.
struct Forwarding {
  const siginfo_t* info;
  void (*handler)(int);
  uintptr_t frame;
};
[[gnu::tls_model(
    "initial-exec")]] constinit thread_local Forwarding latest = {};

}  // namespace

sigset_t UnblockSignals(std::initializer_list<int> signals) {
  sigset_t set = {};
  sigset_t previous;
  for (const int signal : signals) sigaddset(&set, signal);
  pthread_sigmask(SIG_UNBLOCK, &set, &previous);
  return previous;
}

void ForbidSignalHandlers() { handlers_allowed = false; }

bool SignalHandlersAllowed() {
  const RaceHidden hidden;
  return handlers_allowed;
}

bool InterceptSignal(int signal, SignalHandler handler) {
  if (!SignalHandlersAllowed()) return false;
  const SpinLockHolder hold(intercepting);
  const struct sigaction current = ActionOf(signal);
  size_t index = IndexOf(current);
  if (index == kMostInterceptions) {
    index = NewInterception(handler, current);
  } else if ((current.sa_flags & SA_SIGINFO) != 0) {
    // It is in place. Without that flag, the program has put it back by calling
    // `signal`, which loses the flags, so it is installed again below.
    return true;
  }
  const struct sigaction& outer = interceptions[index].outer;
  struct sigaction action = {};
  action.sa_sigaction = kEntryPoints[index];
  action.sa_flags =
      SA_SIGINFO | SA_ONSTACK |
      (HasHandler(outer) ? outer.sa_flags & SA_RESTART : SA_RESTART);
  sigaction(signal, &action, nullptr);
  return true;
}

bool IsIntercepted(int signal) {
  const struct sigaction action = ActionOf(signal);
  return IndexOf(action) != kMostInterceptions &&
         (action.sa_flags & SA_SIGINFO) != 0;
}

void StopIntercepting(int signal) {
  const SpinLockHolder hold(intercepting);
  const size_t index = IndexOf(ActionOf(signal));
  if (index == kMostInterceptions) return;
  sigaction(signal, &interceptions[index].outer, nullptr);
}

bool ForwardSignal(struct sigaction& outer, int signal, siginfo_t* info,
                   void* context) {
  const struct sigaction action = outer;
  if (!HasHandler(action)) return false;
  // The program's handler may chain to ours, which it once replaced, and must
  // not then be called again. Such a call comes from deeper in the stack. A new
  // signal, after that handler has left by longjmp, does not.
  const Forwarding call = {
      info, action.sa_handler,
      reinterpret_cast<uintptr_t>(__builtin_frame_address(0))};
  if (call.info == latest.info && call.handler == latest.handler &&
      call.frame < latest.frame) {
    return true;
  }
  const Forwarding previous = std::exchange(latest, call);
  if ((static_cast<unsigned>(action.sa_flags) & SA_RESETHAND) != 0) {
    outer.sa_handler = SIG_DFL;
  }
  // The kernel restores the mask when the signal returns.
  pthread_sigmask(SIG_BLOCK, &action.sa_mask, nullptr);
  if ((action.sa_flags & SA_NODEFER) != 0 &&
      sigismember(&action.sa_mask, signal) == 0) {
    UnblockSignals({signal});
  }
  if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(signal, info, context);
  } else {
    action.sa_handler(signal);
  }
  latest = previous;
  return true;
}

// Not every fault happens again when its handler returns, so the signal is
// sent. Queueing it with its siginfo keeps the faulting address for the core
// file.
void RaiseWithDefaultAction(int signal, siginfo_t* info) {
  std::signal(signal, SIG_DFL);
  if (syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), signal, info) != 0) {
    std::raise(signal);
  }
}

}  // namespace gort::internal
