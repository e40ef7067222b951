// The signals that an M blocks.
//
// The kernel gives a signal for the process to any thread that does not block
// it, so a program that blocks one in its own threads, to read it from a
// signalfd, relies on ours blocking it too. An M takes only the signals that
// concern the thread itself. Otherwise it has the mask of the thread that
// started the runtime; the signals that it blocks beyond the program's mask are
// its *extra* ones.

#ifndef GORT_INTERNAL_BASE_SIGNAL_MASK_H_
#define GORT_INTERNAL_BASE_SIGNAL_MASK_H_

#include <csignal>
#include <optional>

namespace gort::internal {

// On the thread that starts the runtime. Ms never block `pause_signal`, if
// there is one.
void InitMachineSignalMask(std::optional<int> pause_signal);

const sigset_t& MachineSignalMask();

// For an M, or a thread that has inherited an M's mask: the caller's mask
// without the extra signals. Nothing for any other thread, or for an M whose
// goroutine is blocking all signals on purpose.
std::optional<sigset_t> MaskWithoutExtraSignals();

// The same, but it keeps blocked what the main thread has blocked since the
// start. For a mask that a thread of this process will have.
std::optional<sigset_t> MaskForAnotherThread();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_SIGNAL_MASK_H_
