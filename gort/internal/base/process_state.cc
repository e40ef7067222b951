#include "gort/internal/base/process_state.h"

#include <cstdlib>
#include <optional>

#include "gort/internal/base/fatal.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/thread_state.h"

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
