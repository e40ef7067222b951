// The supervisor of a bubble: it starts the run, keeps its time, and judges it.
//
// Whenever no goroutine can run, the supervisor asks, in this order:
//
//  1. May something outside the bubble end a wait? A socket, or a channel or
//     lock from outside, stops the clock for as long as it takes.
//  2. Is a timer due? Then it fires.
//  3. Is a goroutine in synctest::Wait? Then that returns.
//  4. Is a timer set? Then the clock jumps to it.
//  5. Otherwise the run is over. Any goroutine that is left has deadlocked or
//     leaked.
//
// Two kinds of wait lie between 1 and 4, because nothing shows who will end
// them: a wait in the kernel under Explore, as for a std::future, and a wait on
// a std::condition_variable in a process that has other threads. For those the
// clock pauses for some real time, and then goes on; see `GivesOutsideTime`.

#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstdint>
#include <cstdio>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "gort/internal/base/os.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/machine.h"
#include "gort/internal/sched/pin.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/testing/internal/bubble.h"
#include "gort/testing/internal/run_log.h"

namespace gort::internal {

RunResult::Signature RunResult::MakeSignature() const {
  Signature signature = {verdict, {}};
  for (const Survivor& survivor : survivors) {
    if (!survivor.blocked && !survivor.is_culprit) continue;
    const std::span<const uintptr_t> pcs = survivor.snapshot.traceback.pcs();
    signature.second.emplace(pcs.begin(), pcs.end());
    if (survivor.is_culprit) break;
  }
  return signature;
}

namespace {

// The supervisor waits for `patience` in at least this many separate sleeps,
// and counts the time that it asked for. So one long stall of the process, as
// at a breakpoint, does not use its patience up.
constexpr int kSleepsPerTimeout = 10;
// How long Test waits for the goroutines of a failed run to stop.
constexpr Nanos kPatienceAfterFailure = 10 * kSecond;

constinit SpinLock bubbles_lock;  // Guards the next four.
constinit List<TestBubble> idle_bubbles;
constinit List<TestBubble> busy_bubbles;
constinit uint32_t last_id = 0;
constinit uint32_t last_failed_id = 0;

TestBubble& TakeIdleBubble() {
  bubbles_lock.Lock();
  TestBubble* bubble = idle_bubbles.PopFront();
  bubbles_lock.Unlock();
  const RaceHidden hidden;
  return bubble != nullptr ? *bubble : *new TestBubble;
}

// Whether the goroutine is on a thread that sleeps in the kernel. One that the
// runtime has paused, to share out the Ps, is marked runnable.
bool IsBlockedInKernel(const Goroutine& goroutine) {
  pid_t tid = 0;
  if (const SchedulerLock lock; true) {
    for (const Machine* m = sched.all_machines; m != nullptr;
         m = m->next_of_all) {
      if (m->running == &goroutine && m->thread->pins.IsZeroFromAfar() &&
          m->thread->locks.IsZeroFromAfar())
        tid = m->tid;
    }
  }
  if (tid == 0) return false;
  // A page fault, or a change of mappings, is brief however long it takes.
  constexpr std::array kBrief = {-1, SYS_mmap, SYS_munmap, SYS_mprotect,
                                 SYS_madvise};
  const std::optional<SystemCall> call = BlockedCall(tid);
  if (call && std::ranges::count(kBrief, call->number) > 0) return false;
  return ThreadIsAsleep(tid) &&
         (goroutine.status() == GoroutineStatus::kRunning ||
          goroutine.status() == GoroutineStatus::kSyscall);
}

// Takes out of the survivors whatever would differ in a replay.
void Renumber(std::span<Survivor> survivors) {
  std::map<int64_t, std::optional<int64_t>> numbers = {{0, 0}};  // By id.
  for (Survivor& survivor : survivors) {
    Snapshot& snapshot = survivor.snapshot;
    numbers[std::exchange(snapshot.id, survivor.number)] = survivor.number;
    for (LockHolder& holder : survivor.holders) {
      numbers[std::exchange(holder.id, holder.number)] = holder.number;
    }
    snapshot.parent_id = survivor.parent;
    snapshot.bubble = 0;
    snapshot.waited = 0;
  }
  // A holder may have ended, or be a writer that still waits for readers.
  for (Survivor& survivor : survivors) {
    if (auto& holder = survivor.snapshot.holder) holder = numbers[*holder];
  }
}

void OnAnyGoroutine(absl::FunctionRef<void()> fn) {
  ThisThread().goroutine != nullptr ? fn() : RunOnHiddenGoroutine(fn);
}

}  // namespace

void RunOnHiddenGoroutine(absl::FunctionRef<void()> fn) {
  EnsureStarted();
  Waiter& caller = PrepareToPark(WaitReason::kSynctestRun, nullptr);
  static constexpr SpawnOptions kHidden = {.system = true};
  Spawn(
      [fn, &caller] {
        fn();
        RaceRelease(&caller);
        Ready(caller);
      },
      &kHidden);
  Park([] { return false; });
  RaceAcquire(&caller);
}

void TestBubble::RefuseNesting() {
  if (Current() != nullptr) {
    ThrowPanic("synctest.Run called from within a synctest bubble");
  }
}

void TestBubble::Run(absl::FunctionRef<void()> body, const RunPlan& plan,
                     RunResult& result, absl::FunctionRef<void()> on_failure) {
  EnsureStarted();
  TestBubble& bubble = TakeIdleBubble();
  bubble.Begin(plan, result.log);
  {
    const BubbleScope inside(&bubble);
    Spawn(body);
  }
  OnAnyGoroutine([&] { bubble.Supervise(); });
  bool stopped = !bubble.failed() || bubble.AwaitAllStopped();
  RaceAcquire(&bubble);
  bubble.Summarize(result);
  if (bubble.failed()) {
    on_failure();
    if (stopped && result.by_guard) {
      OnAnyGoroutine([&] { stopped = bubble.WindDown(); });
    }
    result.left_goroutines = !stopped || !bubble.TearDown();
    RaceAcquire(&bubble);
  }
  bubble.End(/*reusable=*/!result.left_goroutines);
}

void TestBubble::Begin(const RunPlan& plan, RunLog& log) {
  const RaceHidden hidden;
  on_use_outside_bubble = &OnUseOutside;
  log.Clear();
  channels_.clear();
  channels_made_ = 0;
  race_seen = false;
  race_note_size =
      kRaceDetector && plan.explores
          ? std::snprintf(
                race_note, sizeof race_note,
                "gort: Explore met this report in the run with seed %" PRIu64
                "\n",
                plan.seed)
          : 0;
  const SpinLockHolder listing(bubbles_lock);
  busy_bubbles.PushFront(*this);
  const SpinLockHolder hold(lock_);
  phase_ = Phase::kRunning;
  now_ = kBubbleEpoch;
  id_ = ++last_id;
  run_ = {{.plan = plan}, &log};
  random_.reset();
  members_.Reset();
}

// Goroutines that could not be ended keep the bubble, which never admits them.
void TestBubble::End(bool reusable) {
  if (reusable) timers_.Clear();
  const RaceHidden hidden;
  if (reusable) holds_.EndRun();
  const SpinLockHolder hold(bubbles_lock);
  if (failed()) last_failed_id = std::max(last_failed_id, id_);
  busy_bubbles.Remove(*this);
  if (reusable) idle_bubbles.PushFront(*this);
}

// A thread often comes too late: the goroutine that waited for it seemed to be
// deadlocked, and its run has already failed for that.
bool TestBubble::OnUseOutside(uint32_t id, const char* text) {
  const SpinLockHolder listing(bubbles_lock);
  for (TestBubble* b = busy_bubbles.front(); b != nullptr; b = b->links.next) {
    if (b->id_ != id) continue;
    const Pinned pinned;
    const SpinLockHolder hold(b->lock_);
    if (b->failed()) return true;
    b->run_.outside_use = text;
    b->Stop(Verdict::kOutsideUse);
    b->WakeSupervisor(Caller::kStays);
    return true;
  }
  return id <= last_failed_id;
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
  if (!NoneRuns() || !ready_.empty()) return Action::kSleep;
  if (race_seen) {
    Stop(Verdict::kRace);
    return Action::kReturn;
  }
  const Action action = ActionWhenAllBlocked();
  return failed() ? Action::kReturn : action;
}

// The list at the top of this file, whose order is Go's. Step 1 cannot be asked
// sooner: a lock's holder may tell the bubble about it after a waiter has
// parked.
TestBubble::Action TestBubble::ActionWhenAllBlocked() {
  bool on_condition = false;
  bool on_outside = false;
  for (BubbleMember* m = maybe_durable_.front(); m != nullptr;
       m = m->links.next) {
    const Goroutine& waiter = *m->goroutine;
    if (waiter.wait_reason == WaitReason::kStdCondWait) {
      on_condition = true;
    } else if (!holds_.Has(waiter.wait_object)) {
      on_outside = true;
      if (WasLeftHeld(waiter.wait_object, &waiter)) Stop(Verdict::kLeftLock);
    }
  }
  if (failed()) return Action::kReturn;
  if (on_outside) {
    run_.waited_for_outside = true;
    if (!run_.plan.waits_for_outside) Stop(Verdict::kStuck);
    return Action::kSleep;
  }
  if (timers_.next() > Now() && run_.waiter != nullptr && admitted_.empty()) {
    MakeReady(*std::exchange(run_.waiter, nullptr));
    return Action::kSleep;
  }
  if (timers_.next() > Now() && GivesOutsideTime(on_condition))
    return Action::kSleep;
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

// Returns whether the clock must stand still for now, because the outside may
// yet end a wait in the kernel or on a std::condition_variable.
bool TestBubble::GivesOutsideTime(bool on_condition) {
  if (admitted_.empty()) {
    const std::optional<bool> has_outsiders =
        on_condition ? HasOutsiders() : false;
    if (has_outsiders == false) return false;
    if (!has_outsiders.has_value()) {
      run_.next_nap = kMillisecond;
      return true;
    }
  }
  run_.waited_for_outside = true;
  Nanos pause = kNever;
  if (TimerIsInReach() && run_.waiter == nullptr) {
    pause = SaturatingSubtract(timers_.next(), Now());
    if (run_.plan.outruns_outside)
      pause = std::min(pause, run_.plan.kernel_grace);
  } else if (!run_.plan.waits_for_outside) {
    Stop(Verdict::kStuck);
  }
  if (run_.idle_time < pause) {
    run_.next_nap = pause == kNever ? kNever : pause - run_.idle_time;
    return true;
  }
  run_.idle_time = 0;
  run_.outran_outside = run_.plan.outruns_outside;
  return false;
}

// Whether the process has a thread or a goroutine that is not the runtime's,
// not this bubble's, and not the one that waits for this run. That cannot be
// told while the runtime is starting a thread.
std::optional<bool> TestBubble::HasOutsiders() const {
  int others = 0;
  ForEachGoroutine([&](const Goroutine& other) {
    if (!other.system && other.bubble != this && other.created_by != nullptr)
      ++others;
  });
  if (others > (run_.plan.caller_is_goroutine ? 1 : 0)) return true;
  // The main thread, and under ThreadSanitizer one of its own.
  int expected = kRaceDetector ? 2 : 1;
  const SchedulerLock lock;
  if (sched.starting > 0) return std::nullopt;
  expected += sched.threads + sched.service_threads;
  return ProcessThreadCount().value_or(0) > expected;
}

// Whether every admitted goroutine is blocked in the kernel. One that has woken
// counts as running again. A futex's waker marks the thread runnable before it
// returns, so the answer does not depend on how soon that thread gets a CPU.
bool TestBubble::NoneRuns() {
  if (running_ > 0) return false;
  for (BubbleMember* m = admitted_.front(); m != nullptr; m = m->links.next) {
    if (IsBlockedInKernel(*m->goroutine)) continue;
    m->kernel_sightings = 0;
    ++running_;
  }
  return run_.kernel_checked = running_ == 0;
}

void TestBubble::LookForKernelWaits() {
  for (BubbleMember* m = admitted_.front(); m != nullptr; m = m->links.next) {
    if (m->kernel_sightings == kSightingsOfKernelWait) continue;
    if (!IsBlockedInKernel(*m->goroutine)) {
      m->kernel_sightings = 0;
    } else if (++m->kernel_sightings == kSightingsOfKernelWait) {
      --running_;
      m->was_in_kernel = run_.waited_in_kernel = run_.waited_for_outside = true;
    }
  }
}

// Lets the goroutines run, and drops the lock meanwhile. It returns early now
// and then. It returns false once `patience` has passed without a step.
bool TestBubble::Sleep(Nanos patience) {
  Nanos nap = std::exchange(run_.next_nap, kNever);
  if (explores()) {
    nap = std::min(nap, std::max(run_.plan.kernel_grace, run_.idle_time) /
                            kSightingsOfKernelWait);
  }
  if (patience != kNever) nap = std::min(nap, patience / kSleepsPerTimeout + 1);
  supervisor_ = &PrepareToPark(WaitReason::kSynctestRun, nullptr);
  if (!ready_.empty()) Dispatch(Caller::kLeaves);
  run_.kernel_checked = false;
  const int64_t steps = run_.steps;
  lock_.Unlock();
  const bool woken =
      ParkUntil(nap == kNever ? kNever : DeadlineAfter(nap), [&] {
        const SpinLockHolder hold(lock_);
        return std::exchange(supervisor_, nullptr) != nullptr;
      });
  lock_.Lock();
  if (woken || run_.steps != steps) return true;
  run_.idle_time += nap;
  if (explores()) LookForKernelWaits();
  return run_.idle_time < patience;
}

// Returns once no goroutine runs, although some may be blocked in the kernel.
bool TestBubble::AwaitAllStopped() {
  const SpinLockHolder hold(lock_);
  const Nanos patience =
      explores() ? run_.plan.patience : kPatienceAfterFailure;
  if (run_.verdict != Verdict::kStuck) run_.idle_time = 0;
  while (!NoneRuns() && run_.idle_time < patience) Sleep(patience);
  run_.idle_time = 0;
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
  const auto has_spawned = [&] {
    const SpinLockHolder hold(lock_);
    return std::exchange(run_.spawned, false);
  };
  has_spawned();
  while (timers_.FireAnyDue(Now()) && !(has_spawned() && explores())) continue;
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

void TestBubble::Summarize(RunResult& result) {
  const RaceHidden hidden;
  static_cast<RunFacts&>(result) = run_;
  result.by_guard = run_.verdict == Verdict::kExpectation && run_.guard_fired;
  std::optional<bool> has_outsiders = false;
  for (Backoff backoff; run_.verdict == Verdict::kDeadlock &&
                        !(has_outsiders = HasOutsiders()).has_value();)
    backoff.Wait();
  result.has_outsiders = has_outsiders == true;
  result.left_goroutines = false;
  result.timers_remain = timers_.next() != kNever;
  result.message = std::exchange(message_, {});
  if (run_.outside_use != nullptr) result.message = run_.outside_use;
  result.survivors.clear();
  if (failed()) ListSurvivors(result);
}

void TestBubble::ListSurvivors(RunResult& result) {
  if (run_.culprit != 0) {
    result.survivors.push_back({.number = run_.culprit,
                                .parent = run_.culprit_parent,
                                .is_culprit = true,
                                .snapshot = culprit_});
  }
  const int64_t long_ago = run_.verdict == Verdict::kOutOfSteps
                               ? run_.steps - run_.plan.max_steps / 2
                               : run_.steps;
  for (const BubbleMember* member : members_.All()) {
    // It may have ended, if some goroutines could not be stopped.
    Goroutine* const goroutine = member->goroutine;
    if (goroutine == nullptr || member->number == run_.culprit) continue;
    // A dump names a goroutine that has not started after this function.
    if (goroutine->stack == nullptr && member->act != nullptr)
      goroutine->task.act = member->act;
    VisitSnapshot(*goroutine, [&](const Snapshot& snapshot) {
      Survivor& survivor =
          result.survivors.emplace_back(Survivor{.number = member->number,
                                                 .parent = member->parent,
                                                 .snapshot = snapshot});
      if (member->state == BubbleMember::State::kReady) {
        survivor.snapshot.status = GoroutineStatus::kRunnable;
      }
      if (member->state != BubbleMember::State::kParked) return;
      survivor.blocked = member->last_step <= long_ago;
      survivor.wait_object = goroutine->wait_object;
      // Cond::Wait takes its Mutex again without a new schedule point.
      const bool on_mutex = goroutine->wait_reason == WaitReason::kMutexLock;
      survivor.wait_kind =
          TraitsOf(on_mutex ? Op::kMutexLock : member->intent.op).kind;
      const SpinLockHolder hold(objects_lock_);
      if (const auto channel = channels_.find(survivor.wait_object);
          channel != channels_.end()) {
        survivor.made_at = channel->second;
      }
      const bool held_inside = holds_.Has(survivor.wait_object);
      survivor.snapshot.durable |= held_inside;
      survivor.awaits_left_lock =
          !held_inside && WasLeftHeld(survivor.wait_object, goroutine);
      if (AwaitsLock(snapshot.wait_reason)) {
        const std::span holders = holds_.HoldersOf(survivor.wait_object);
        survivor.holders.assign(holders.begin(), holders.end());
      }
    });
  }
  if (explores()) Renumber(result.survivors);
}

}  // namespace gort::internal
