// GODEBUG=schedtrace=N: the scheduler's state on standard error, every N
// milliseconds. With scheddetail=1, a line for each P, M and G.

#ifndef GORT_INTERNAL_REPORT_SCHEDTRACE_H_
#define GORT_INTERNAL_REPORT_SCHEDTRACE_H_

#include "gort/internal/base/clock.h"

namespace gort::internal {

// For sysmon.
class SchedTrace {
 public:
  SchedTrace();

  void PrintIfDue(Nanos now);
  Nanos next() const { return next_; }

 private:
  const Nanos period_;
  const bool detailed_;
  const Nanos began_ = RealNow();
  Nanos next_;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_REPORT_SCHEDTRACE_H_
