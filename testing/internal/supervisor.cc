// The supervisor of a bubble: it starts the run, keeps its time, and judges it.

#include <algorithm>
#include <atomic>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "gort/internal/base/fatal.h"
#include "gort/internal/base/printer.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/report/dump.h"
#include "gort/internal/sched/preempt/pin.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/now.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/testing/internal/test_bubble.h"

namespace gort::internal {
namespace {

// Patience is spent in pieces, so that one long stall, as at a breakpoint, does
// not use it up.
constexpr int kWatches = 10;
constexpr size_t kMostStacks = 50;

constinit SpinLock idle_lock;
constinit List<TestBubble> idle_bubbles;
constinit std::atomic<uint32_t> last_id = 0;

TestBubble& TakeIdleBubble() {
  idle_lock.Lock();
  TestBubble* bubble = idle_bubbles.PopFront();
  idle_lock.Unlock();
  const RaceHidden hidden;
  return bubble != nullptr ? *bubble : *new TestBubble;
}

}  // namespace

void TestBubble::RefuseNesting() {
  if (Current() != nullptr) {
    ThrowPanic("synctest.Run called from within a synctest bubble");
  }
}

bool TestBubble::Run(absl::FunctionRef<void()> body,
                     const synctest::ExploreOptions* search,
                     FailureSink report) {
  EnsureStarted();
  TestBubble& bubble = TakeIdleBubble();
  bubble.Begin(search);
  {
    const BubbleScope inside(&bubble);
    Spawn(body);
  }
  bubble.Supervise();
  const bool still = !bubble.failed() || bubble.AwaitStandstill();
  RaceAcquire(&bubble);
  const bool counts = !bubble.failed() || bubble.skipped_ < kSecond / 2 ||
                      bubble.verdict_ != Verdict::kCulprit ||
                      !bubble.message_.starts_with("failed expectation");
  if (bubble.failed()) {
    if (counts) report(bubble.DescribeFailure());
    // What remains keeps the bubble, which will never admit it.
    if (!still || !bubble.TearDown()) return counts;
    RaceAcquire(&bubble);
  }
  bubble.timers_.Clear();
  const SpinLockHolder hold(idle_lock);
  idle_bubbles.PushFront(bubble);
  return counts;
}

void TestBubble::Begin(const synctest::ExploreOptions* search) {
  const RaceHidden hidden;
  held_.clear();
  const SpinLockHolder hold(lock_);
  phase_ = Phase::kRunning;
  now_ = kEpoch;
  id_ = ++last_id;
  members_.Reset();
  history_.Clear();
  waiter_ = nullptr;
  main_has_ended_ = timer_chosen_ = false;
  clock_limit_ = kNever;
  skipped_ = 0;
  idle_watches_ = 0;
  culprit_number_ = 0;
  verdict_ = Verdict::kNone;
  options_ = search != nullptr ? *search : synctest::ExploreOptions();
  random_.Seed(search != nullptr ? search->seed : RealNow());
  strategy_.reset();
  if (search != nullptr) strategy_.emplace(random_);
}

void TestBubble::Supervise() {
  const RaceHidden hidden;
  for (Duty duty = Duty::kSleep; duty != Duty::kReturn;) {
    lock_.Lock();
    duty = NextDuty();
    if (duty == Duty::kSleep && !Sleep(/*watchful=*/explores()) && !failed()) {
      Stop(Verdict::kStuck);
    }
    lock_.Unlock();
    if (duty == Duty::kFireTimers) FireTimers();
  }
}

TestBubble::Duty TestBubble::NextDuty() {
  if (failed()) return Duty::kReturn;
  if (std::exchange(timer_chosen_, false)) return Duty::kFireTimers;
  if (running_ > 0 || !ready_.empty() || !AllWaitsAreDurable()) {
    return Duty::kSleep;
  }
  return DutyAtRest();
}

// In Go's order: timers that are due, a Wait, and only then the clock.
TestBubble::Duty TestBubble::DutyAtRest() {
  const Nanos next = timers_.next();
  if (next > Now() && waiter_ != nullptr) {
    MakeReady(*std::exchange(waiter_, nullptr));
    return Duty::kSleep;
  }
  if (TimerIsInReach()) {
    return !explores() || TakeStep() ? Duty::kFireTimers : Duty::kReturn;
  }
  if (members_.size() > 0) {
    Stop(main_has_ended_ ? Verdict::kLeak : Verdict::kDeadlock);
  }
  return Duty::kReturn;
}

// Asked only now, since a lock's holder may speak up after its waiter parks.
bool TestBubble::AllWaitsAreDurable() const {
  for (const Member* m = maybe_durable_.front(); m != nullptr;
       m = m->links.next) {
    if (!held_.contains(m->goroutine->wait_object)) return false;
  }
  return true;
}

// Drops the lock meanwhile. If `watchful`, it returns early now and then, and
// false once patience has run out.
bool TestBubble::Sleep(bool watchful) {
  supervisor_ = &PrepareToPark(WaitReason::kSynctestRun, nullptr);
  if (!ready_.empty()) Dispatch(Caller::kLeaves);
  const Nanos watch = ToNanos(options_.patience) / kWatches;
  lock_.Unlock();
  const bool woken = ParkUntil(watchful ? DeadlineAfter(watch) : kNever, [&] {
    const SpinLockHolder hold(lock_);
    return std::exchange(supervisor_, nullptr) != nullptr;
  });
  lock_.Lock();
  return woken || ++idle_watches_ < kWatches;
}

bool TestBubble::AwaitStandstill() {
  const SpinLockHolder hold(lock_);
  if (verdict_ != Verdict::kStuck) idle_watches_ = 0;
  while (running_ > 0 && idle_watches_ < kWatches) Sleep(/*watchful=*/true);
  idle_watches_ = 0;
  return running_ == 0;
}

void TestBubble::FireTimers() {
  const Pinned pinned;
  const Nanos next = timers_.next();
  if (next == kNever) return;  // It was stopped from outside.
  now_ = std::max(Now(), next);
  if (const SpinLockHolder hold(lock_); true) {
    Record({.kind = History::Entry::Kind::kTimer, .value = Now() - kEpoch});
  }
  const BubbleScope inside(this);
  timers_.FireDue(Now(), SIZE_MAX);
}

std::string TestBubble::DescribeFailure() {
  const RaceHidden hidden;
  std::string text = Headline() + "\n";
  if (explores()) {
    absl::StrAppend(&text, "\nGORT_SEED=", options_.seed,
                    " replays this run. Its last steps:\n",
                    history_.Describe());
  }
  if (culprit_number_ != 0)
    text += Print(culprit_, culprit_number_, culprit_parent_);
  std::vector<Member*> others = members_.All();
  std::erase_if(others,
                [&](const Member* m) { return m->number == culprit_number_; });
  for (size_t i = 0; i < std::min(others.size(), kMostStacks); ++i) {
    text += Describe(*others[i]);
  }
  if (others.size() > kMostStacks) {
    absl::StrAppend(&text, "\n...and ", others.size() - kMostStacks, " more\n");
  }
  return text;
}

std::string TestBubble::Headline() const {
  switch (verdict_) {
    case Verdict::kDeadlock:
      return "deadlock: all goroutines in bubble are blocked";
    case Verdict::kLeak:
      return "deadlock: main bubble goroutine has exited but blocked "
             "goroutines remain";
    case Verdict::kLivelock:
      return absl::StrCat("livelock: still running after ", strategy_->steps(),
                          " steps");
    case Verdict::kStuck:
      return absl::StrCat(
          "stuck: no step for ",
          absl::FormatDuration(absl::FromChrono(options_.patience)),
          "; a goroutine waits for something outside the bubble, or loops "
          "without calling gort");
    case Verdict::kNone:
    case Verdict::kCulprit:
      break;
  }
  return std::string(absl::StripTrailingAsciiWhitespace(message_));
}

std::string TestBubble::Describe(const Member& member) {
  std::string text;
  Goroutine* goroutine = member.goroutine;
  if (goroutine == nullptr) return text;  // It was not at a standstill.
  VisitSnapshot(*goroutine, [&](Snapshot snapshot) {
    if (member.state == Member::State::kReady) {
      snapshot.status = GoroutineStatus::kRunnable;
    }
    if (const SpinLockHolder hold(held_lock_); true) {
      snapshot.durable |= held_.contains(goroutine->wait_object);
    }
    text = Print(snapshot, member.number, member.parent);
  });
  return text;
}

std::string TestBubble::Print(Snapshot snapshot, int64_t number,
                              int64_t parent) const {
  if (number == MemberTable::kMain) snapshot.created_by = 0;
  if (explores()) {
    // Real ids would differ in a replay.
    snapshot.id = number;
    snapshot.parent_id = parent;
    snapshot.bubble = 0;
    snapshot.waited = 0;
    snapshot.holder.reset();
  }
  return PrintToString([&](Printer& out) {
    PrintSnapshot(out << "\n", snapshot, /*verbose=*/false);
  });
}

}  // namespace gort::internal
