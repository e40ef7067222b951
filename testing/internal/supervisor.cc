// The supervisor of a bubble: it starts the run, keeps its time, and judges it.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "gort/internal/base/race.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/pin.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/testing/internal/hidden_goroutine.h"
#include "gort/testing/internal/objects.h"
#include "gort/testing/internal/test_bubble.h"

namespace gort::internal {
namespace {

// The supervisor waits for `patience` in this many separate sleeps, so that one
// long stall of the process, as at a breakpoint, counts as only one of them.
constexpr int kSleepsPerTimeout = 10;
// How long Test waits for the goroutines of a failed run to stop.
constexpr Nanos kPatienceAfterFailure = 10 * kSecond;

constinit SpinLock idle_lock;
constinit List<TestBubble> idle_bubbles;  // Guarded by `idle_lock`.
constinit std::atomic<uint32_t> last_id = 0;

TestBubble& TakeIdleBubble() {
  idle_lock.Lock();
  TestBubble* bubble = idle_bubbles.PopFront();
  idle_lock.Unlock();
  const RaceHidden hidden;
  return bubble != nullptr ? *bubble : *new TestBubble;
}

void OnAnyGoroutine(absl::FunctionRef<void()> fn) {
  ThisThread().goroutine != nullptr ? fn() : RunOnHiddenGoroutine(fn);
}

}  // namespace

void TestBubble::RefuseNesting() {
  if (Current() != nullptr) {
    ThrowPanic("synctest.Run called from within a synctest bubble");
  }
}

void TestBubble::Run(absl::FunctionRef<void()> body, const RunPlan& plan,
                     RunOutcome& outcome,
                     absl::FunctionRef<void()> on_failure) {
  EnsureStarted();
  TestBubble& bubble = TakeIdleBubble();
  bubble.Begin(plan, outcome.log);
  {
    const BubbleScope inside(&bubble);
    Spawn(body);
  }
  OnAnyGoroutine([&] { bubble.Supervise(); });
  bool stopped = !bubble.failed() || bubble.AwaitAllStopped();
  RaceAcquire(&bubble);
  bubble.Summarize(outcome);
  if (bubble.failed()) {
    on_failure();
    if (stopped && outcome.by_guard) {
      OnAnyGoroutine([&] { stopped = bubble.WindDown(); });
    }
    // What remains keeps the bubble, which will never admit it.
    if (!stopped || !bubble.TearDown()) return;
    RaceAcquire(&bubble);
  }
  bubble.timers_.Clear();
  const RaceHidden hidden;
  bubble.holds_.EndRun();
  const SpinLockHolder hold(idle_lock);
  idle_bubbles.PushFront(bubble);
}

void TestBubble::Begin(const RunPlan& plan, RunLog& log) {
  const RaceHidden hidden;
  log.Clear();
  channels_.clear();
  channels_made_ = 0;
  race_notice.Clear();
  if (plan.explores) race_notice.Arm(plan.seed);
  const SpinLockHolder hold(lock_);
  phase_ = Phase::kRunning;
  now_ = kBubbleEpoch;
  id_ = ++last_id;
  run_ = {.plan = plan, .log = &log};
  random_.reset();
  members_.Reset();
}

void TestBubble::Supervise() {
  const RaceHidden hidden;
  for (Action action = Action::kSleep; action != Action::kReturn;) {
    lock_.Lock();
    action = NextAction();
    if (action == Action::kSleep && !Sleep(run_.plan.patience) && !failed()) {
      Stop(Verdict::kStuck);
    }
    lock_.Unlock();
    if (action == Action::kFireTimers) FireTimers();
  }
}

TestBubble::Action TestBubble::NextAction() {
  if (failed()) return Action::kReturn;
  if (std::exchange(run_.timer_chosen, false)) return Action::kFireTimers;
  if (running_ > 0 || !ready_.empty()) return Action::kSleep;
  if (race_notice.seen) {
    Stop(Verdict::kRace);
    return Action::kReturn;
  }
  if (AwaitsOutside()) return failed() ? Action::kReturn : Action::kSleep;
  return ActionWhenAllBlocked();
}

// In Go's order: timers that are due, a Wait, and only then the clock.
TestBubble::Action TestBubble::ActionWhenAllBlocked() {
  if (timers_.next() > Now() && run_.waiter != nullptr) {
    MakeReady(*std::exchange(run_.waiter, nullptr));
    return Action::kSleep;
  }
  if (TimerIsInReach()) {
    if (!explores()) return Action::kFireTimers;
    TakeStep(Caller::kStays);
    return NextAction();
  }
  if (members_.size() > 0) {
    Stop(run_.main_has_ended ? Verdict::kLeak : Verdict::kDeadlock);
  }
  return Action::kReturn;
}

// Whether some wait is not durable; stops the run if that is hopeless. Asked
// only when all are blocked, since a lock's holder may speak up after its
// waiter parks.
bool TestBubble::AwaitsOutside() {
  bool awaits = false;
  for (Member* m = maybe_durable_.front(); m != nullptr; m = m->links.next) {
    if (holds_.Has(m->goroutine->wait_object)) continue;
    awaits = true;
    if (AwaitsLeftLock(*m->goroutine)) {
      Stop(Verdict::kLeftLock);
      return true;
    }
  }
  run_.waited_for_outside |= awaits;
  if (awaits && !run_.plan.waits_for_outside) Stop(Verdict::kStuck);
  return awaits;
}

// Drops the lock meanwhile. It returns early now and then, and false once
// `patience` has run out.
bool TestBubble::Sleep(Nanos patience) {
  supervisor_ = &PrepareToPark(WaitReason::kSynctestRun, nullptr);
  if (!ready_.empty()) Dispatch(Caller::kLeaves);
  lock_.Unlock();
  const bool woken = ParkUntil(
      patience == kNever ? kNever : DeadlineAfter(patience / kSleepsPerTimeout),
      [&] {
        const SpinLockHolder hold(lock_);
        return std::exchange(supervisor_, nullptr) != nullptr;
      });
  lock_.Lock();
  return woken || ++run_.idle_sleeps < kSleepsPerTimeout;
}

bool TestBubble::AwaitAllStopped() {
  const SpinLockHolder hold(lock_);
  if (run_.verdict != Verdict::kStuck) run_.idle_sleeps = 0;
  while (running_ > 0 && run_.idle_sleeps < kSleepsPerTimeout) {
    Sleep(explores() ? run_.plan.patience : kPatienceAfterFailure);
  }
  run_.idle_sleeps = 0;
  return running_ == 0;
}

void TestBubble::FireTimers() {
  const Pinned pinned;
  const Nanos next = timers_.next();
  if (next == kNever) return;  // It was stopped from outside.
  if (!explores() && StopIfMainNeverWakes()) return;
  now_ = std::max(Now(), next);
  const BubbleScope inside(this);
  // A timer that starts a goroutine, as a context's deadline does, acts only
  // when that runs. Under Explore it must be able to beat the others even so.
  for (bool more = true; more && timers_.FireAnyDue(Now());) {
    const SpinLockHolder hold(lock_);
    more = !std::exchange(run_.spawned, false) || !explores();
  }
}

// Counts a jump of Test's clock, and stops the run if timers alone seem to keep
// it going. Go would spin for ever.
bool TestBubble::StopIfMainNeverWakes() {
  // The heap's lock comes before `lock_`. Only admission resets the count, and
  // nobody is admitted meanwhile.
  if (run_.idle_jumps++ == 0) run_.first_idle_timer = timers_.sequence();
  ++run_.steps;
  if (run_.idle_jumps <= run_.plan.max_steps) return false;
  run_.idle_jumps = 0;
  const Nanos foreseeable = SaturatingAdd(Now(), kNever / 2);
  if (timers_.HasOlderThan(run_.first_idle_timer, foreseeable)) return false;
  const SpinLockHolder hold(lock_);
  Stop(Verdict::kOutOfSteps);
  return true;
}

void TestBubble::Summarize(RunOutcome& outcome) {
  const RaceHidden hidden;
  objects_lock_.AwaitUnlocked();  // See SiteOfCaller.
  outcome.verdict = run_.verdict;
  outcome.steps = run_.steps;
  outcome.skipped = run_.skipped;
  outcome.by_guard = run_.verdict == Verdict::kExpectation &&
                     run_.skipped > 0 && run_.skipped >= run_.plan.guard &&
                     run_.plan.guard != kNever;
  outcome.main_has_ended = run_.main_has_ended;
  outcome.timers_remain = timers_.next() != kNever;
  outcome.waited_for_outside = run_.waited_for_outside;
  outcome.message = std::exchange(message_, {});
  outcome.survivors.clear();
  if (failed()) ListSurvivors(outcome);
}

void TestBubble::ListSurvivors(RunOutcome& outcome) {
  if (run_.culprit != 0) {
    outcome.survivors.push_back({.number = run_.culprit,
                                 .parent = run_.culprit_parent,
                                 .is_culprit = true,
                                 .snapshot = culprit_});
  }
  const int64_t long_ago = run_.verdict == Verdict::kOutOfSteps
                               ? run_.steps - run_.plan.max_steps / 2
                               : run_.steps;
  for (const Member* member : members_.All()) {
    // It may have ended, if some goroutines could not be stopped.
    Goroutine* const goroutine = member->goroutine;
    if (goroutine == nullptr || member->number == run_.culprit) continue;
    VisitSnapshot(*goroutine, [&](const Snapshot& snapshot) {
      Survivor& survivor =
          outcome.survivors.emplace_back(Survivor{.number = member->number,
                                                  .parent = member->parent,
                                                  .snapshot = snapshot});
      if (member->state == Member::State::kReady) {
        survivor.snapshot.status = GoroutineStatus::kRunnable;
      }
      if (member->state != Member::State::kParked) return;
      survivor.blocked = member->last_step <= long_ago;
      survivor.wait_object = goroutine->wait_object;
      const SpinLockHolder hold(objects_lock_);
      const bool held_inside = holds_.Has(survivor.wait_object);
      survivor.snapshot.durable |= held_inside;
      survivor.awaits_left_lock = !held_inside && AwaitsLeftLock(*goroutine);
      if (LockAwaitedFor(snapshot.wait_reason)) {
        const std::span holders = holds_.HoldersOf(survivor.wait_object);
        survivor.holders.assign(holders.begin(), holders.end());
      }
    });
  }
}

}  // namespace gort::internal
