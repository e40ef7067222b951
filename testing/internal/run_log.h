// What happened in an explored run.
//
// A run is a sequence of steps. In each, one actor has the bubble to itself:
// the clock, which fires timers, or a goroutine, which runs from one schedule
// point or wait to its next.

#ifndef GORT_TESTING_INTERNAL_RUN_LOG_H_
#define GORT_TESTING_INTERNAL_RUN_LOG_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "gort/internal/sched/wait/operation.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/testing/internal/call_sites.h"
#include "gort/testing/internal/mapped_vector.h"

namespace gort::internal {

// Goroutines are numbered from 1, in order of creation.
using Actor = int32_t;
inline constexpr Actor kClock = 0;
inline constexpr Actor kMain = 1;
inline constexpr Actor kOutside = -1;  // A waker that is not in the bubble.

struct LoggedCase {
  const void* channel;  // Null for a nil channel, a time limit and the default.
  ObjectEvent kind;
};

// How a goroutine's next step begins.
struct Intent {
  enum class Kind : uint8_t {
    kStart,          // At the start of its function.
    kCallbackStart,  // The same, if a timer or the like started it, and not Go.
    kOperation,      // With `op`.
    kResume,         // Inside `op`, where it blocked.
  };

  Kind kind = Kind::kStart;
  Op op = Op::kGo;
  Site site = kNoSite;
  uint32_t first_case = 0;  // Of a select; see `RunLog::CasesOf`.
  uint32_t cases = 0;
  const void* object = nullptr;
};

struct LogEntry {
  enum class Kind : uint8_t {
    // `intent` is the actor's.
    kStep,      // Opens a step. `value` is 1 if that is a preemption.
    kBlock,     // `value` is the WaitReason.
    kSelected,  // `value` is the position of the case.
    // `intent` is that of goroutine `value`.
    kWake,
    kSpawn,
    // Only `intent.object` and `intent.site` are set.
    kMade,   // `value` is 1 for a channel.
    kRand,   // The program has drawn from its generator, the object.
    kTouch,  // Changed, with no schedule point of its own.
    kExit,   // The object is the goroutine's stack, of `value` bytes.
    // No intent.
    kDraw,        // `value` is the random number.
    kTimer,       // `value` is the time since the start.
    kEarlyTimer,  // The same, while goroutines could run.
  };

  Kind kind;
  Actor actor;
  int64_t value = 0;
  Intent intent = {};
};

class RunLog {
 public:
  void Clear();

  // None of these calls malloc. A run of millions of steps loses its earlier
  // entries and cases.
  void Add(const LogEntry& entry);
  void AddCase(LoggedCase select_case, Intent& select);
  // If the latest entry is a kSpawn, says that it came from a Go at `site`.
  void ConfirmGo(Site site);

  std::span<const LogEntry> entries() const { return entries_.items(); }
  std::span<const LoggedCase> CasesOf(const Intent& select) const;
  bool whole() const { return whole_; }

  CallSites& sites() { return sites_; }
  const CallSites& sites() const { return sites_; }

  // How many entries, from the first on, agree in all but addresses.
  size_t CommonPrefix(const RunLog& other) const;
  // Takes the sites of a replay, for as long as that went the same way.
  void AdoptSites(const RunLog& replay);

 private:
  MappedVector<LogEntry> entries_;
  MappedVector<LoggedCase> cases_;
  uint32_t lost_cases_ = 0;
  bool whole_ = true;
  CallSites sites_;
};

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_RUN_LOG_H_
