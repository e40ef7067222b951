#include "gort/internal/base/process_state.h"

#include <array>
#include <cstdlib>

#include "gort/internal/base/race.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/base/upcalls.h"

// Only assembly names this variable, and LTO cannot see that, so in a file of
// its own it would be left in the archive. Its alignment must stay small, since
// dlopen refuses static TLS that is aligned beyond the thread's control block.
extern "C" {
[[gnu::used,
  gnu::tls_model(
      "initial-exec")]] constinit thread_local gort::internal::ThreadState
    gort_thread_state = {};
}

// This ELF note marks each object that has a copy of `process_state`, for
// CheckSingleCopy. A symbol would not do, since a program exports none by
// default.
asm(R"(
  .pushsection .note.gort, "a", %note
  .balign 4
  .long 5, 0, 1
  .asciz "gort"
  .balign 4
  .popsection
)");

namespace gort::internal {

constinit ProcessState process_state;

static constinit int no_owner = 0;
constinit std::array<int*, 2> loader_lock_owners = {&no_owner, &no_owner};

// Relaxed: it is set before the child has a second thread.
bool ProcessIsForked() {
  return process_state.forked.load(std::memory_order_relaxed);
}

void CheckNotForked() {
  if (!ProcessIsForked()) return;
  // glibc lets a handler call exit, which then runs the handlers that are left.
  if (process_state.child_status) std::exit(*process_state.child_status);
  Fatal(
      "gort cannot be used in the child of a fork: call exec there, or fork "
      "before the first use of gort");
}

bool ProcessIsExiting() {
  const RaceHidden hidden;
  return process_state.exiting;
}

}  // namespace gort::internal
