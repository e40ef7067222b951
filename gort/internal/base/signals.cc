#include "gort/internal/base/signals.h"

#include <pthread.h>

namespace gort::internal {
namespace {

bool HasHandler(const struct sigaction& action) {
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

}  // namespace

void InterceptSignal(int signal, SignalHandler handler,
                     struct sigaction& outer) {
  struct sigaction current = {};
  sigaction(signal, nullptr, &current);
  if (current.sa_sigaction == handler) return;
  outer = current;
  struct sigaction action = {};
  action.sa_sigaction = handler;
  action.sa_flags =
      SA_SIGINFO | SA_ONSTACK |
      (HasHandler(outer) ? outer.sa_flags & SA_RESTART : SA_RESTART);
  sigaction(signal, &action, nullptr);
}

bool ForwardSignal(struct sigaction& outer, int signal, siginfo_t* info,
                   void* context) {
  const struct sigaction action = outer;
  if (!HasHandler(action)) return false;
  if ((static_cast<unsigned>(action.sa_flags) & SA_RESETHAND) != 0) {
    outer.sa_handler = SIG_DFL;
  }
  // The kernel restores the mask when the signal returns.
  pthread_sigmask(SIG_BLOCK, &action.sa_mask, nullptr);
  if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(signal, info, context);
  } else {
    action.sa_handler(signal);
  }
  return true;
}

}  // namespace gort::internal
