// Sharing a signal with the program.

#ifndef GORT_INTERNAL_BASE_SIGNALS_H_
#define GORT_INTERNAL_BASE_SIGNALS_H_

#include <csignal>

namespace gort::internal {

// At start-up, for `handle_signals = false`.
void ForbidSignalHandlers();
bool SignalHandlersAllowed();

// `outer` is the program's action, which the handler replaced.
using SignalHandler = void (*)(int signal, siginfo_t* info, void* context,
                               struct sigaction& outer);

// Installs `handler`, to run on the signal stack, unless it is there already.
// Returns false if handlers are forbidden.
bool InterceptSignal(int signal, SignalHandler handler);

// Runs the handler in `outer` as the kernel would have. Returns false if it has
// none: the action is the default, or to ignore.
bool ForwardSignal(struct sigaction& outer, int signal, siginfo_t* info,
                   void* context);

// For a handler: when it returns, the signal comes again, to the default
// action.
void RaiseWithDefaultAction(int signal, siginfo_t* info);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_SIGNALS_H_
