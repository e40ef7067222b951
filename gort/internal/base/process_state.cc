#include "gort/internal/base/process_state.h"

#include <cstdlib>
#include <optional>

#include "gort/internal/base/race.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/base/upcalls.h"

// Only assembly names it, which LTO cannot see, so in a file of its own it
// would stay in the archive. Its alignment stays small, since dlopen refuses
// static TLS that is aligned beyond the TCB.
extern "C" {
[[gnu::used,
  gnu::tls_model(
      "initial-exec")]] constinit thread_local gort::internal::ThreadState
    gort_thread_state = {};
}

// This ELF note marks each object that has a copy of `main_state`, for
// process/single_copy.cc. A symbol would not do: a program exports none by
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
namespace {

constinit std::atomic<bool> forked = false;
constinit std::atomic<bool> exiting = false;

// The child's one thread alone uses it.
constinit std::optional<int> child_exit_status;

}  // namespace

constinit std::atomic<MainState> main_state = MainState::kUnused;

void CheckNotForked() {
  // Relaxed: set before the child has a second thread.
  if (!forked.load(std::memory_order_relaxed)) return;
  // glibc lets a handler call exit: that runs the handlers which are left.
  if (child_exit_status.has_value()) std::exit(*child_exit_status);
  Fatal(
      "gort cannot be used in the child of a fork: call exec there, or fork "
      "before the first use of gort");
}

void MarkChildExiting(int status) { child_exit_status = status; }

bool ProcessIsExiting() {
  const RaceHidden hidden;
  return exiting;
}

void MarkExiting() { exiting = true; }

bool ProcessIsForked() { return forked; }

void MarkForked() {
  forked = true;
  exiting = false;
  ThisThread().attention |= kForked;
}

}  // namespace gort::internal
