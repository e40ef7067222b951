// Sharing a signal with the program.

#ifndef GORT_INTERNAL_BASE_SIGNALS_H_
#define GORT_INTERNAL_BASE_SIGNALS_H_

#include <csignal>

namespace gort::internal {

using SignalHandler = void (*)(int signal, siginfo_t* info, void* context);

// Installs `handler`, to run on the signal stack, unless it is there already.
// What it replaces goes to `outer`.
void InterceptSignal(int signal, SignalHandler handler,
                     struct sigaction& outer);

// Runs the handler in `outer` as the kernel would have. Returns false if it has
// none: the action is the default, or to ignore.
bool ForwardSignal(struct sigaction& outer, int signal, siginfo_t* info,
                   void* context);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_SIGNALS_H_
