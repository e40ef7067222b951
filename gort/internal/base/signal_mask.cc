#include "gort/internal/base/signal_mask.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>

#include "gort/internal/base/os.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/thread_state.h"

namespace gort::internal {
namespace {

// Neither is written once `known` is set.
constinit sigset_t program_mask = {};
constinit sigset_t machine_mask = {};
constinit std::atomic<bool> known = false;

// Faults; what a system call raises on its caller; and profilers' ticks.
bool ConcernsTheThread(int signal) {
  switch (signal) {
    case SIGABRT:
    case SIGFPE:
    case SIGILL:
    case SIGSYS:
    case SIGTRAP:
    case SIGPIPE:
    case SIGTTIN:
    case SIGTTOU:
    case SIGXFSZ:
    case SIGPROF:
    case SIGVTALRM:
    case SIGKILL:  // These two cannot be blocked.
    case SIGSTOP:
      return true;
    default:
      return false;
  }
}

bool Has(const sigset_t& mask, int signal) {
  return sigismember(&mask, signal) == 1;
}

// Code that blocks all signals may spare the faults, but spares no timer's.
bool BlocksAllOnPurpose(const sigset_t& mask) {
  return Has(mask, SIGVTALRM) && !Has(machine_mask, SIGVTALRM);
}

[[gnu::constructor]] void NoteMaskAtLoad() {
  if (!known) pthread_sigmask(SIG_SETMASK, nullptr, &program_mask);
}

}  // namespace

void InitMachineSignalMask(std::optional<int> pause_signal) {
  pthread_sigmask(SIG_SETMASK, nullptr, &machine_mask);
  // A library's worker that blocks all signals does not speak for the program.
  if (gettid() == getpid() || !Has(machine_mask, SIGVTALRM)) {
    program_mask = machine_mask;
  }
  for (int signal = 1; signal < NSIG; ++signal) {
    if (signal == SIGSEGV || signal == SIGBUS || signal == pause_signal) {
      sigdelset(&machine_mask, signal);
    } else if (!ConcernsTheThread(signal)) {
      sigaddset(&machine_mask, signal);
    }
  }
  known = true;
}

const sigset_t& MachineSignalMask() { return machine_mask; }

std::optional<sigset_t> MaskWithoutExtraSignals() {
  const RaceHidden hidden;
  if (!known) return std::nullopt;
  sigset_t mask;
  pthread_sigmask(SIG_SETMASK, nullptr, &mask);
  if (BlocksAllOnPurpose(mask)) return std::nullopt;
  const bool on_machine = ThisThread().machine != nullptr;
  for (int signal = 1; signal < NSIG; ++signal) {
    const bool machines_block = Has(machine_mask, signal);
    if (!on_machine && Has(mask, signal) != machines_block) return std::nullopt;
    if (machines_block && !Has(program_mask, signal)) sigdelset(&mask, signal);
  }
  return mask;
}

std::optional<sigset_t> MaskForAnotherThread() {
  // Blocking all signals is mostly for a moment, as round a thread's creation.
  constexpr uint64_t kSignOfAll = uint64_t{1} << (SIGVTALRM - 1);
  static constinit std::atomic<uint64_t> main_blocks = 0;
  std::optional<sigset_t> mask = MaskWithoutExtraSignals();
  if (!mask.has_value()) return mask;
  const RaceHidden hidden;
  const uint64_t seen = BlockedSignals(getpid()).value_or(kSignOfAll);
  if ((seen & kSignOfAll) == 0) main_blocks = seen;
  const uint64_t blocked = main_blocks;
  for (int signal = 1; signal < NSIG; ++signal) {
    if ((blocked >> (signal - 1) & 1) != 0 && Has(machine_mask, signal)) {
      sigaddset(&*mask, signal);
    }
  }
  return mask;
}

}  // namespace gort::internal
