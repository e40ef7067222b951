// Who makes the choices of an explored run.

#ifndef GORT_TESTING_INTERNAL_STRATEGY_H_
#define GORT_TESTING_INTERNAL_STRATEGY_H_

#include <cstdint>

#include "gort/internal/base/clock.h"
#include "gort/internal/base/list.h"
#include "gort/internal/sched/wait/operation.h"
#include "gort/testing/internal/member.h"
#include "gort/testing/internal/run_log.h"

namespace gort::internal {

// The actors that could take the next step. Where a Member* names one, null is
// the clock.
struct Candidates {
  enum class Clock : uint8_t {
    kStopped,  // It is no candidate.
    kDue,      // A timer is due already.
    kAhead,    // It would jump to the next timer.
  };

  // The goroutine that would run on if nothing interfered, or null.
  Member* running() const {
    return last != nullptr && last->intent.op != Op::kGosched ? last : nullptr;
  }

  // Whether a step of `member` stops a goroutine that neither blocks nor
  // yields, or moves the clock past one that could run.
  bool Preempts(const Member* member) const {
    if (member == nullptr && clock == Clock::kAhead) return !ready.empty();
    return running() != nullptr && member != running();
  }

  // A choice that is no preemption.
  Member* WithoutPreemption() const {
    if (running() != nullptr) return running();
    return clock == Clock::kDue ? nullptr : ready.front();
  }

  // Null if that goroutine is not ready.
  Member* Find(Actor number) const {
    Member* member = ready.front();
    while (member != nullptr && member->number != number) {
      member = member->links.next;
    }
    return member;
  }

  const List<Member>& ready;
  Member* last;  // Took the last step, and is at a schedule point. Or null.
  Clock clock;
  // Whether the clock's step would make a total of `guard` or more that early
  // timers have skipped.
  bool clock_is_distant;
};

inline Actor ActorOf(const Member* member) {
  return member == nullptr ? kClock : member->number;
}

// All calls come pinned and under the bubble's lock, so none may call malloc.
// None comes once the run has failed.
class Strategy {
 public:
  virtual void OnSpawn(Member& /*member*/) {}
  // Called for every step, also if there is only one candidate.
  virtual Member* Pick(const Candidates& candidates) = 0;
  // Draws a select's case, or the order of timers that are due together.
  virtual uint32_t Below(uint32_t bound) = 0;
  // Whether the run has had all the steps that it may.
  virtual bool OutOfSteps() const = 0;

 protected:
  ~Strategy() = default;
};

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_STRATEGY_H_
