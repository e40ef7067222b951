#include "gort/internal/base/spin_lock.h"

#include <sched.h>

#include <algorithm>

#include "gort/internal/base/os.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/upcalls.h"

namespace gort::internal {
namespace {

constexpr int kSpinRounds = 8;
constexpr int kYieldRounds = 8;

}  // namespace

// The waits start long. The holder then gets through several operations with
// the cache lines to itself, which beats passing them to and fro.
void Backoff::Wait() {
  if (spinning()) {
    for (int i = 8 << std::min(round_, 3); i > 0; --i) CpuRelax();
  } else if (round_ < kSpinRounds + kYieldRounds) {
    sched_yield();
  } else {
    // Yielding does nothing for a holder of lower priority, or on another core.
    Note().SleepUntil(RealNow() + 50 * kMicrosecond);
    return;
  }
  ++round_;
}

bool Backoff::spinning() const { return round_ < kSpinRounds; }

bool SpinLock::Contend(bool patient) {
  ThreadState& thread = ThisThread();
  CheckNotForked();
  // Relaxed: hints, and `TryAs` decides.
  if (holder_.load(std::memory_order_relaxed) == &thread) {
    Fatal("an element's constructor or destructor used its own channel");
  }
  ++thread.collisions;
  for (Backoff backoff; patient || backoff.spinning();) {
    backoff.Wait();
    if (holder_.load(std::memory_order_relaxed) == nullptr && TryAs(thread)) {
      return true;
    }
  }
  thread.locks.Leave();
  RaceShow();
  return false;
}

}  // namespace gort::internal
