#include "gort/internal/base/fence.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "gort/internal/base/fatal.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/race.h"

namespace gort::internal {
namespace {

bool Membarrier(int command) {
  const ErrnoSaver saver;
  return syscall(SYS_membarrier, command, 0, 0) == 0;
}

std::atomic<bool> membarrier_refused;

}  // namespace

constinit std::atomic<bool> membarrier_ready = false;

// Registering twice is harmless, so racing callers need no lock.
bool EnableMembarrier() {
  const RaceHidden hidden;
  if (!membarrier_ready && !membarrier_refused) {
    const bool works = Membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) &&
                       Membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    (works ? membarrier_ready : membarrier_refused) = true;
  }
  return membarrier_ready;
}

void FullFence() {
#ifdef GORT_INTERNAL_TSAN
  __sync_synchronize();  // GCC rejects the standard fence under TSan.
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

bool TryHeavyFence() {
  FullFence();
  return !EnableMembarrier() || Membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
}

void HeavyFence() {
  if (!TryHeavyFence()) {
    Fatal(
        "membarrier worked and is now refused: install seccomp filters before "
        "the first use of gort, or allow it");
  }
}

}  // namespace gort::internal
