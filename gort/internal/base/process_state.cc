#include "gort/internal/base/process_state.h"

#include <unistd.h>

#include "gort/internal/base/fatal.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/thread_state.h"

namespace gort::internal {
namespace {

constinit std::atomic<bool> forked = false;
constinit std::atomic<bool> exiting = false;

// exit destroys the calling thread's thread-locals before any static.
struct ExitWatch {
  ~ExitWatch() {
    const RaceHidden hidden;
    if (ThisThread().goroutine != nullptr || gettid() == getpid())
      exiting = true;
  }
};

[[maybe_unused]] const bool main_thread_watched = (WatchForExitCall(), true);

}  // namespace

constinit std::atomic<MainState> main_state = MainState::kUnused;

void CheckNotForked() {
  // Relaxed: set before the child has a second thread.
  if (forked.load(std::memory_order_relaxed)) {
    Fatal(
        "gort cannot be used in the child of a fork: call exec there, or fork "
        "before the first use of gort");
  }
}

void WatchForExitCall() {
  [[maybe_unused]] static thread_local ExitWatch watch;
}

bool ProcessIsExiting() {
  const RaceHidden hidden;
  return exiting;
}

void MarkExiting() { exiting = true; }

bool ProcessIsForked() { return forked; }

void MarkForked() {
  forked = true;
  ThisThread().attention |= kForked;
}

}  // namespace gort::internal
