// What a bubble's goroutines do to it.

#include "gort/testing/internal/arena.h"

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

Member& Arena::MemberOf(const Goroutine& goroutine) {
  const RaceHidden hidden;
  return *goroutine.member;
}

uint32_t Arena::id() const {
  const RaceHidden hidden;
  return id_;
}

// Relaxed: it changes only while no goroutine is admitted.
Nanos Arena::Now() { return now_.load(std::memory_order_relaxed); }

uint32_t Arena::RandomBelow(uint32_t bound) {
  const SpinLockHolder hold(lock_);
  return dice_.Below(bound);
}

void Arena::OnSpawn(Goroutine& goroutine, std::span<const std::byte> closure) {
  const SpinLockHolder hold(lock_);
  const Goroutine* creator = ThisThread().goroutine;
  const Member* parent =
      creator != nullptr && creator->bubble == this ? creator->member : nullptr;
  Member& member = roster_.Add(goroutine, closure, parent);
  if (explores()) strategy_->Welcome(member);
  if (member.number != Roster::kMain) {
    Record({.kind = Kind::kSpawn,
            .goroutine = parent == nullptr ? 0 : parent->number,
            .value = member.number});
  }
  MakeReady(member);
  Dispatch(Caller::kStays);
}

void Arena::OnReady(Goroutine& goroutine) {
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

void Arena::OnPark(Goroutine& goroutine, Withdraw withdraw) {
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
    if (!goroutine.durable) unsure_.PushBack(self);
    Record({.kind = Kind::kBlock,
            .goroutine = self.number,
            .text = WaitReasonText(goroutine.wait_reason)});
  }
  --running_;
  Dispatch(Caller::kLeaves);
}

void Arena::OnResume(Goroutine& goroutine) {
  if (phase() == Phase::kUnwinding) Unwind(MemberOf(goroutine));
}

void Arena::OnExit(Goroutine& goroutine) {
  RaceRelease(this);
  const SpinLockHolder hold(lock_);
  Member& self = *goroutine.member;
  Record({.kind = Kind::kExit, .goroutine = self.number});
  if (self.number == Roster::kMain) main_has_ended_ = true;
  roster_.Remove(self);
  --running_;
  Dispatch(Caller::kLeaves);
}

void Arena::OnPoint(Goroutine& goroutine, Op operation, const void* object) {
  const RaceHidden hidden;
  Member& self = *goroutine.member;
  self.operation = operation;
  if (explores() && !failed()) {
    // Whoever yields is waiting for someone of lower priority.
    if (operation == Op::kGosched) {
      const SpinLockHolder hold(lock_);
      strategy_->Demote(self);
    }
    Pause();
    // The point of a Go comes after the spawn, which is on record.
    if (operation != Op::kGo) {
      const SpinLockHolder hold(lock_);
      Record({Kind::kOperation, self.number, OperationText(operation), object});
    }
  }
  if (failed()) PassPointAfterFailure(self);
}

void Arena::OnHeld(const void* object, int delta) {
  const SpinLockHolder hold(held_lock_);
  Member& self = *ThisThread().goroutine->member;
  if (self.operation != Op::kWaitGroupAdd &&
      self.operation != Op::kWaitGroupDone) {
    self.locks += delta;
  }
  // A lock that was taken outside may be released inside.
  if ((held_[object] += delta) <= 0) held_.erase(object);
}

void Arena::OnFailure(Goroutine& goroutine, std::string_view message,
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
  WakeRoot(Caller::kStays);
}

void Arena::AwaitOthersBlocked() {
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

void Arena::MakeReady(Member& member) {
  unsure_.Remove(member);
  member.state = State::kReady;
  ready_.PushBack(member);
}

void Arena::Admit(Member& member, Caller caller) {
  ready_.Remove(member);
  member.state = State::kRunning;
  ++running_;
  Release(*member.goroutine, caller);
}

// A caller that leaves its P passes it on. Waking another P for that would cost
// system calls, and might move the run to a core that is busy.
void Arena::Release(Goroutine& goroutine, Caller caller) {
  caller == Caller::kStays ? Enqueue(goroutine) : EnqueueAsSuccessor(goroutine);
}

void Arena::Dispatch(Caller caller) {
  if (root_ == nullptr) return;
  if (!explores() && !failed()) {
    while (!ready_.empty()) Admit(*ready_.front(), Caller::kStays);
  }
  if (running_ == 0 && (ready_.empty() || failed() || !AdmitChosen(caller))) {
    WakeRoot(caller);
  }
}

// Returns false if the step is the root's instead.
bool Arena::AdmitChosen(Caller caller) {
  if (!TakeStep()) return false;
  timer_chosen_ = options_.early_timers && timers_.next() != kNever &&
                  waiter_ == nullptr && !main_has_ended_ &&
                  strategy_->TimerGoesFirst();
  if (!timer_chosen_) Admit(strategy_->Pick(ready_), caller);
  return !timer_chosen_;
}

// Returns false if that was one too many.
bool Arena::TakeStep() {
  idle_watches_ = 0;
  if (strategy_->fair_steps() >= options_.max_steps) {
    Stop(Verdict::kLivelock);
    return false;
  }
  strategy_->CountStep();
  return true;
}

void Arena::Stop(Verdict verdict) {
  verdict_ = verdict;
  phase_ = Phase::kStopping;
}

void Arena::WakeRoot(Caller caller) {
  Waiter* root = std::exchange(root_, nullptr);
  if (root == nullptr) return;
  if (root->is_thread) return Ready(*root);
  Release(static_cast<Goroutine&>(*root), caller);
}

void Arena::Record(const History::Entry& entry) {
  if (explores() && !failed()) history_.Add(entry);
}

void Arena::Pause() {
  PrepareToPark(WaitReason::kSynctestTurn, nullptr);
  Park([] { return true; });
}

}  // namespace gort::internal
