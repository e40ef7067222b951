// The unwinder first searches for a handler, and only then unwinds. When that
// search passes a frame of gort_call_task, the frame's personality routine
// calls RecordThrow, while the thrower's frames are still there. Each goroutine
// has such a frame at its bottom, and CaughtException::From puts another just
// inside its own handler. An exception that the program catches passes neither,
// and costs nothing extra.

#include "gort/internal/report/caught_exception.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/report/traceback.h"
#include "gort/internal/sched/goroutine.h"

namespace gort::internal {
namespace {

struct Throw {
  int64_t goroutine = 0;
  std::atomic<Nanos> fatal_at = 0;  // 0 in a bubble, where no panic is fatal.
  Traceback traceback;
};

// A ring of the latest throws. They are kept here while destructors run, which
// may block. They cannot go on the heap, since the exception may be bad_alloc.
constinit std::array<Throw, 64> throws;
constinit size_t throw_count = 0;
constinit SpinLock throws_lock;  // Guards both.

// Set during the search for the handler of CaughtException::Rethrow's
// exception.
constinit thread_local const Traceback* rethrown_from = nullptr;

}  // namespace

void RecordThrow(const Goroutine& goroutine) {
  const RaceHidden hidden;
  Traceback traceback;
  if (rethrown_from == nullptr) traceback.WalkOwn();
  const SpinLockHolder hold(throws_lock);
  Throw& latest = throws[throw_count++ % throws.size()];
  latest.goroutine = goroutine.id;
  latest.fatal_at = goroutine.bubble == nullptr ? RealNow() : 0;
  latest.traceback = rethrown_from == nullptr ? traceback : *rethrown_from;
}

bool RecallThrow(int64_t id, Traceback& traceback, bool handled) {
  const SpinLockHolder hold(throws_lock);
  for (size_t age = 1; age <= throws.size(); ++age) {
    Throw& entry = throws[(throw_count - age) % throws.size()];
    if (entry.goroutine != id) continue;
    traceback = entry.traceback;
    if (handled) entry.fatal_at = entry.goroutine = 0;
    return true;
  }
  return false;
}

Nanos LatestFatalThrow() {
  const auto time = [](const Throw& entry) { return entry.fatal_at.load(); };
  return time(*std::ranges::max_element(throws, {}, time));
}

CaughtException CaughtException::From(absl::FunctionRef<void()> fn) {
  struct Call : Task {
    absl::FunctionRef<void()> fn;
  } call = {{}, fn};
  const Task::Act act = [](Task& task, Task::Action) {
    static_cast<Call&>(task).fn();
  };
  const Goroutine* const self = ThisThread().goroutine;
  CaughtException caught;
  try {
    self == nullptr ? fn() : gort_call_task(call, {}, act);
  } catch (const GoexitSignal&) {
    throw;
  } catch (...) {
    caught.exception_ = std::current_exception();
    if (!caught) throw;  // It is not a C++ exception.
    if (Traceback origin;
        self != nullptr && RecallThrow(self->id, origin, /*handled=*/true)) {
      caught.origin_ = std::make_shared<Traceback>(origin);
    }
  }
  return caught;
}

// The cleanup is the first code to run after the search, so no other throw sees
// the variable set, and the goroutine is still on the same thread.
void CaughtException::Rethrow() const {
  const auto set = [](const Traceback* origin) {
    const RaceHidden hidden;
    rethrown_from = origin;
  };
  set(origin_.get());
  const absl::Cleanup reset = [&] { set(nullptr); };
  std::rethrow_exception(exception_);
}

}  // namespace gort::internal
