// Sharing a signal with the program. The runtime's handler takes the place of
// the program's action, and passes on every signal that is not the runtime's.

#ifndef GORT_INTERNAL_BASE_SIGNALS_H_
#define GORT_INTERNAL_BASE_SIGNALS_H_

#include <csignal>
#include <initializer_list>

namespace gort::internal {

// Unblocks `signals` on the calling thread, and returns its previous mask.
sigset_t UnblockSignals(std::initializer_list<int> signals);

// Called at start-up if the program has set `handle_signals = false`.
void ForbidSignalHandlers();
bool SignalHandlersAllowed();

// `outer` is the program's action, which the handler replaced.
using SignalHandler = void (*)(int signal, siginfo_t* info, void* context,
                               struct sigaction& outer);

// Installs `handler`, to run on the signal stack, unless it is there already.
// Returns false if handlers are forbidden.
bool InterceptSignal(int signal, SignalHandler handler);
// Whether any handler that InterceptSignal installed is in place.
bool IsIntercepted(int signal);
// If one is, puts back the action that it replaced.
void StopIntercepting(int signal);

// Runs the handler in `outer` as the kernel would have. Returns false if it has
// none: the action is the default, or to ignore.
bool ForwardSignal(struct sigaction& outer, int signal, siginfo_t* info,
                   void* context);

// Called in a handler. When that returns, the signal comes again, and takes its
// default action.
void RaiseWithDefaultAction(int signal, siginfo_t* info);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_SIGNALS_H_
