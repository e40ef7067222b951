// How an M finds work, and how it sleeps when there is none.
//
// An M looks in this order: where policy.h says; at other Ps' timers, and at
// the sockets; in other Ps' queues. While it goes round those queues it is
// *spinning*. If it finds nothing, it gives up its P and sleeps. Two sleepers
// have a duty:
//
//  - The *poller* waits in epoll, for sockets and for the earliest timer.
//  - The *watcher* has seen work that was not worth stealing, and wakes by
//    itself after a nap. Until then, goroutines that wake each other do not
//    wake any thread.
//
// The file has three parts: pairing idle Ps with sleeping Ms, stealing, and the
// search that uses both. verification/models/idle.pml checks the first.

#include <algorithm>
#include <array>
#include <atomic>
#include <span>
#include <utility>

#include "gort/internal/sched/events.h"
#include "gort/internal/sched/policy.h"
#include "gort/internal/sched/preempt.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/wait/poller.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {
namespace {

Processor& PopIdleProcessor(SchedulerLock& lock) {
  Processor& processor = *sched.idle_processors;
  sched.idle_processors = processor.next_idle;
  processor.status = ProcessorStatus::kRunning;
  processor.debt = 0;
  processor.BeginSlice(Turn::kQueued);
  ++sched.running_processors;
  ++sched.wake_ups;
  if (const Nanos until = std::exchange(sched.sysmon_sleeps_until, 0)) {
    sched.coarse_now = RealNow();
    if (until > sched.coarse_now + kLongestPeriod) lock.WakeSysmon();
  }
  return processor;
}

void ReleaseProcessor(SchedulerLock& lock, Processor& processor) {
  if (Goroutine* next = processor.queue.TakeNext())
    sched.global.PushBack(*next);
  while (Goroutine* next = processor.queue.PopFront()) {
    sched.global.PushBack(*next);
  }
  --sched.running_processors;
  MakeProcessorIdle(lock, processor);
}

void SetSpinning(Machine& machine, bool spinning) {
  sched.spinning += int{spinning} - int{machine.spinning};
  machine.spinning = spinning;
}

// Records that an M is no longer asleep. Either it or its waker calls this.
void MarkAwake(Machine& machine) {
  if (sched.idle_machines.Remove(machine)) --sched.idle_machine_count;
  if (sched.watcher == &machine) sched.watcher = nullptr;
  ++sched.awake;
}

// Picks a sleeping M for a P. The poller is the last choice, since its duty
// must then pass to another. Returns null if every M is taken.
Machine* RecruitMachine(SchedulerLock& lock) {
  Machine* machine = sched.idle_machines.front();
  if (machine == nullptr && sched.poller != nullptr &&
      sched.poller->given == nullptr) {
    machine = sched.poller;
  }
  if (machine != nullptr) {
    MarkAwake(*machine);
  } else if (!std::exchange(sched.starved, true)) {
    lock.WakeSpawner();
  }
  if (sched.WantsSpareMachine()) lock.WakeSpawner();
  return machine;
}

void Adopt(ThreadState& thread, Processor& processor) {
  thread.processor = &processor;
  processor.switches.Add();
}

// How an M that has found no work wants to sleep.
struct Rest {
  Nanos nap = 0;  // If positive, it offers to be the watcher for this long.
  bool leave_global = false;  // It leaves the global queue to a running P.
};

// The steps of one call of `Sleep`.
class IdleMachine {
 public:
  IdleMachine(ThreadState& thread, Rest rest)
      : thread_(thread), machine_(*thread.machine), rest_(rest) {}

  // Returns false if there is work to do instead, and the M has a P for it.
  bool BeginSleep() {
    SchedulerLock lock;
    Nanos own_timer = kNever;
    if (thread_.processor != nullptr) {
      own_timer = thread_.processor->timers.next();
      ReleaseProcessor(lock, Detach(thread_));
    }
    SetSpinning(machine_, false);
    if (sched.FreeThreads() > 0) ReleaseHeldBack(lock);
    const bool was_starved = std::exchange(sched.starved, false);
    if ((MustWork() || was_starved) && AcquireIdleProcessor(lock, thread_)) {
      SetSpinning(machine_, true);
      return false;
    }
    --sched.awake;
    ChooseRole();
    if (!polling_) EnsurePoller(lock, own_timer);
    return true;
  }

  // Returns whether there are events. The poller misses no timer: its own scan
  // sees those that were armed before it took the role, and whoever arms one
  // later interrupts it if that one is due before `poll_until`.
  bool Wait(PollBatch& events) {
    if (polling_) {
      sched.poll_until = until_ = std::min(until_, EarliestTimer());
      return events.CollectUntil(until_);
    }
    while (machine_.given == nullptr && machine_.note.SleepUntil(until_)) {
    }
    return false;
  }

  // Returns whether the M has a P now.
  bool EndSleep(bool has_events) {
    if (!polling_ && AdoptGiven(thread_)) return true;
    const bool timer_due = polling_ && EarliestTimer() <= RealNow();
    SchedulerLock lock;
    if (polling_) sched.poller = nullptr;
    if (AdoptGiven(thread_)) return true;
    const bool watching = sched.watcher == &machine_;
    MarkAwake(machine_);
    if ((watching || has_events || timer_due) &&
        AcquireIdleProcessor(lock, thread_)) {
      SetSpinning(machine_, watching);
      return true;
    }
    rest_ = {};
    return false;
  }

 private:
  bool MustWork() const {
    const bool may_leave_global =
        rest_.leave_global && sched.running_processors > 0;
    return !sched.urgent.empty() || !sched.paused.empty() ||
           (!sched.global.empty() && !may_leave_global);
  }

  void ChooseRole() {
    const bool can_work = sched.idle_processors != nullptr;
    until_ = kNever;
    if (rest_.nap > 0 && can_work && sched.running_processors > 0 &&
        sched.watcher == nullptr) {
      sched.watcher = &machine_;
      until_ = RealNow() + rest_.nap;
    }
    polling_ = can_work && sched.poller == nullptr;
    if (polling_) {
      sched.poller = &machine_;
      sched.poll_until = until_;
      return;
    }
    sched.idle_machines.PushFront(machine_);
    ++sched.idle_machine_count;
  }

  ThreadState& thread_;
  Machine& machine_;
  Rest rest_;
  bool polling_ = false;
  Nanos until_ = kNever;
};

}  // namespace

void MakeProcessorIdle(SchedulerLock& /*lock*/, Processor& processor) {
  processor.machine = nullptr;
  if (IsSurplus(processor)) {
    processor.status = ProcessorStatus::kDead;
  } else {
    processor.status = ProcessorStatus::kIdle;
    processor.next_idle = std::exchange(sched.idle_processors, &processor);
  }
}

bool AcquireIdleProcessor(SchedulerLock& lock, ThreadState& thread) {
  if (sched.idle_processors == nullptr) return false;
  Processor& processor = PopIdleProcessor(lock);
  processor.machine = thread.machine;
  Adopt(thread, processor);
  return true;
}

Processor& Detach(ThreadState& thread) {
  thread.machine->steal_history.began = {};
  return *std::exchange(thread.processor, nullptr);
}

void HandOff(SchedulerLock& lock, Processor& processor) {
  if (!IsSurplus(processor) &&
      (!processor.queue.empty() || sched.OffersWork())) {
    if (Machine* machine = RecruitMachine(lock)) {
      Give(lock, processor, *machine);
      return;
    }
    if (ResumePaused(lock, processor, Turn::kPaused)) return;
  }
  ReleaseProcessor(lock, processor);
  StartSpinnerIfWork(lock);
  EnsurePoller(lock, processor.timers.next());
}

void Give(SchedulerLock& lock, Processor& processor, Machine& machine) {
  processor.machine = &machine;
  machine.given = &processor;
  if (sched.poller == &machine) {
    lock.WakePoller();
  } else {
    lock.Wake(machine);
  }
}

void GiveToBound(SchedulerLock& lock, Processor& processor,
                 const Goroutine& goroutine) {
  ++sched.awake;
  if (sched.parked_lock_holder == goroutine.id) sched.parked_lock_holder = 0;
  Give(lock, processor, *goroutine.bound);
}

// A batch at a time, since most may be held back again at once. They go to the
// front, since each has already waited for its turn.
void ReleaseHeldBack(SchedulerLock& /*lock*/) {
  const auto count = std::min<size_t>(sched.held_back.size(), 64);
  sched.global.PrependFrom(sched.held_back, count);
  sched.released_some |= count > 0;
}

bool ResumeBoundGoroutine(SchedulerLock& lock) {
  if (sched.idle_processors == nullptr) return false;
  const Goroutine* tied = sched.urgent.PopFirstBound();
  if (tied == nullptr) tied = sched.global.PopFirstBound();
  if (tied != nullptr) GiveToBound(lock, PopIdleProcessor(lock), *tied);
  return tied != nullptr;
}

bool AdoptGiven(ThreadState& thread) {
  Processor* given = thread.machine->given.exchange(nullptr);
  if (given != nullptr) Adopt(thread, *given);
  return given != nullptr;
}

void AwaitProcessor(ThreadState& thread) {
  while (!AdoptGiven(thread)) thread.machine->note.SleepUntil(kNever);
}

void StartSpinner(SchedulerLock& lock) {
  if (sched.idle_processors == nullptr || sched.spinning > 0) return;
  if (Machine* machine = RecruitMachine(lock)) {
    SetSpinning(*machine, true);
    Give(lock, PopIdleProcessor(lock), *machine);
  }
}

void StartSpinnerIfWork(SchedulerLock& lock) {
  if (sched.OffersWork()) {
    StartSpinner(lock);
  } else if (sched.spinning == 0) {
    lock.WakeThiefIfLocalWork();
  }
}

void EndSpinning(Machine& machine) {
  SchedulerLock lock;
  SetSpinning(machine, false);
  StartSpinnerIfWork(lock);
}

void WakeThiefSlow() {
  SchedulerLock lock;
  if (sched.watcher == nullptr) StartSpinner(lock);
}

void EnsurePoller(SchedulerLock& lock, Nanos timer) {
  if (sched.idle_processors == nullptr) return;
  if (sched.poller == nullptr) {
    StartSpinner(lock);  // It polls when it finds nothing.
  } else if (timer < sched.poll_until) {
    sched.poll_until = 0;
    lock.WakePoller();
  }
}

namespace {

// Returns false if half of the running Ps are spinning already.
bool BeginSpinning(Machine& machine) {
  if (machine.spinning) return true;
  const SchedulerLock lock;
  SetSpinning(machine, 2 * sched.spinning < sched.running_processors - 1);
  return machine.spinning;
}

// Gives up the P, if any, and sleeps until the M has one again.
void Sleep(ThreadState& thread, Rest rest) {
  PollBatch events;
  IdleMachine idle(thread, rest);
  while (idle.BeginSleep()) {
    const bool has_events = idle.Wait(events);
    const bool has_processor = idle.EndSleep(has_events);
    if (has_events) DeliverEvents(thread, events);
    if (has_processor) return;
  }
}

// Stealing, and when it pays.
//
// Moving a goroutine to another core costs several cache misses, and so does
// every later message between it and the goroutines that it left behind. So a
// thief takes only work that would otherwise wait: from a P that has stopped
// switching, or whose ring is not getting through.
//
// The thief then measures the *migration*, which lasts from the steal until its
// own queue is empty again. If that was over in no time, or if it kept finding
// the runtime's locks held by another P (a *collision*), the work was better
// left where it was. The thief then naps, for longer after each such loss.
// After a gain it *trusts* that more work of the same size will follow, and
// takes from a ring without watching it first.
//
// Length can mislead both ways. Cache misses make a migration long when large
// values stream through a channel, and a pool of workers behind an unbuffered
// channel gains from many migrations that are all short. So the thief also
// knows the program's *pace*: the channel operations that all Ps complete in a
// given time. If that was higher during the thief's last nap, the migration is
// a loss. If it is *moderate*, which leaves time for a cache miss in each
// operation, the thief takes from a ring at once, and only the pace and the
// collisions can send it away.

class Thief {
 public:
  Thief(Machine& machine, Processor& processor)
      : thread_(*machine.thread),
        history_(machine.steal_history),
        processor_(processor) {
    if (history_.napped) EndNap();
  }

  // One round of the other Ps. The own queue must be empty.
  Goroutine* Steal();

  // Whether it saw work that the victim was getting through by itself; and
  // whether it saw that twice, so that more looks would only slow the victim.
  bool saw_work() const { return refusals_ > 0; }
  bool discouraged() const { return refusals_ > 1; }

  void BeginMigration();
  // For when the own queue is empty, which ends a migration if there is one.
  // Returns true if the migration did not pay, and the thief should nap.
  bool EndMigrationAtALoss();

  // Reviews a migration that goes on. Returns true if it should end now, with
  // work in hand.
  bool ShouldRetreat();

  // How long to sleep before looking again.
  Nanos Nap();

 private:
  Goroutine* StealFrom(Processor& victim);
  void EndNap();
  double MeasurePace(Nanos now);
  bool SlowsTheProgram(Nanos now);

  ThreadState& thread_;
  StealHistory& history_;
  Processor& processor_;
  int refusals_ = 0;
  int working_ = 0;  // Ps, when the pace was last measured.
};

// A P that has not switched for this long is computing.
constexpr Nanos kComputingAfter = 2 * kMicrosecond;
// A ring whose entries wait this long has a backlog.
constexpr Nanos kBacklog = 50 * kMicrosecond;
// A migration is a gain if it lasts for kLongMigration. A shorter one must last
// for kMoveCost, plus kLongRun for each goroutine that it runs.
constexpr Nanos kMoveCost = kMicrosecond;
constexpr Nanos kLongMigration = 200 * kMicrosecond;
constexpr Nanos kLongRun = kMicrosecond;
// So many losses in a row use up the trust that gains have built.
constexpr int kMostTrust = 8;
// A migration is reviewed after this many runs of goroutines. If it has had a
// collision this often, it would be faster on one P.
constexpr int64_t kRunsPerReview = 50;
constexpr Nanos kCollisionInterval = 5 * kMicrosecond;
// The pace is measured over at least this long.
constexpr Nanos kPaceInterval = 40 * kMicrosecond;
// At less than this pace, cache misses cannot be what the program is waiting
// for. Above it, a thief naps this often to see the pace without its help.
constexpr double kBusyPace = 1.0 / kMicrosecond;
constexpr Nanos kPaceLifetime = 20 * kMillisecond;
// For each working P, a pace is moderate from kBusyPace up to this.
constexpr double kHecticPace = 7.0 / kMicrosecond;
constexpr Nanos kShortestNap = 20 * kMicrosecond;
constexpr Nanos kLongestNap = 500 * kMicrosecond;

// Marks where the victim's ring ends, and later sees whether it has got there.
bool HasBacklog(Processor& victim, Nanos now) {
  if (now - victim.marked_at.load(std::memory_order_relaxed) < kBacklog) {
    return false;
  }
  const uint32_t mark = victim.marked_tail.load(std::memory_order_relaxed);
  // Entries from before the mark are still there.
  if (mark - victim.queue.head() - 1 < RunQueue::kCapacity) return true;
  victim.marked_tail.store(victim.queue.tail(), std::memory_order_relaxed);
  victim.marked_at.store(now, std::memory_order_relaxed);
  return false;
}

// Ps that may be computing are watched together, so a round waits only once.
Goroutine* Thief::Steal() {
  struct Watched {
    Processor* victim;
    int64_t switches;
  };
  std::array<Watched, 8> watched;
  size_t count = 0;
  const Nanos now = RealNow();
  const bool eager = history_.trust > 0 || history_.moderate;
  const std::span<Processor> all = AllProcessors();
  const size_t first = RandomBelow(static_cast<uint32_t>(all.size()));
  for (size_t i = 0; i < all.size(); ++i) {
    Processor& victim = all[(first + i) % all.size()];
    const RunQueue& queue = victim.queue;
    if (&victim == &processor_ || queue.empty()) continue;
    const bool trusted = eager && queue.head() != queue.tail();
    if (kChaos || trusted || HasBacklog(victim, now)) {
      if (Goroutine* taken = StealFrom(victim)) return taken;
    } else if (count < watched.size()) {
      watched[count++] = {&victim, victim.switches.get()};
    }
  }
  for (int i = 0; i < 8; ++i) CpuRelax();
  while (count > 0 && RealNow() < now + kComputingAfter) CpuRelax();
  for (const auto& [victim, switches] : std::span(watched).first(count)) {
    if (victim->switches.get() == switches) {
      if (Goroutine* taken = StealFrom(*victim)) return taken;
    }
  }
  refusals_ += count > 0;
  return nullptr;
}

Goroutine* Thief::StealFrom(Processor& victim) {
  Goroutine* taken = processor_.queue.StealFrom(victim.queue);
  if (taken != nullptr) {
    processor_.steals.Add();
    Emit(Event::kSteal, &processor_, *taken, victim.id);
    BeginMigration();
  }
  return taken;
}

// Returns the pace since the last call. Only a nap can show that it is
// moderate, since the thief's cache misses may be what makes it so.
double Thief::MeasurePace(Nanos now) {
  int64_t operations = 0;
  working_ = history_.napped ? -1 : 0;
  for (const Processor& processor : AllProcessors()) {
    operations += processor.channel_operations.get();
    working_ += int{processor.machine != nullptr};
  }
  const auto before = std::exchange(history_.paced, {now, operations});
  const double pace = static_cast<double>(operations - before.count) /
                      static_cast<double>(now - before.time + 1);
  history_.moderate = (history_.moderate || history_.napped) &&
                      pace > working_ * kBusyPace &&
                      pace < working_ * kHecticPace;
  return pace;
}

void Thief::EndNap() {
  const Nanos now = RealNow();
  if (now - history_.paced.time >= kShortestNap) {
    history_.pace_alone = MeasurePace(now);
    history_.pace_alone_at = now;
  }
  history_.napped = false;
}

// Also true when it is time to find out again. A short sample is noisy, so the
// pace alone needs a margin, unless the thief is half of the workforce and came
// only because the pace was moderate.
bool Thief::SlowsTheProgram(Nanos now) {
  if (now - history_.paced.time < kPaceInterval) return false;
  const bool was_moderate = history_.moderate;
  const double pace = MeasurePace(now);
  const double margin = was_moderate && working_ <= 2 ? 1.0 : 1.5;
  history_.slowed =
      now - history_.pace_alone_at > kPaceLifetime
          ? pace > kBusyPace
          : history_.pace_alone > std::max(kBusyPace, margin * pace);
  return history_.slowed;
}

void Thief::BeginMigration() {
  const Nanos now = history_.reviewed_at = RealNow();
  history_.began = {now, processor_.switches.get()};
  processor_.next_review = history_.began.count + kRunsPerReview;
  thread_.collisions = 0;
}

bool Thief::ShouldRetreat() {
  if (!processor_.ReviewIsDue()) return false;
  processor_.next_review = Processor::kNoReview;
  if (history_.began.time == 0) return false;
  processor_.next_review = processor_.switches.get() + kRunsPerReview;
  const Nanos now = RealNow();
  const Nanos length = now - std::exchange(history_.reviewed_at, now);
  const int64_t collisions = std::exchange(thread_.collisions, 0);
  if (length >= collisions * kCollisionInterval && !SlowsTheProgram(now)) {
    if (now - history_.began.time > kLongestNap) history_.nap = 0;
    return false;
  }
  history_.trust = 0;
  return Hinted(kOthersWorking);
}

bool Thief::EndMigrationAtALoss() {
  if (history_.began.time == 0) return false;
  const Nanos now = RealNow();
  const Nanos length = now - std::exchange(history_.began.time, 0);
  if (SlowsTheProgram(now)) {
    history_.trust = 0;
    return Hinted(kOthersWorking);
  }
  const int64_t runs = processor_.switches.get() - history_.began.count;
  if (history_.moderate || length >= kLongMigration ||
      length >= kMoveCost + runs * kLongRun) {
    // If the pace made the naps long, only the pace makes them short again.
    if (!history_.slowed) history_.nap = 0;
    history_.trust = std::min(history_.trust + 1, kMostTrust);
    return false;
  }
  if (history_.trust > 0 && --history_.trust > 0) return false;
  return Hinted(kOthersWorking);
}

Nanos Thief::Nap() {
  MeasurePace(RealNow());
  history_.napped = true;
  return history_.nap = std::clamp(2 * history_.nap, kShortestNap, kLongestNap);
}

// The search.

// About what it costs to put a thread to sleep and wake it again.
constexpr Nanos kSpinTime = 30 * kMicrosecond;

// Set while a searching M is in epoll, where others would only contend for the
// kernel's lock. Relaxed: an M that skips its look still polls when it sleeps.
constinit std::atomic<bool> polling = false;

// Fires the due timers of all Ps, polls the sockets, and returns a goroutine
// that either has woken.
Goroutine* TakeWoken(ThreadState& thread) {
  RunQueue& queue = thread.processor->queue;
  for (Processor& processor : AllProcessors())
    FireDueTimers(thread, processor.timers);
  // With no other P running, this M is about to wait in epoll anyway.
  if (queue.empty() && AnyPollWaiters() && Hinted(kOthersRunning) &&
      !Hinted(kPollerAsleep) &&
      !polling.exchange(true, std::memory_order_relaxed)) {
    PollBatch events;
    const bool any = events.CollectNow();
    polling.store(false, std::memory_order_relaxed);
    if (any) DeliverEvents(thread, events);
  }
  Goroutine* next = queue.TakeNext();
  return next != nullptr ? next : queue.PopFront();
}

// Returns a goroutine; or null, after saying in `rest` how the M should sleep.
Goroutine* Search(ThreadState& thread, Rest& rest) {
  Machine& machine = *thread.machine;
  Thief thief(machine, *thread.processor);
  if (thief.ShouldRetreat()) {
    rest = {.nap = thief.Nap(), .leave_global = true};
    return nullptr;
  }
  Nanos give_up = 0;
  for (;;) {
    if (Goroutine* next = Choose(thread);
        next != nullptr || thread.processor == nullptr) {
      return next;
    }
    if (thief.EndMigrationAtALoss()) {
      rest = {.nap = thief.Nap(), .leave_global = true};
      return nullptr;
    }
    if (Goroutine* next = ChooseShared(thread);
        next != nullptr || thread.processor == nullptr) {
      if (next != nullptr && machine.spinning) thief.BeginMigration();
      return next;
    }
    if (Goroutine* next = TakeWoken(thread)) return next;
    if (!Hinted(kOthersRunning) || !BeginSpinning(machine)) return nullptr;
    if (Goroutine* next = thief.Steal()) return next;
    if (give_up == 0) give_up = RealNow() + kSpinTime;
    if (thief.discouraged() || RealNow() >= give_up) {
      if (thief.saw_work()) rest.nap = thief.Nap();
      return nullptr;
    }
  }
}

}  // namespace

Goroutine* FindRunnable(ThreadState& thread) {
  for (;;) {
    Rest rest;
    if (thread.processor != nullptr && !IsSurplus(*thread.processor)) {
      if (Goroutine* next = Search(thread, rest)) {
        if (thread.machine->spinning) EndSpinning(*thread.machine);
        return next;
      }
    }
    Sleep(thread, rest);
  }
}

}  // namespace gort::internal
