// A stack is recorded when the unwinder's search for a handler passes a frame
// of gort_call_task, such as the one at the bottom of each goroutine. From puts
// another just inside its handler, and takes what that records. Rethrow writes
// it over whatever its own throw has recorded.

#include "gort/internal/report/caught_exception.h"

#include <cstdint>
#include <exception>
#include <memory>

#include "absl/functional/function_ref.h"
#include "gort/internal/report/report.h"
#include "gort/internal/report/traceback.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/stack/context.h"

namespace gort::internal {
namespace {

struct Call : Task {
  absl::FunctionRef<void()> fn;
};

void CallAndRecordThrow(absl::FunctionRef<void()> fn) {
  Call call = {{}, fn};
  gort_call_task(
      call, Task::Action::kRunAndDestroy,
      [](Task& task, Task::Action) { static_cast<Call&>(task).fn(); });
}

}  // namespace

CaughtException CaughtException::From(absl::FunctionRef<void()> fn) {
  const Goroutine* const self = ThisThread().goroutine;
  CaughtException caught;
  try {
    self == nullptr ? fn() : CallAndRecordThrow(fn);
  } catch (const GoexitSignal&) {
    throw;
  } catch (...) {
    caught.exception_ = std::current_exception();
    if (!caught) throw;  // It is not C++'s.
    if (Traceback origin; self != nullptr && TakeThrow(*self, origin)) {
      caught.origin_ = std::make_shared<Traceback>(origin);
    }
  }
  return caught;
}

void CaughtException::Rethrow() const {
  // Its destructor is the first code to run after the search.
  const struct Amender {
    ~Amender() {
      if (self != nullptr && origin != nullptr)
        AmendThrow(*self, mark, *origin);
    }
    const Goroutine* self;
    const Traceback* origin;
    uint64_t mark;
  } amender = {ThisThread().goroutine, origin_.get(), CountThrows()};
  std::rethrow_exception(exception_);
}

}  // namespace gort::internal
