// What a bubble's goroutines do to it.

#include "gort/testing/internal/test_bubble.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "gort/gort.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/report/traceback.h"
#include "gort/internal/sched/stack/stack.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {
namespace {

// A walk of the stack costs as much as dozens of steps.
constexpr int64_t kLocatedStepsAtEachEnd = 2500;

}  // namespace

using Clock = Candidates::Clock;
using Kind = LogEntry::Kind;
using State = Member::State;

// Null for a timer, and for anyone outside.
Member* TestBubble::CallingMember() const {
  const RaceHidden hidden;
  const Goroutine* caller = ThisThread().goroutine;
  return caller != nullptr && caller->bubble == this ? caller->member : nullptr;
}

bool TestBubble::explores() const {
  const RaceHidden hidden;
  return run_.plan.explores;
}

uint32_t TestBubble::id() const {
  const RaceHidden hidden;
  return id_;
}

// Relaxed: it changes only while no goroutine is admitted.
Nanos TestBubble::Now() { return now_.load(std::memory_order_relaxed); }

uint32_t TestBubble::RandomBelow(uint32_t bound) {
  const SpinLockHolder hold(lock_);
  if (!IsLogging()) return OwnRandom().Below(bound);
  const uint32_t value = run_.plan.strategy->Below(bound);
  Record(Kind::kDraw, value);
  return value;
}

uint64_t TestBubble::RandomBits() {
  const SpinLockHolder hold(lock_);
  Record(Kind::kRand, 0, {.object = &run_});
  return OwnRandom().Bits();
}

// Seeding takes as long as a short run. The complement keeps these numbers
// apart from a strategy's.
SeededRandom& TestBubble::OwnRandom() {
  return random_.has_value() ? *random_ : random_.emplace(~run_.plan.seed);
}

void TestBubble::OnSpawn(Goroutine& goroutine) {
  const SpinLockHolder hold(lock_);
  Member* const caller = CallingMember();
  Member& member = members_.Add(goroutine);
  // An AfterFunc's parent is whoever set it up.
  const Goroutine* const running = ThisThread().goroutine;
  if (running == nullptr || running->id == goroutine.parent_id) {
    member.is_root = caller == nullptr;
    if (caller != nullptr) member.parent = caller->number;
  }
  if (caller != nullptr) caller->newest_child = &member;
  run_.spawned = true;
  if (IsLogging()) run_.plan.strategy->OnSpawn(member);
  if (member.number != kMain) {
    // Until the schedule point of a Go says otherwise.
    member.intent.kind = Intent::Kind::kCallbackStart;
    Record(Kind::kSpawn, member.number, member.intent);
  }
  MakeReady(member);
  Dispatch(Caller::kStays);
}

void TestBubble::OnReady(Goroutine& goroutine) {
  if (goroutine.wait_reason == WaitReason::kCondWait && Current() != this) {
    Fatal("semaphore wake of synctest goroutine from outside bubble");
  }
  const SpinLockHolder hold(lock_);
  Member& member = *goroutine.member;
  if (member.state == State::kRunning) {
    member.state = State::kWoken;
    return;
  }
  Record(Kind::kWake, member.number, member.intent);
  MakeReady(member);
  Dispatch(Caller::kStays);
}

void TestBubble::OnPark(Goroutine& goroutine, Withdraw withdraw) {
  RaceRelease(this);
  // It is about to be abandoned, and its thread would wait for it for ever.
  while (phase() == Phase::kUnwinding && goroutine.bound != nullptr) {
    UnlockOSThread();
  }
  const SpinLockHolder hold(lock_);
  Member& self = *goroutine.member;
  self.withdraw.emplace(withdraw);
  if (goroutine.wait_reason == WaitReason::kSynctestTurn) {
    run_.last = &self;
    MakeReady(self);
  } else {
    self.intent.kind = Intent::Kind::kResume;
    Record(Kind::kBlock, static_cast<int64_t>(goroutine.wait_reason),
           self.intent);
    if (self.state == State::kWoken) {
      MakeReady(self);
    } else {
      self.state = State::kParked;
      if (!goroutine.durable) maybe_durable_.PushBack(self);
    }
  }
  --running_;
  Dispatch(Caller::kLeaves);
}

void TestBubble::OnResume(Goroutine& /*goroutine*/) {
  // A failure may have cost the program a synchronization, which is no race.
  if (failed()) RaceAcquire(this);
  if (phase() == Phase::kUnwinding) Unwind();
}

void TestBubble::OnExit(Goroutine& goroutine) {
  RaceRelease(this);
  const SpinLockHolder hold(lock_);
  Member& self = *goroutine.member;
  const std::span<const std::byte> stack = goroutine.stack->bytes();
  Record(Kind::kExit, static_cast<int64_t>(stack.size()),
         {.object = stack.data()});
  if (self.number == kMain && !failed()) {
    run_.main_has_ended = true;
    run_.clock_limit = SaturatingAdd(Now(), run_.plan.linger);
  }
  members_.Remove(self);
  --running_;
  Dispatch(Caller::kLeaves);
}

void TestBubble::OnPoint(Goroutine& goroutine, Op operation,
                         const void* object) {
  const RaceHidden hidden;
  Member& self = *goroutine.member;
  Intent intent = std::exchange(self.next_select, {});
  intent.kind = Intent::Kind::kOperation;
  intent.op = operation;
  intent.object = object;
  if (run_.plan.locate) intent.site = SiteOfCaller();
  if (operation == Op::kGo && IsLogging()) {
    // This point comes just after the spawn.
    const SpinLockHolder hold(lock_);
    if (Member* const child = std::exchange(self.newest_child, nullptr)) {
      child->intent.kind = Intent::Kind::kStart;
      run_.log->ConfirmGo(intent.site);
    }
  }
  self.intent = intent;
  if (IsLogging()) AwaitTurn();
  if (failed()) PassPointAfterFailure(self);
}

Site TestBubble::SiteOfCaller() {
  if (run_.plan.locate && run_.steps > kLocatedStepsAtEachEnd &&
      run_.steps < *run_.plan.locate - kLocatedStepsAtEachEnd) {
    return kNoSite;
  }
  Traceback traceback;
  traceback.WalkOwn();
  // The supervisor takes this lock between a failure and its use of the log.
  const SpinLockHolder hold(objects_lock_);
  return failed() ? kNoSite : run_.log->sites().Add(traceback.pcs());
}

void TestBubble::OnHeld(const void* object, int delta, Hold kind) {
  const RaceHidden hidden;
  Member& self = *ThisThread().goroutine->member;
  if (object != self.intent.object) OnObject(ObjectEvent::kChanged, object);
  const SpinLockHolder hold(objects_lock_);
  if (kind == Hold::kCount) return holds_.Count(object, delta);
  self.locks += delta;
  if (delta < 0) return holds_.Unlock(object, self.number);
  const Op op = self.intent.op;
  holds_.Lock(object,
              {.number = self.number,
               .id = self.goroutine->id,
               .reads = op == Op::kRWMutexRLock || op == Op::kRWMutexTryRLock});
}

void TestBubble::OnFailure(Goroutine& /*goroutine*/, std::string_view message,
                           const Snapshot& culprit) {
  FailRun(Verdict::kCrash, message, culprit);
}

void TestBubble::FailRun(Verdict verdict, std::string_view message,
                         const Snapshot& culprit) {
  const RaceHidden hidden;
  std::string text(message);
  const SpinLockHolder hold(lock_);
  const Member* const self = CallingMember();
  if (self != nullptr && verdict == Verdict::kExpectation)
    RequestPointAtUnlock();
  if (failed()) {
    run_.failed_again |=
        verdict != Verdict::kExpectation || ActorOf(self) != run_.culprit;
    return;
  }
  message_.swap(text);
  culprit_ = culprit;
  if (self != nullptr) {
    run_.culprit = self->number;
    run_.culprit_parent = self->parent;
  }
  Stop(verdict);
  WakeSupervisor(Caller::kStays);
}

void TestBubble::AwaitOthersBlocked() {
  SchedulePoint(Op::kSynctestWait, nullptr);
  lock_.Lock();
  const bool first = run_.waiter == nullptr;
  if (first) run_.waiter = ThisThread().goroutine->member;
  lock_.Unlock();
  if (!first) ThrowPanic("wait already in progress");
  PrepareToPark(WaitReason::kSynctestWait, nullptr, /*durable=*/true);
  Park([] { return true; });
  RaceAcquire(this);
}

void TestBubble::MakeReady(Member& member) {
  maybe_durable_.Remove(member);
  member.state = State::kReady;
  ready_.PushBack(member);
}

void TestBubble::Admit(Member& member, Caller caller) {
  ready_.Remove(member);
  member.state = State::kRunning;
  member.last_step = run_.steps;
  if (member.number == kMain) run_.idle_jumps = 0;
  ++running_;
  Release(*member.goroutine, caller);
}

// A caller that leaves its P passes it on. Waking another P for that would cost
// system calls, and might move the run to a core that is busy.
void TestBubble::Release(Goroutine& goroutine, Caller caller) {
  caller == Caller::kStays ? Enqueue(goroutine) : EnqueueAsSuccessor(goroutine);
}

void TestBubble::Dispatch(Caller caller) {
  if (supervisor_ == nullptr) return;
  while (!explores() && !failed() && !ready_.empty()) {
    Member& first = *ready_.front();
    const bool alone = running_ == 0 && first.links.next == nullptr;
    Admit(first, alone ? caller : Caller::kStays);
  }
  if (running_ == 0 && (ready_.empty() || failed() || !TakeStep(caller))) {
    WakeSupervisor(caller);
  }
}

// Returns whether it admitted a goroutine. If not, either the clock is chosen
// or the run has failed.
bool TestBubble::TakeStep(Caller caller) {
  Strategy& strategy = *run_.plan.strategy;
  run_.idle_sleeps = 0;
  if (race_notice.seen || strategy.OutOfSteps()) {
    Stop(race_notice.seen ? Verdict::kRace : Verdict::kOutOfSteps);
    return false;
  }
  ++run_.steps;
  const Nanos jump = SaturatingSubtract(timers_.next(), Now());
  const Nanos skipped = SaturatingAdd(run_.skipped, jump);
  const Candidates candidates = {
      .ready = ready_,
      .last = std::exchange(run_.last, nullptr),
      .clock = ClockAsCandidate(),
      .clock_is_distant = skipped >= run_.plan.guard};
  Member* const chosen = strategy.Pick(candidates);
  run_.log->Add({Kind::kStep, ActorOf(chosen), candidates.Preempts(chosen),
                 chosen == nullptr ? Intent() : chosen->intent});
  if (chosen != nullptr) {
    Admit(*chosen, caller);
    return true;
  }
  const bool early = candidates.clock == Clock::kAhead && !ready_.empty();
  run_.log->Add(
      {early ? Kind::kEarlyTimer : Kind::kTimer, kClock,
       SaturatingSubtract(std::max(timers_.next(), Now()), kBubbleEpoch)});
  if (early) {
    run_.skipped = skipped;
    // Time that goroutines were kept from using does not count as lingering.
    run_.clock_limit = SaturatingAdd(run_.clock_limit, jump);
  }
  run_.timer_chosen = true;
  run_.spawned = false;
  return false;
}

Clock TestBubble::ClockAsCandidate() const {
  if (timers_.next() <= now_) return Clock::kDue;
  const bool may_jump = run_.waiter == nullptr && TimerIsInReach() &&
                        (run_.plan.early_timers || ready_.empty());
  return may_jump ? Clock::kAhead : Clock::kStopped;
}

bool TestBubble::TimerIsInReach() const {
  return timers_.next() != kNever && timers_.next() <= run_.clock_limit;
}

void TestBubble::Stop(Verdict verdict) {
  run_.verdict = verdict;
  phase_ = Phase::kStopping;
}

void TestBubble::WakeSupervisor(Caller caller) {
  Waiter* supervisor = std::exchange(supervisor_, nullptr);
  if (supervisor == nullptr) return;
  if (supervisor->is_thread) return Ready(*supervisor);
  Release(static_cast<Goroutine&>(*supervisor), caller);
}

// The entry's actor is the caller.
void TestBubble::Record(Kind kind, int64_t value, const Intent& intent) {
  if (!IsLogging()) return;
  const Actor actor = Current() == this ? ActorOf(CallingMember()) : kOutside;
  run_.log->Add({kind, actor, value, intent});
}

void TestBubble::AwaitTurn() {
  PrepareToPark(WaitReason::kSynctestTurn, nullptr);
  Park([] { return true; });
}

}  // namespace gort::internal
