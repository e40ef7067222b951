// The operations that are parked on one end of a channel, oldest first.

#ifndef GORT_CHAN_INTERNAL_WAIT_QUEUE_H_
#define GORT_CHAN_INTERNAL_WAIT_QUEUE_H_

#include <atomic>
#include <cstdint>
#include <exception>

#include "gort/chan/internal/element.h"
#include "gort/internal/base/list.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {

class Channel;
struct Operation;
struct Waiter;

enum class Outcome : uint8_t {
  kBlocked,  // Nothing happened. A select that is woken so starts over.
  kDone,
  kClosed,
  kFailed,  // Moving a parked sender's value threw.
};

// A goroutine's or thread's blocked call: one operation or, in a select,
// several.
struct ParkedCall {
  // A select's operations are under different locks, so one CAS decides which
  // of them happens. The claimant then owns the other fields until it wakes the
  // waiter. verification/models/select.pml checks this.
  bool Claim(Operation& operation) {
    Operation* undecided = nullptr;
    return !is_select || winner.compare_exchange_strong(undecided, &operation);
  }

  const bool is_select;
  Outcome outcome = Outcome::kBlocked;
  Waiter* waiter = nullptr;
  std::atomic<Operation*> winner = nullptr;
  std::exception_ptr failure = nullptr;
  Rank* rank = nullptr;  // See RunSelect.
};

// What time::Timeout or time::Deadline waits for.
struct TimeLimit {
  // On the clock of `Now`, or if `relative` from the select's start.
  int64_t nanos;
  bool relative;
};

// A send, a receive or a time limit. It lives on its caller's stack.
struct Operation {
  bool is_send() const { return emplace != nullptr; }

  Channel* channel;   // Null if nil.
  void* data;         // A receiver's raw storage, or a sender's source.
  EmplaceFn emplace;  // Null for a receiver.
  const TimeLimit* limit = nullptr;  // If set, the three above are null.
  ParkedCall* call = nullptr;
  ListLinks<Operation> links = {};
  // The caller's past on the way in, and its peer's on the way out.
  [[no_unique_address]] RaceEdge edge = {};
};

class WaitQueue : public List<Operation> {
 public:
  // Takes out the first operation that can still happen, and with it those of
  // selects that are already decided.
  [[gnu::always_inline]] Operation* ClaimFirst() {
    if (empty()) return nullptr;
    return front()->call->is_select ? ClaimAmongSelects() : PopFront();
  }

 private:
  [[gnu::noinline]] Operation* ClaimAmongSelects() {
    while (Operation* first = PopFront()) {
      if (!first->call->is_select) return first;
      first = DrawAmongTwins(first);
      if (first->call->Claim(*first)) return first;
    }
    return nullptr;
  }

  // A select's cases on this queue are neighbours, and become ready together,
  // so each has the same chance. Takes out those that follow `chosen`.
  Operation* DrawAmongTwins(Operation* chosen) {
    for (uint32_t count = 2; !empty() && front()->call == chosen->call;
         ++count) {
      Operation* twin = PopFront();
      if (RandomBelow(count) == 0) chosen = twin;
    }
    return chosen;
  }
};

}  // namespace gort::internal

#endif  // GORT_CHAN_INTERNAL_WAIT_QUEUE_H_
