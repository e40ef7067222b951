// Ending the goroutines of a failed run. There is no collector, so only
// unwinding frees what they own; but a destructor may touch anything.
//
//  1. Stopping. Each runs to its next schedule point or wait.
//  2. Seeking safe points. Each that could run goes on, alone, to a point at
//     which it holds no lock and an exception would get through. All stacks are
//     still whole.
//  3. Unwinding. Every wait is withdrawn, so nothing points into the stacks
//     from outside. Then each goroutine does a Goexit, alone, and youngest
//     first: locals are lent to descendants.
//
// A goroutine that cannot be unwound is abandoned: its stack is freed, and what
// that owned is lost. So is one that blocks or fails while it unwinds.
//
// A run that only a guard against a hang has failed is most likely correct, and
// must lose nothing. So between 1 and 2 it winds down. The others catch up
// while the culprit waits with its locals intact, which is a schedule like any
// other. If they all block, the culprit goes on towards its safe point, and a
// destructor on the way may wait for them. It has missed a synchronization, so
// they run only during such a wait, and the last one woken first.
//
// An orphan has outlived an ancestor, and perhaps what that lent it. Nothing
// shows what it has borrowed, so none of its code runs: it is abandoned.

#include <algorithm>
#include <utility>
#include <vector>

#include "gort/internal/base/race.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/pin.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/testing/internal/test_bubble.h"
#include "gort/testing/internal/unwind_probe.h"

namespace gort::internal {
namespace {

// Ends a goroutine that loops, in each of the last two phases.
constexpr int kMostPointsAfterFailure = 1000;
constexpr int kWindDownSteps = 1000;

bool HasStarted(const Member& member) {
  return member.goroutine->stack != nullptr;
}

[[noreturn]] void AwaitAbandonment() { ParkForever(WaitReason::kSynctestRun); }

}  // namespace

bool TestBubble::WindDown() {
  const RaceHidden hidden;
  if (std::ranges::count(members_.All(), run_.culprit, &Member::number) == 0) {
    return true;
  }
  phase_ = Phase::kWindingDown;
  run_.clock_limit = SaturatingAdd(Now(), run_.plan.linger);
  bool culprit_waits = true;
  for (int step = 0; step < kWindDownSteps && !run_.failed_again; ++step) {
    if (Member* const next = NextToWindDown(culprit_waits)) {
      const bool is_culprit = next->number == run_.culprit;
      if (!RunAlone(*next)) return false;
      if (is_culprit && (next->goroutine == nullptr || next->at_safe_point)) {
        break;
      }
    } else if (TimerIsInReach()) {
      FireTimers();
    } else if (!std::exchange(culprit_waits, false)) {
      break;
    }
  }
  return true;
}

Member* TestBubble::NextToWindDown(bool culprit_waits) {
  const SpinLockHolder hold(lock_);
  if (ready_.empty() && run_.waiter != nullptr && timers_.next() > Now()) {
    MakeReady(*std::exchange(run_.waiter, nullptr));
  }
  Member* last = nullptr;
  for (Member* m = ready_.front(); m != nullptr; m = m->links.next) {
    if ((m->number == run_.culprit) != culprit_waits) return m;
    last = m;
  }
  return culprit_waits ? nullptr : last;
}

bool TestBubble::TearDown() {
  const RaceHidden hidden;
  if (!RunToSafePoints()) return false;
  phase_ = Phase::kUnwinding;
  // Destructors may start goroutines, and wake those that could not be
  // recalled.
  for (bool progress = true; progress;) {
    progress = false;
    const std::vector<Member*> members = members_.All();
    for (Member* member : members) WithdrawWait(*member);
    for (auto member = members.rbegin(); member != members.rend(); ++member) {
      if ((*member)->state != Member::State::kReady) continue;
      if (!Finish(**member)) return false;
      progress = true;
    }
  }
  return members_.size() == 0;
}

bool TestBubble::RunToSafePoints() {
  phase_ = Phase::kSeekingSafePoints;
  for (bool progress = true; progress;) {
    progress = false;
    const std::vector<Member*> members = members_.All();
    for (auto each = members.rbegin(); each != members.rend(); ++each) {
      Member& member = **each;
      if (member.state != Member::State::kReady || member.at_safe_point ||
          member.orphan || !HasStarted(member)) {
        continue;
      }
      if (!RunAlone(member)) return false;
      progress = true;
    }
  }
  return true;
}

bool TestBubble::RunAlone(Member& member) {
  if (const SpinLockHolder hold(lock_); true) Admit(member, Caller::kLeaves);
  return AwaitAllStopped();
}

// Makes it ready, unless a waker has it in hand and will. One that is ready may
// have left a select's other cases, or a timer, behind.
void TestBubble::WithdrawWait(Member& member) {
  if (!member.withdraw.has_value()) return;
  const Pinned pinned;
  const bool withdrawn = (*member.withdraw)();
  member.withdraw.reset();
  const SpinLockHolder hold(lock_);
  if (withdrawn && member.state == Member::State::kParked) MakeReady(member);
}

bool TestBubble::Finish(Member& member) {
  Goroutine& goroutine = *member.goroutine;
  if (!std::exchange(member.unwound, true) && !member.orphan) {
    // If it has not started, it then only destroys its closure.
    if (!HasStarted(member)) goroutine.in_goexit = true;
    member.points_since_failure = 0;
    if (!RunAlone(member)) return false;
    if (member.goroutine == nullptr) return true;
    WithdrawWait(member);
  }
  if (const SpinLockHolder hold(lock_); true) {
    if (member.state != Member::State::kReady) return true;
    ready_.Remove(member);
    members_.Remove(member);
  }
  Abandon(goroutine);
  return true;
}

void TestBubble::PassPointAfterFailure(Member& self) {
  const auto is_safe = [&] { return self.locks <= 0 && CanUnwind(); };
  if (phase() == Phase::kStopping) AwaitTurn();
  if (phase() == Phase::kWindingDown) {
    self.at_safe_point = self.number == run_.culprit && is_safe();
    AwaitTurn();
    if (phase() == Phase::kWindingDown) return;
  }
  const bool too_long = ++self.points_since_failure > kMostPointsAfterFailure;
  if (phase() == Phase::kUnwinding) {
    if (too_long) AwaitAbandonment();
  } else if (too_long || is_safe()) {
    self.at_safe_point = true;
    AwaitTurn();
  }
}

void TestBubble::Unwind() {
  if (!CanUnwind()) AwaitAbandonment();
  ThrowGoexit();
}

}  // namespace gort::internal
