// How a run ended. It outlasts the run's goroutines.

#ifndef GORT_TESTING_INTERNAL_OUTCOME_H_
#define GORT_TESTING_INTERNAL_OUTCOME_H_

#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gort/internal/base/clock.h"
#include "gort/internal/report/snapshot.h"
#include "gort/testing/internal/holds.h"
#include "gort/testing/internal/run_log.h"

namespace gort::internal {

enum class Verdict : uint8_t {
  kPassed,
  kDeadlock,
  kLeak,
  kOutOfSteps,
  kStuck,     // No step, in real time.
  kLeftLock,  // A wait for a lock that an earlier run left held.
  kRace,      // ThreadSanitizer has made a report.
  // These two have a culprit.
  kCrash,  // A panic or a fatal error.
  kExpectation,
};

// A goroutine that was there at the end.
struct Survivor {
  Actor number = 0;
  Actor parent = 0;
  bool is_culprit = false;
  // Parked; if the run was out of steps, then for half of the limit.
  bool blocked = false;
  bool awaits_left_lock = false;
  const void* wait_object = nullptr;
  std::vector<Holder> holders = {};  // Of that, if it is a lock.
  Snapshot snapshot = {};
};

struct RunOutcome {
  // What two failures share if they are the same: the verdict, and the stack of
  // the culprit, or else those of the blocked goroutines.
  using Signature = std::pair<Verdict, std::set<std::vector<uintptr_t>>>;
  Signature MakeSignature() const;

  bool failed() const { return verdict != Verdict::kPassed; }

  Verdict verdict = Verdict::kPassed;
  int64_t steps = 0;  // Under Test, the clock's alone.
  Nanos skipped = 0;  // By timers that fired early.
  // Whether the failure only shows that a guard against a hang has gone off.
  bool by_guard = false;
  bool main_has_ended = false;
  bool timers_remain = false;
  bool waited_for_outside = false;
  RunLog log;  // Empty under Test.

  // For a failure.
  std::string message;              // The culprit's.
  std::vector<Survivor> survivors;  // The culprit, and then oldest first.
};

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_OUTCOME_H_
