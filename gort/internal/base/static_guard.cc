// The lock of a function-local static, which the compiler takes round its
// initializer, as a lock of the thread's: see thread_locks.h.
//
// These replace the C++ library's functions, and do not forward to them, since
// a library that is linked statically leaves none to forward to. The word has
// libstdc++'s layout, so the two can share a guard. TSan brings its own.

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdint>

#include "gort/internal/base/os.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/thread_state.h"

#if !defined(GORT_NO_INTERPOSITION) && !defined(GORT_INTERNAL_TSAN)

namespace gort::internal {
namespace {

// The ABI fixes only kDone, which the compiler's own code tests.
enum GuardState : uint32_t {
  kFree = 0,
  kDone = 1,
  kRunning = 1 << 8,
  kAwaited = kRunning | 1 << 16,
};

// The compiler's own name for the guard's type.
using Guard = long long;  // NOLINT(google-runtime-int)

std::atomic_ref<uint32_t> StateOf(Guard* guard) {
  return std::atomic_ref(*reinterpret_cast<uint32_t*>(guard));
}

void Futex(Guard* guard, int operation, uint32_t value) {
  const ErrnoSaver saver;
  syscall(SYS_futex, guard, operation, value, nullptr);
}

void Finish(Guard* guard, GuardState state) {
  if (StateOf(guard).exchange(state) == kAwaited)
    Futex(guard, FUTEX_WAKE, INT_MAX);
  // The initializer may have unlocked a mutex that another thread locked.
  if (Depth& held = ThisThread().os_locks; held.get() != 0) held.Leave();
}

}  // namespace

// The labels avoid a clash with <cxxabi.h>, whose types differ among libraries.
[[gnu::used, gnu::weak]] int AcquireGuard(Guard* guard) asm(
    "__cxa_guard_acquire");
[[gnu::used, gnu::weak]] void ReleaseGuard(Guard* guard) asm(
    "__cxa_guard_release");
[[gnu::used, gnu::weak]] void AbortGuard(Guard* guard) asm("__cxa_guard_abort");

// Returns 1 if the caller is to run the initializer. A waiter blocks its
// thread: to park would move a goroutine that has made no gort call.
int AcquireGuard(Guard* guard) {
  for (;;) {
    uint32_t seen = kFree;
    if (StateOf(guard).compare_exchange_strong(seen, kRunning)) {
      ThisThread().os_locks.Enter();
      return 1;
    }
    if ((seen & kDone) != 0) return 0;
    if (seen == kAwaited ||
        StateOf(guard).compare_exchange_strong(seen, kAwaited)) {
      Futex(guard, FUTEX_WAIT, kAwaited);
    }
  }
}

void ReleaseGuard(Guard* guard) { Finish(guard, kDone); }
void AbortGuard(Guard* guard) { Finish(guard, kFree); }

}  // namespace gort::internal

#endif
