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
// If a run failed only because a time-out fired early, the code is probably
// correct, and the test must not lose memory or locks over it. So between 1 and
// 2 such a run winds down. The culprit, whose expectation failed, waits with
// its locals intact while the others catch up, which is a schedule like any
// other. If they all block, the culprit goes on towards its safe point, and a
// destructor on the way may wait for them. The culprit has missed a
// synchronization by then, so the others run only during such a wait, and the
// last one woken runs first.
//
// An orphan has outlived an ancestor, and perhaps what that lent it. Nothing
// shows what it has borrowed, so none of its code runs: it is abandoned.

#include <unwind.h>

#include <algorithm>
#include <exception>
#include <utility>
#include <vector>

#include "gort/internal/base/race.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/pin.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/testing/internal/bubble.h"

// The C++ ABI's personality routine, which no header declares.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" _Unwind_Reason_Code __gxx_personality_v0(int, _Unwind_Action,
                                                    _Unwind_Exception_Class,
                                                    _Unwind_Exception*,
                                                    _Unwind_Context*);

namespace gort::internal {

namespace {

// Runs the search phase on one frame, for an exception of no language: it has
// no type for a handler to match, and the routine stores nothing in it.
_Unwind_Reason_Code CountObstacle(_Unwind_Context* frame, void* obstacles) {
  _Unwind_Exception foreign = {};
  if (_Unwind_GetIP(frame) != 0 &&
      __gxx_personality_v0(1, _UA_SEARCH_PHASE, foreign.exception_class,
                           &foreign, frame) != _URC_CONTINUE_UNWIND) {
    ++*static_cast<int*>(obstacles);
  }
  return _URC_NO_REASON;
}

// Called through a plain pointer, and not inlined: compilers omit from the
// tables a call that they know cannot throw, which would look like `noexcept`.
[[gnu::noinline]] int CountObstacles() {
  int obstacles = 0;
  _Unwind_Backtrace(&CountObstacle, &obstacles);
  return obstacles;
}
int (*volatile const count_obstacles)() = &CountObstacles;

// Whether a Goexit from here would reach the start of the calling goroutine
// without meeting `noexcept` or `catch (...)`. The one obstacle that is always
// there is RunTask's own handler. GCC's tables do not show every inlined
// `noexcept`, so a yes may still end in Goexit's fatal error.
bool CanUnwind() {
  return std::uncaught_exceptions() == 0 && count_obstacles() == 1;
}

// A goroutine that loops is given up after so many schedule points, in each of
// the last two phases.
constexpr int kMostPointsAfterFailure = 1000;
constexpr int kWindDownSteps = 1000;

bool HasStarted(const BubbleMember& member) {
  return member.goroutine->stack != nullptr;
}

[[noreturn]] void AwaitAbandonment() { ParkForever(WaitReason::kSynctestRun); }

}  // namespace

bool TestBubble::WindDown() {
  const RaceHidden hidden;
  if (std::ranges::count(members_.All(), run_.culprit, &BubbleMember::number) ==
      0) {
    return true;
  }
  phase_ = Phase::kWindingDown;
  run_.clock_limit = SaturatingAdd(Now(), run_.plan.linger);
  bool culprit_waits = true;
  for (int step = 0; step < kWindDownSteps && !run_.failed_again; ++step) {
    if (BubbleMember* const next = NextToWindDown(culprit_waits)) {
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

BubbleMember* TestBubble::NextToWindDown(bool culprit_waits) {
  const SpinLockHolder hold(lock_);
  if (ready_.empty() && run_.waiter != nullptr && timers_.next() > Now()) {
    MakeReady(*std::exchange(run_.waiter, nullptr));
  }
  BubbleMember* last = nullptr;
  for (BubbleMember* m = ready_.front(); m != nullptr; m = m->links.next) {
    if ((m->number == run_.culprit) != culprit_waits) return m;
    last = m;
  }
  return culprit_waits ? nullptr : last;
}

bool TestBubble::TearDown() {
  const RaceHidden hidden;
  // One that is blocked in the kernel may wake, and use what it has borrowed.
  if (!RunToSafePoints() || !admitted_.empty()) return false;
  phase_ = Phase::kUnwinding;
  // Destructors may start goroutines, and wake those that could not be
  // recalled.
  for (bool progress = true; progress;) {
    progress = false;
    const std::vector<BubbleMember*> members = members_.All();
    for (BubbleMember* member : members) WithdrawWait(*member);
    for (auto member = members.rbegin(); member != members.rend(); ++member) {
      if ((*member)->state != BubbleMember::State::kReady) continue;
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
    const std::vector<BubbleMember*> members = members_.All();
    for (auto each = members.rbegin(); each != members.rend(); ++each) {
      BubbleMember& member = **each;
      if (member.state != BubbleMember::State::kReady || member.at_safe_point ||
          member.orphan || !HasStarted(member)) {
        continue;
      }
      if (!RunAlone(member)) return false;
      progress = true;
    }
  }
  return true;
}

bool TestBubble::RunAlone(BubbleMember& member) {
  if (const SpinLockHolder hold(lock_); true) Admit(member, Caller::kLeaves);
  return AwaitAllStopped();
}

// Makes it ready, unless a waker has it in hand and will. One that is ready may
// have left a select's other cases, or a timer, behind.
void TestBubble::WithdrawWait(BubbleMember& member) {
  if (!member.withdraw.has_value()) return;
  const Pinned pinned;
  const bool withdrawn = (*member.withdraw)();
  member.withdraw.reset();
  const SpinLockHolder hold(lock_);
  if (withdrawn && member.state == BubbleMember::State::kParked)
    MakeReady(member);
}

bool TestBubble::Finish(BubbleMember& member) {
  Goroutine& goroutine = *member.goroutine;
  // An orphan runs only to let go of a thread that is tied to it; see Unwind.
  if (!std::exchange(member.unwound, true) &&
      (!member.orphan || goroutine.bound != nullptr)) {
    // If it has not started, it then only destroys its closure.
    if (!HasStarted(member)) goroutine.in_goexit = true;
    member.points_since_failure = 0;
    if (!RunAlone(member) || !admitted_.empty()) return false;
    if (member.goroutine == nullptr) return true;
    WithdrawWait(member);
  }
  if (const SpinLockHolder hold(lock_); true) {
    if (member.state != BubbleMember::State::kReady) return true;
    ready_.Remove(member);
    members_.Remove(member);
  }
  Abandon(goroutine);
  return true;
}

void TestBubble::PassPointAfterFailure(BubbleMember& self) {
  const auto is_safe = [&] {
    const Raised bypass(self.std_state.bypasses);  // The unwinder takes locks.
    return self.locks <= 0 && self.std_state.noexcept_calls == 0 && CanUnwind();
  };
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
  const bool may_unwind = [&] {
    const RaceHidden hidden;
    const BubbleMember& self = *CallingMember();
    return !self.orphan && self.std_state.noexcept_calls == 0;
  }();
  if (!may_unwind || !CanUnwind()) AwaitAbandonment();
  ThrowGoexit();
}

}  // namespace gort::internal
