// What a bubble's goroutines do to it. The runtime calls the `On...` functions
// as they start, park, wake, end and reach schedule points. bubble.h has the
// overview.

#include "gort/testing/internal/bubble.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gort/internal/base/printer.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/signals.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/report/report.h"
#include "gort/internal/report/traceback.h"
#include "gort/internal/sched/machine.h"
#include "gort/internal/sched/stack/stack.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/sema.h"
#include "gort/testing/internal/run_log.h"
#include "gort/testing/internal/schedule.h"

namespace gort::internal {

namespace {

// A walk of the stack costs as much as dozens of steps, so only the two ends of
// a long run get call sites.
constexpr int64_t kLocatedStepsAtEachEnd = 2500;
// Test has no replay in which to find where channels are made, so it walks the
// stack for each one, up to this many.
constexpr int64_t kMostLocatedChannels = 10'000;

constexpr std::array kCrashSignals = {SIGSEGV, SIGBUS,  SIGILL,
                                      SIGFPE,  SIGTRAP, SIGABRT};
// Both date from the latest CatchCrashes. Relaxed: they only pace the checks.
constinit std::atomic<int64_t> points_passed = 0;
constinit std::atomic<bool> body_sets_handlers = false;

// A body may install a handler of its own, and ours must then go in front of it
// again. To find out takes system calls. So that is done at the first schedule
// points and then rarely, and at every point once the body is known to do it.
void KeepCatchingCrashes() {
  const int64_t count = points_passed.load(std::memory_order_relaxed);
  points_passed.store(count + 1, std::memory_order_relaxed);
  if (count >= 32 && count % 1024 != 0 && !body_sets_handlers) return;
  if (std::ranges::all_of(kCrashSignals, IsIntercepted)) return;
  body_sets_handlers = SignalHandlersAllowed();
  std::ranges::for_each(kCrashSignals, CatchCrash);
}

}  // namespace

using Clock = Candidates::Clock;
using Kind = LogEntry::Kind;
using State = BubbleMember::State;

// Returns null if the caller is a timer, or is outside this bubble.
BubbleMember* TestBubble::CallingMember() const {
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

// The generator is seeded on first use, since that takes as long as a short
// run. The seed is complemented so that its numbers differ from the strategy's.
SeededRandom& TestBubble::OwnRandom() {
  return random_.has_value() ? *random_ : random_.emplace(~run_.plan.seed);
}

void TestBubble::OnSpawn(Goroutine& goroutine) {
  const SpinLockHolder hold(lock_);
  BubbleMember* const caller = CallingMember();
  BubbleMember& member = members_.Add(goroutine);
  // An AfterFunc's parent is whoever set it up.
  const Goroutine* const running = ThisThread().goroutine;
  if (running == nullptr || running->id == goroutine.parent_id) {
    member.is_root = caller == nullptr;
    if (caller != nullptr) member.parent = caller->number;
  }
  if (caller != nullptr) caller->newest_child = &member;
  run_.spawned = true;
  if (run_.plan.wrapper != nullptr) {
    member.act = std::exchange(goroutine.task.act, &RunWrapped);
  }
  if (IsLogging()) run_.plan.strategy->OnSpawn(member);
  if (member.number != kMain) {
    // Until the schedule point of a Go says otherwise.
    member.intent.kind = Intent::Kind::kCallbackStart;
    Record(Kind::kSpawn, member.number, member.intent);
  }
  MakeReady(member);
  Dispatch(Caller::kStays);
}

void TestBubble::RunWrapped(Task& task, Task::Action action) {
  const auto [wrapper, act] = [] {
    const RaceHidden hidden;
    return std::pair(Current()->run_.plan.wrapper,
                     Current()->CallingMember()->act);
  }();
  (*wrapper)([&, act = act] { act(task, action); });
}

void TestBubble::OnReady(Goroutine& goroutine) {
  if (goroutine.wait_reason == WaitReason::kCondWait && Current() != this) {
    OnUseOutside(id_,
                 "semaphore wake of synctest goroutine from outside bubble");
  }
  const SpinLockHolder hold(lock_);
  BubbleMember& member = *goroutine.member;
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
  BubbleMember& self = *goroutine.member;
  if (phase() == Phase::kUnwinding) {
    // It is about to be abandoned. A thread that stayed tied to it would wait
    // for it for ever.
    ForfeitStdLocks(self);
    if (Machine* const machine = std::exchange(goroutine.bound, nullptr)) {
      machine->bind_depth = 0;
      machine->bound = nullptr;
    }
  }
  const SpinLockHolder hold(lock_);
  Dismiss(self);
  self.withdraw.emplace(withdraw);
  const bool was_in_kernel = std::exchange(self.was_in_kernel, false);
  if (goroutine.wait_reason == WaitReason::kSynctestTurn && was_in_kernel) {
    // It has raced here with the goroutine that woke it. Its place in the list
    // must not show which came first, or a replay would differ.
    self.state = State::kReady;
    ready_.PushFront(self);
  } else if (goroutine.wait_reason == WaitReason::kSynctestTurn) {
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
  BubbleMember& self = *goroutine.member;
  if (self.std_state.known_locks > 0) ForfeitStdLocks(self);
  const std::span<const std::byte> stack = goroutine.stack->bytes();
  Record(Kind::kExit, static_cast<int64_t>(stack.size()),
         {.object = stack.data()});
  if (self.number == kMain && !failed()) {
    run_.main_has_ended = true;
    run_.clock_limit = SaturatingAdd(Now(), run_.plan.linger);
  }
  // The runtime lists it for a moment longer, in no bubble. This tells
  // HasOutsiders that it has ended.
  goroutine.created_by = nullptr;
  Dismiss(self);
  members_.Remove(self);
  Dispatch(Caller::kLeaves);
}

void TestBubble::OnPoint(Goroutine& goroutine, Op operation,
                         const void* object) {
  const RaceHidden hidden;
  BubbleMember& self = *goroutine.member;
  if (explores()) KeepCatchingCrashes();
  // Under a lock that the bubble does not schedule, such as a C library's or a
  // static initializer's, there are no steps: the next goroutine might block on
  // that lock. The operation then counts as touching every object.
  if (operation != Op::kGosched &&
      ThisThread().os_locks.get() > self.std_state.known_locks) {
    return OnObject(ObjectEvent::kChanged, nullptr);
  }
  self.std_state.timed_out = false;
  Intent intent = std::exchange(self.next_select, {});
  intent.kind = Intent::Kind::kOperation;
  intent.op = operation;
  intent.object = object;
  if (run_.plan.locate) intent.site = SiteOfCaller();
  if (operation == Op::kGo && IsLogging()) {
    // This point comes just after the spawn.
    const SpinLockHolder hold(lock_);
    if (BubbleMember* const child = std::exchange(self.newest_child, nullptr)) {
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
  // The unwinder takes locks.
  const Raised bypass(CallingMember()->std_state.bypasses);
  Traceback traceback;
  traceback.WalkOwn();
  return SiteOf(traceback.pcs());
}

void TestBubble::OnHeld(const void* object, int delta, Hold kind) {
  const RaceHidden hidden;
  BubbleMember& self = *ThisThread().goroutine->member;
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
  BubbleMember* const self = CallingMember();
  // It must stop before it can return from a function whose locals it has lent.
  if (self != nullptr) self->stops_at_unlock = verdict == Verdict::kExpectation;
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

void TestBubble::MakeReady(BubbleMember& member) {
  maybe_durable_.Remove(member);
  member.state = State::kReady;
  ready_.PushBack(member);
}

void TestBubble::Admit(BubbleMember& member, Caller caller) {
  ready_.Remove(member);
  member.state = State::kRunning;
  member.last_step = run_.steps;
  if (member.number == kMain) run_.idle_jumps = 0;
  admitted_.PushBack(member);
  ++running_;
  Release(*member.goroutine, caller);
}

// The opposite of Admit, for a goroutine that parks or ends.
void TestBubble::Dismiss(BubbleMember& member) {
  admitted_.Remove(member);
  if (std::exchange(member.kernel_sightings, 0) < kSightingsOfKernelWait) {
    --running_;
  }
}

// A caller that leaves its P passes it on. Waking another P for that would cost
// system calls, and might move the run to a core that is busy.
void TestBubble::Release(Goroutine& goroutine, Caller caller) {
  caller == Caller::kStays ? Enqueue(goroutine) : EnqueueAsSuccessor(goroutine);
}

// Admits whoever may run now, or else wakes the supervisor.
void TestBubble::Dispatch(Caller caller) {
  if (supervisor_ == nullptr) return;
  while (!explores() && !failed() && !ready_.empty()) {
    BubbleMember& first = *ready_.front();
    const bool alone = running_ == 0 && first.links.next == nullptr;
    Admit(first, alone ? caller : Caller::kStays);
  }
  if (running_ > 0) return;
  // The last step may have woken a goroutine that was blocked in the kernel.
  // The supervisor waits for that one first, so that a replay goes the same
  // way.
  const bool settled =
      admitted_.empty() || std::exchange(run_.kernel_checked, false);
  if (!settled || ready_.empty() || failed() || !TakeStep(caller)) {
    WakeSupervisor(caller);
  }
}

// Returns whether it admitted a goroutine. If not, either the clock is chosen
// or the run has failed.
bool TestBubble::TakeStep(Caller caller) {
  run_.idle_time = 0;
  if (race_seen || OutOfSteps()) {
    Stop(race_seen ? Verdict::kRace : Verdict::kOutOfSteps);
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
  BubbleMember* const chosen = run_.plan.strategy->Pick(candidates);
  run_.log->Add({Kind::kStep, ActorOf(chosen), candidates.Preempts(chosen),
                 chosen == nullptr ? Intent() : chosen->intent});
  if (chosen != nullptr) {
    Admit(*chosen, caller);
    return true;
  }
  const bool early =
      candidates.clock == Clock::kAhead &&
      (!ready_.empty() || std::exchange(run_.outran_outside, false));
  run_.log->Add(
      {early ? Kind::kEarlyTimer : Kind::kTimer, kClock,
       SaturatingSubtract(std::max(timers_.next(), Now()), kBubbleEpoch)});
  if (early) {
    run_.first_skip = std::min(run_.first_skip, Now());
    run_.skipped = skipped;
    // Time that goroutines were kept from using does not count as lingering.
    run_.clock_limit = SaturatingAdd(run_.clock_limit, jump);
  }
  run_.timer_chosen = true;
  return false;
}

// At the limit, a run that only polls or waits for timers is over. One that
// seems to be at work may be a long loop, and gets the plan's overtime.
bool TestBubble::OutOfSteps() {
  if (!run_.plan.strategy->OutOfSteps()) return false;
  if (run_.step_limit == 0) {
    const Activity activity(*run_.log, run_.plan.max_steps / 2);
    const bool works = !activity.OnlyPolls() && !activity.waits_for_timers;
    run_.step_limit =
        works ? std::max(run_.plan.overtime, run_.steps) : run_.steps;
  }
  return run_.steps >= run_.step_limit;
}

// If early timers have skipped `guard` or more by now, the time-out may be a
// test's guard against a hang, which fired only because the bubble starved the
// work that it guards. That is not so if it was due before any timer was early.
void TestBubble::OnTimeOut(Nanos deadline) {
  const SpinLockHolder hold(lock_);
  run_.guard_fired |= !failed() && deadline > run_.first_skip &&
                      run_.skipped >= run_.plan.guard &&
                      run_.plan.guard != kNever;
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

// Adds an entry to the log, with the caller as its actor.
void TestBubble::Record(Kind kind, int64_t value, const Intent& intent) {
  if (!IsLogging()) return;
  const Actor actor = Current() == this ? ActorOf(CallingMember()) : kOutside;
  run_.log->Add({kind, actor, value, intent});
}

void TestBubble::AwaitTurn() {
  PrepareToPark(WaitReason::kSynctestTurn, nullptr);
  Park([] { return true; });
}

// ---- Channels and selects ----

void TestBubble::OnObject(ObjectEvent event, const void* object) {
  const RaceHidden hidden;
  BubbleMember* const self = CallingMember();
  Site site = kNoSite;
  if (event == ObjectEvent::kChannelFreed) {
    const SpinLockHolder hold(objects_lock_);
    channels_.erase(object);
    return;
  }
  if (event == ObjectEvent::kChannelMade) {
    const bool located = explores() ? run_.plan.locate.has_value()
                                    : ++channels_made_ <= kMostLocatedChannels;
    if (located && self != nullptr) site = SiteOfCaller();
    const SpinLockHolder hold(objects_lock_);
    channels_[object] = site;
  }
  if (!explores()) return;
  const SpinLockHolder hold(lock_);
  if (event == ObjectEvent::kMade || event == ObjectEvent::kChannelMade) {
    Record(Kind::kMade, event == ObjectEvent::kChannelMade ? 1 : 0,
           {.site = site, .object = object});
  } else if (event == ObjectEvent::kChanged) {
    Record(Kind::kTouch, 0, {.object = object});
  } else if (self != nullptr && IsLogging()) {
    run_.log->AddCase({object, event}, self->next_select);
  }
}

void TestBubble::OnSelected(int position) {
  const SpinLockHolder hold(lock_);
  BubbleMember* const self = CallingMember();
  if (self == nullptr) return;
  Record(Kind::kSelected, position, self->intent);
  self->next_select = {};
}

std::string TestBubble::DescribeLiveChannels() {
  const RaceHidden hidden;
  // The symbolizer takes locks.
  const Raised bypass(CallingMember()->std_state.bypasses);
  objects_lock_.Lock();
  const absl::flat_hash_map<const void*, Site> channels = channels_;
  objects_lock_.Unlock();
  SiteNames names;
  std::map<std::string, int64_t> by_name;
  for (const auto& [channel, site] : channels) ++by_name[NameOf(site, names)];
  std::string text;
  for (const auto& [name, count] : by_name) {
    absl::StrAppend(&text, count, count == 1 ? " channel" : " channels",
                    name.empty() ? "" : " made at ", name, "\n");
  }
  return text;
}

// ---- Locks and counts ----

namespace {

struct LeftLock {
  const void* lock;
  LockHolder holder;
};

// A ring of the latest locks that runs have left held. Most of them have since
// been destroyed, and another lock may have the address.
constinit SpinLock left_lock;
constinit std::array<LeftLock, 1 << 14> left_locks = {};  // By `left_lock`.
constinit size_t left_count = 0;                          // By `left_lock`.

}  // namespace

void Holds::Lock(const void* lock, const LockHolder& holder) {
  auto& holders = locks_[lock];
  // Any others held a lock that was destroyed at this address.
  if (!holder.reads) holders.clear();
  holders.push_back(holder);
}

void Holds::Unlock(const void* lock, Actor by) {
  const auto found = locks_.find(lock);
  if (found == locks_.end()) return;
  auto& holders = found->second;
  const auto own = std::ranges::find(holders, by, &LockHolder::number);
  holders.erase(own != holders.end() ? own : holders.begin());
  if (holders.empty()) locks_.erase(found);
}

void Holds::Count(const void* object, int delta) {
  if ((counts_[object] += delta) <= 0) counts_.erase(object);
}

std::span<const LockHolder> Holds::HoldersOf(const void* lock) const {
  const auto found = locks_.find(lock);
  if (found == locks_.end()) return {};
  return {found->second.data(), found->second.size()};
}

void Holds::EndRun() {
  for (const auto& [lock, holders] : locks_) {
    const SpinLockHolder hold(left_lock);
    left_locks[left_count++ % left_locks.size()] = {lock, holders.front()};
  }
  locks_.clear();
  counts_.clear();
}

// One of gort's locks knows its holder's id, which tells it from a later lock
// at the same address. Read locks and standard locks have only their address.
bool WasLeftHeld(const void* lock, const Goroutine* waiter) {
  const WaitReason reason =
      waiter == nullptr ? WaitReason::kStdLock : waiter->wait_reason;
  if (!AwaitsLock(reason)) return false;
  const std::optional<int64_t> id =
      waiter == nullptr ? std::nullopt : HolderAwaitedBy(*waiter);
  const SpinLockHolder hold(left_lock);
  return std::ranges::any_of(
      std::span(left_locks).first(std::min(left_count, left_locks.size())),
      [&](const LeftLock& left) {
        if (left.lock != lock) return false;
        if (id) return *id == left.holder.id;
        return reason == WaitReason::kStdLock ||
               (left.holder.reads && reason == WaitReason::kRWMutexLock);
      });
}

Activity::Activity(const RunLog& log, int64_t steps) {
  for (size_t i = log.entries().size(); i-- > 0 && steps > 0;) {
    const LogEntry& entry = log.entries()[i];
    if (entry.kind == Kind::kTimer) {
      waits_for_timers = true;
    } else if (entry.kind == Kind::kSelected) {
      const std::span<const LoggedCase> cases = log.CasesOf(entry.intent);
      const auto position = static_cast<size_t>(entry.value);
      const bool by_default = position < cases.size() &&
                              cases[position].kind == ObjectEvent::kDefaultCase;
      (by_default ? polls : changes_something) = true;
    } else if (entry.kind == Kind::kStep) {
      --steps;
      if (entry.intent.kind != Intent::Kind::kOperation) continue;
      const OpTraits::Effect effect = TraitsOf(entry.intent.op).effect;
      polls |= effect == OpTraits::kReads || effect == OpTraits::kTries;
      changes_something |= effect == OpTraits::kChanges;
    }
  }
}

// ---- When the process may end ----

void CatchCrashes() {
  EnsureStarted();  // The runtime's handler for stack overflows comes first.
  points_passed = 0;
  body_sets_handlers = false;
  std::ranges::for_each(kCrashSignals, CatchCrash);
}

// The first two stay, since the runtime needs them for its walks of stacks.
void StopCatchingCrashes() {
  std::ranges::for_each(std::span(kCrashSignals).subspan(2), StopIntercepting);
}

// Says how to replay the run. It neither allocates nor locks.
void TestBubble::OnCrash() {
  // A handler may answer one signal by raising another.
  static constinit std::atomic<uint32_t> last_printed = 0;
  if (!run_.plan.explores || last_printed.exchange(id_) == id_) return;
  Printer out(WriteToStderr);
  out << (failed() ? "gort: Explore crashed while it ended a failed run.\n"
                   : "gort: Explore crashed in this run.\n");
  if (run_.plan.seed_replays) {
    PrintSeed(out << "GORT_SEED=", run_.plan.seed);
    out << " replays it.\n";
  }
  if (run_.log->whole()) {
    PrintSchedule(out << "GORT_SCHEDULE=", *run_.log, run_.plan.seed);
    out << " makes the same steps.\n";
  }
  out.Flush();
}

}  // namespace gort::internal

#ifdef GORT_INTERNAL_TSAN
// The sanitizer calls this on the racing thread, once it has printed a report
// and while it holds its own locks. It would intercept a call of `write`.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" __attribute__((no_sanitize("thread"))) void __tsan_on_report(
    const void* /*report*/) {
  auto* bubble = static_cast<gort::internal::TestBubble*>(
      gort::internal::ThisThread().bubble);
  if (bubble == nullptr || bubble->race_note_size == 0) return;
  bubble->race_seen = true;
  syscall(SYS_write, STDERR_FILENO, bubble->race_note, bubble->race_note_size);
}
#endif

#ifdef GORT_INTERNAL_ASAN
// The sanitizer calls this before its report, and then exits with no signal.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::weak]] void __asan_on_error() {
  if (auto* bubble = gort::internal::TestBubble::Current()) bubble->OnCrash();
}
#endif
