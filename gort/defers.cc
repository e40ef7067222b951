#include "gort/defers.h"

#include <memory>
#include <string>

#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/goroutine.h"

namespace gort {
namespace {

[[noreturn]] void FailWhileUnwinding() {
  std::string text = "a deferred call threw during unwinding";
  try {
    throw;
  } catch (const std::exception& exception) {
    text.append(": ").append(exception.what());
  } catch (...) {
    text.append(": not a std::exception");
  }
  internal::Fatal(text.c_str());
}

}  // namespace

Defers::~Defers() noexcept(false) {
  const bool unwinding = std::uncaught_exceptions() > exceptions_at_entry_;
  std::exception_ptr thrown;
  bool goexit = false;
  while (newest_ != nullptr) {
    const std::unique_ptr<Call> call(std::exchange(newest_, newest_->next));
    try {
      call->Run();
    } catch (internal::GoexitSignal& signal) {
      signal.received = true;
      goexit = true;
      thrown = nullptr;  // As in Go, it ends a panic.
      if (unwinding && !signal.repeated) FailWhileUnwinding();
    } catch (...) {
      if (unwinding || goexit) FailWhileUnwinding();
      thrown = std::current_exception();
    }
  }
  if (thrown != nullptr) std::rethrow_exception(thrown);
  if (goexit && !unwinding) internal::ThrowGoexit();
}

}  // namespace gort
