// Remembering where an exception was thrown, for the report if nobody catches
// it. By then its stack has been unwound. report.cc explains how.

#ifndef GORT_INTERNAL_REPORT_CAUGHT_EXCEPTION_H_
#define GORT_INTERNAL_REPORT_CAUGHT_EXCEPTION_H_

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

}  // namespace gort::internal

#endif  // GORT_INTERNAL_REPORT_CAUGHT_EXCEPTION_H_
