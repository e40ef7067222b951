// What a bubble's goroutines do to it.

#include "gort/testing/internal/test_bubble.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "gort/gort.h"
#include "gort/internal/base/fatal.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/wait_reason.h"

namespace gort::internal {

using Kind = History::Entry::Kind;
using State = Member::State;

Member& TestBubble::MemberOf(const Goroutine& goroutine) {
  const RaceHidden hidden;
  return *goroutine.member;
}

uint32_t TestBubble::id() const {
  const RaceHidden hidden;
  return id_;
}

// Relaxed: it changes only while no goroutine is admitted.
Nanos TestBubble::Now() { return now_.load(std::memory_order_relaxed); }

uint32_t TestBubble::RandomBelow(uint32_t bound) {
  const SpinLockHolder hold(lock_);
  return random_.Below(bound);
}

uint64_t TestBubble::RandomBits() {
  const SpinLockHolder hold(lock_);
  return random_.Bits();
}

void TestBubble::OnSpawn(Goroutine& goroutine,
                         std::span<const std::byte> closure) {
  const SpinLockHolder hold(lock_);
  const Goroutine* creator = ThisThread().goroutine;
  const Member* parent =
      creator != nullptr && creator->bubble == this ? creator->member : nullptr;
  Member& member = members_.Add(goroutine, closure, parent);
  if (explores()) strategy_->OnSpawn(member);
  if (member.number != MemberTable::kMain) {
    Record({.kind = Kind::kSpawn,
            .goroutine = parent == nullptr ? 0 : parent->number,
            .value = member.number});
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
  if (self.state == State::kWoken ||
      goroutine.wait_reason == WaitReason::kSynctestTurn) {
    MakeReady(self);
  } else {
    self.state = State::kParked;
    if (!goroutine.durable) maybe_durable_.PushBack(self);
    Record({.kind = Kind::kBlock,
            .goroutine = self.number,
            .text = WaitReasonText(goroutine.wait_reason)});
  }
  --running_;
  Dispatch(Caller::kLeaves);
}

void TestBubble::OnResume(Goroutine& goroutine) {
  if (phase() == Phase::kUnwinding) Unwind(MemberOf(goroutine));
}

void TestBubble::OnExit(Goroutine& goroutine) {
  RaceRelease(this);
  const SpinLockHolder hold(lock_);
  Member& self = *goroutine.member;
  Record({.kind = Kind::kExit, .goroutine = self.number});
  if (self.number == MemberTable::kMain) {
    main_has_ended_ = true;
    clock_limit_ =
        SaturatingAdd(Now(), explores() ? ToNanos(options_.linger) : 0);
  }
  members_.Remove(self);
  --running_;
  Dispatch(Caller::kLeaves);
}

void TestBubble::OnPoint(Goroutine& goroutine, Op operation,
                         const void* object) {
  const RaceHidden hidden;
  Member& self = *goroutine.member;
  self.operation = operation;
  if (explores() && !failed()) {
    // Whoever yields is waiting for someone of lower priority.
    if (operation == Op::kGosched) {
      const SpinLockHolder hold(lock_);
      strategy_->Demote(self);
    }
    AwaitTurn();
    // The point of a Go comes after the spawn, which is on record.
    if (operation != Op::kGo) {
      const SpinLockHolder hold(lock_);
      Record({Kind::kOperation, self.number, OperationText(operation), object});
    }
  }
  if (failed()) PassPointAfterFailure(self);
}

void TestBubble::OnHeld(const void* object, int delta, Hold kind) {
  const SpinLockHolder hold(held_lock_);
  if (kind == Hold::kLock) ThisThread().goroutine->member->locks += delta;
  // A lock that was taken outside may be released inside.
  if ((held_[object] += delta) <= 0) held_.erase(object);
}

void TestBubble::OnFailure(Goroutine& goroutine, std::string_view message,
                           const Snapshot& culprit) {
  const RaceHidden hidden;
  std::string text(message);
  const SpinLockHolder hold(lock_);
  if (failed()) return;
  message_.swap(text);
  culprit_ = culprit;
  culprit_number_ = goroutine.member->number;
  culprit_parent_ = goroutine.member->parent;
  Stop(Verdict::kCulprit);
  WakeSupervisor(Caller::kStays);
}

void TestBubble::AwaitOthersBlocked() {
  SchedulePoint(Op::kSynctestWait, nullptr);
  lock_.Lock();
  const bool first = waiter_ == nullptr;
  if (first) waiter_ = ThisThread().goroutine->member;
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
  if (!explores() && !failed()) {
    while (!ready_.empty()) Admit(*ready_.front(), Caller::kStays);
  }
  if (running_ == 0 && (ready_.empty() || failed() || !AdmitChosen(caller))) {
    WakeSupervisor(caller);
  }
}

// Returns false if the step is the supervisor's instead.
bool TestBubble::AdmitChosen(Caller caller) {
  if (!TakeStep()) return false;
  timer_chosen_ = options_.early_timers && TimerIsInReach() &&
                  waiter_ == nullptr && strategy_->TimerGoesFirst();
  if (!timer_chosen_) {
    Admit(strategy_->Pick(ready_), caller);
    return true;
  }
  // Time that goroutines were kept from using does not count as lingering.
  const Nanos jump = std::max<Nanos>(SaturatingAdd(timers_.next(), -Now()), 0);
  skipped_ = SaturatingAdd(skipped_, jump);
  clock_limit_ = SaturatingAdd(clock_limit_, jump);
  return false;
}

bool TestBubble::TimerIsInReach() const {
  return timers_.next() != kNever && timers_.next() <= clock_limit_;
}

// Returns false if that was one too many.
bool TestBubble::TakeStep() {
  idle_watches_ = 0;
  if (strategy_->fair_steps() >= options_.max_steps) {
    Stop(main_has_ended_ ? Verdict::kLeak : Verdict::kLivelock);
    return false;
  }
  strategy_->CountStep();
  return true;
}

void TestBubble::Stop(Verdict verdict) {
  verdict_ = verdict;
  phase_ = Phase::kStopping;
}

void TestBubble::WakeSupervisor(Caller caller) {
  Waiter* supervisor = std::exchange(supervisor_, nullptr);
  if (supervisor == nullptr) return;
  if (supervisor->is_thread) return Ready(*supervisor);
  Release(static_cast<Goroutine&>(*supervisor), caller);
}

void TestBubble::Record(const History::Entry& entry) {
  if (explores() && !failed()) history_.Add(entry);
}

void TestBubble::AwaitTurn() {
  PrepareToPark(WaitReason::kSynctestTurn, nullptr);
  Park([] { return true; });
}

}  // namespace gort::internal
