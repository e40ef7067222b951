// What the process does when a signal arrives: package signal's handler, and
// the actions that it displaces. Only the relay thread calls these functions.

#ifndef GORT_SIGNAL_INTERNAL_DISPOSITION_H_
#define GORT_SIGNAL_INTERNAL_DISPOSITION_H_

#include <string>

namespace gort::internal {

enum class Disposition { kOriginal, kCatch, kIgnore };

// Whether package signal may change what `signal` does.
bool IsDivertible(int signal);

// Returns whether the signal had been caught and not yet taken.
bool SetDisposition(int signal, Disposition disposition);

// Sleeps until a signal has been caught, or WakeRelay has been called, since
// the last return. Any thread may call WakeRelay.
void AwaitRelayWork();
void WakeRelay();

// Whether the signal has been caught since the last call. Repeats merge.
bool TakeCaught(int signal);

// Whether the program's action for `signal` is to ignore it. For any thread.
bool IsIgnored(int signal);

// Go's name for `signal`, such as "interrupt". For any thread.
std::string DescribeSignal(int signal);

}  // namespace gort::internal

#endif  // GORT_SIGNAL_INTERNAL_DISPOSITION_H_
