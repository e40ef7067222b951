// Remembering where an exception was thrown, for the report if nobody catches
// it. By then its stack has been unwound.

#ifndef GORT_INTERNAL_REPORT_CAUGHT_EXCEPTION_H_
#define GORT_INTERNAL_REPORT_CAUGHT_EXCEPTION_H_

#include <cstdint>
#include <exception>
#include <memory>

#include "absl/functional/function_ref.h"

namespace gort::internal {

class Traceback;

// An exception that is kept, to be thrown again. Unlike a std::exception_ptr it
// remembers the stack of the first throw.
class CaughtException {
 public:
  // Calls `fn`, and returns what it threw, if anything. Goexit and a thread's
  // cancellation pass through, since they belong to their goroutine or thread.
  static CaughtException From(absl::FunctionRef<void()> fn);

  explicit operator bool() const { return exception_ != nullptr; }

  [[noreturn]] void Rethrow() const;

 private:
  std::exception_ptr exception_;
  std::shared_ptr<const Traceback> origin_;  // Null if it is not known.
};

// Copies out the stack at the latest throw that was going to leave the
// goroutine with this id. Returns false, and copies nothing, if that is no
// longer known. With `handled`, the throw is forgotten, since no report will
// follow.
bool RecallThrow(int64_t id, Traceback& traceback, bool handled = false);

// When the latest exception was thrown that will end the process, on the clock
// of RealNow; or 0. It takes no lock, so the child of a fork may call it.
int64_t LatestFatalThrow();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_REPORT_CAUGHT_EXCEPTION_H_
