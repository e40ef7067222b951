// What a step reads and writes. Two steps commute unless one writes what the
// other uses.
//
// Only gort's objects count. A program without data races reaches its other
// memory through those, so steps that commute on them commute altogether.
//
// Every step reads the time, so the clock's commute with none. Every operation
// reads `kEverything`. One whose effects are not known exactly writes it, and
// so commutes with no other: a cancellation, a timer's Stop, and any operation
// that footprint.cc does not list.

#ifndef GORT_TESTING_INTERNAL_FOOTPRINT_H_
#define GORT_TESTING_INTERNAL_FOOTPRINT_H_

#include <span>

#include "absl/functional/function_ref.h"
#include "gort/testing/internal/run_log.h"

namespace gort::internal {

struct Access {
  const void* object;
  bool writes;
};

inline constexpr const void* kEverything = nullptr;

inline bool Conflict(Access a, Access b) {
  return a.object == b.object && (a.writes || b.writes);
}

// None of the following calls malloc.
using AccessVisitor = absl::FunctionRef<void(Access)>;

// What is known of a step before it is taken. `only_reads` says that it will
// not change its objects.
void VisitIntended(const Intent& intent, const RunLog& log, bool only_reads,
                   AccessVisitor visit);

// What a step writes by blocking in `wait`, or by ending it. To end a select's
// wait is to take it off all its channels.
void VisitWaitedFor(const Intent& wait, const RunLog& log, AccessVisitor visit);

// The part of a step's footprint that one of its entries stands for.
void VisitAccesses(const LogEntry& entry, const RunLog& log,
                   AccessVisitor visit);

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_FOOTPRINT_H_
