#include "gort/internal/sched/policy.h"

#include <algorithm>
#include <utility>

#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/pin.h"
#include "gort/internal/sched/preempt.h"
#include "gort/internal/sched/scheduler.h"

namespace gort::internal {
namespace {

// The global queue's turn comes after this many slices. It is a prime, so that
// it does not fall into step with a program's own cycle.
constexpr int kGlobalInterval = 61;
// A slice that ran out counts as this many, and so does a timer or a socket
// that took `runnext`. Both make slices rare, which would put that turn off for
// long.
constexpr int kDelayWeight = 8;
// How often timers and sockets may take `runnext` in one slice.
constexpr int kMostOvertakes = 4;
// The slice while urgent work or a timer waits.
constexpr Nanos kShortSlice = kSlice * 3 / 10;
// The debt below which urgent work comes first.
constexpr Nanos kCredit = kSlice / 10;

// Charges the time since the last call to the slice that has been running.
void SettleDebt(Processor& processor) {
  const bool urgent = processor.turn() == Turn::kUrgent;
  if (!urgent && processor.debt == 0) return;
  const Nanos now = RealNow();
  const Nanos used = now - std::exchange(processor.settled_at, now);
  processor.debt =
      std::clamp<Nanos>(processor.debt + (urgent ? used : -used), 0, kSlice);
}

bool UrgentComesFirst(const Processor& processor) {
  return processor.debt < kCredit && !Hinted(kUrgentBarred);
}

Goroutine* BeginSlice(Processor& processor, Turn turn, Goroutine* goroutine) {
  if (goroutine == nullptr) return nullptr;
  if (turn == Turn::kUrgent) processor.settled_at = RealNow();
  processor.BeginSlice(turn);
  return goroutine;
}

Goroutine* TakeUrgent(Processor& processor) {
  if (!Hinted(kUrgentWork)) return nullptr;
  Goroutine* next = nullptr;
  if (const SchedulerLock lock; true) next = sched.urgent.PopFront();
  return BeginSlice(processor, Turn::kUrgent, next);
}

// Whether the P has taken from its ring since the last call, or has no need to.
bool RingHasHadATurn(Processor& processor) {
  const uint32_t head = processor.queue.head();
  return std::exchange(processor.head_at_global_turn, head) != head ||
         processor.queue.empty();
}

// Whether one more timer or socket may take `runnext` in this slice. Counts it.
bool MayOvertake(Processor& processor) {
  const auto slice = processor.slices.get();
  if (std::exchange(processor.overtaken_slice, slice) != slice)
    processor.overtakes = 0;
  if (processor.overtakes == kMostOvertakes) return false;
  ++processor.overtakes;
  return true;
}

// Returns false if no thread is paused after all.
bool GiveToPaused(ThreadState& thread) {
  if (thread.machine->spinning) EndSpinning(*thread.machine);
  SchedulerLock lock;
  return !sched.paused.empty() &&
         ResumePaused(lock, Detach(thread), Turn::kPaused);
}

// Serves the global queue and the paused threads as if they were one queue: a
// paused thread's ticket says how many goroutines had joined before it. A P
// with an empty ring also takes its share of the goroutines that follow the
// first.
Goroutine* TakeGlobal(ThreadState& thread) {
  Processor& processor = *thread.processor;
  processor.until_global = kGlobalInterval;
  if (!Hinted(kGlobalWork | kPausedWork)) return nullptr;
  if (const SchedulerLock lock; true) {
    const int64_t ahead = sched.paused.empty() ? sched.global.size()
                                               : sched.paused.front()->ticket -
                                                     sched.global.popped();
    if (ahead > 0) {
      Goroutine* first = sched.global.PopFront();
      const int64_t share = (ahead - 1) / std::max(sched.running_processors, 1);
      for (auto n = processor.queue.empty()
                        ? std::min<int64_t>(share, RunQueue::kCapacity / 2)
                        : 0;
           n > 0; --n) {
        static_cast<void>(processor.queue.PushBack(*sched.global.PopFront()));
      }
      return BeginSlice(processor, Turn::kQueued, first);
    }
  }
  GiveToPaused(thread);
  return nullptr;
}

}  // namespace

Goroutine* Choose(ThreadState& thread) {
  Processor& processor = *thread.processor;
  SettleDebt(processor);
  if (SliceHasExpired(processor)) processor.until_global -= kDelayWeight;
  FireDueTimers(thread, processor.timers);
  if (Goroutine* next = processor.queue.TakeNext()) {
    if (!SliceHasExpired(processor)) return next;
    if (!Hinted(kUrgentWork) && UrgentComesFirst(processor))
      return BeginSlice(processor, Turn::kUrgent, next);
    PushShared(sched.urgent, *next);
  }
  if (UrgentComesFirst(processor)) {
    if (Goroutine* next = TakeUrgent(processor)) return next;
  }
  if (Hinted(kQueuedBarred) && GiveToPaused(thread)) return nullptr;
  if (processor.until_global-- <= 0 && RingHasHadATurn(processor)) {
    if (Goroutine* next = TakeGlobal(thread);
        next != nullptr || thread.processor == nullptr)
      return next;
  }
  // Even if the ring is empty: whatever the search finds starts a slice.
  processor.BeginSlice(Turn::kQueued);
  return processor.queue.PopFront();
}

Goroutine* ChooseShared(ThreadState& thread) {
  if (Goroutine* next = TakeGlobal(thread);
      next != nullptr || thread.processor == nullptr)
    return next;
  thread.processor->debt = 0;  // Nobody is owed anything.
  return TakeUrgent(*thread.processor);
}

// The first goroutine of a batch runs next, if it may. The rest, and any that
// the first displaces, go to the ring. But if a slice has just run out, the
// ring is likely to be slow, and they go to the urgent queue instead.
void PlaceWoken(ThreadState& thread, Goroutine& goroutine) {
  Processor* processor = thread.processor;
  Goroutine* later = &goroutine;
  if (processor != nullptr &&
      std::exchange(thread.delivery, Delivery::kRestOfBatch) ==
          Delivery::kFirstOfBatch &&
      MayOvertake(*processor)) {
    later = processor->queue.SetNext(goroutine);
    processor->until_global -= kDelayWeight;
  }
  if (later == nullptr) return;
  if (processor == nullptr || SliceHasExpired(*processor) ||
      Hinted(kAtPausedLimit)) {
    PushShared(sched.urgent, *later);
  } else {
    PushLocal(*processor, *later);
  }
}

bool SliceShouldEnd(const Processor& processor, Nanos used, Nanos now) {
  if (IsSurplus(processor) || processor.turn() == Turn::kOutOfOrder)
    return true;
  const bool urgent =
      Hinted(kUrgentWork) || processor.timers.next() <= now - kTimerNeglect;
  if (urgent && !Hinted(kUrgentBarred)) return used >= kShortSlice;
  return used >= kSlice &&
         (urgent || Hinted(kSharedWork) || !processor.queue.empty());
}

void NotePreemption(SchedulerLock& lock, const Processor& processor,
                    Machine& machine) {
  if (sched.paused.empty()) sched.paused_limit = Scheduler::kPausedLimit;
  if (sched.paused_count < sched.paused_limit) return EndTrial(lock, machine);
  // A thread that was paused before adds nothing to their number.
  const Turn turn = processor.turn();
  if (turn != Turn::kPaused && turn != Turn::kOutOfOrder &&
      !machine.on_trial.exchange(true)) {
    machine.trial_is_urgent = turn == Turn::kUrgent;
    ++(machine.trial_is_urgent ? sched.urgent_trials : sched.queued_trials);
  }
  // Every thread's time counts, so that a trial ends even if its goroutine has
  // blocked, unseen, after it lost its P.
  if (sched.queued_trials + sched.urgent_trials == 0) return;
  sched.time_on_trial += processor.observed.cpu_in_slice;
  if (sched.time_on_trial <= sched.paused_limit * kSlice / 2) return;
  sched.paused_limit *= 2;
  for (Machine* m = sched.all_machines; m != nullptr; m = m->next_of_all) {
    EndTrial(lock, *m);
  }
}

void EndTrial(SchedulerLock& /*lock*/, Machine& machine) {
  if (!machine.on_trial.exchange(false)) return;
  sched.time_on_trial = 0;
  --(machine.trial_is_urgent ? sched.urgent_trials : sched.queued_trials);
}

namespace {

// Bounds how long a heap stays locked.
constexpr size_t kTimersPerBatch = 128;

// Timers and sockets wake goroutines in batches. The first runs next, on this
// thread, so only a longer batch is worth waking another.
class [[nodiscard]] BatchScope {
 public:
  explicit BatchScope(ThreadState& thread) : thread_(thread) {
    thread_.delivery = Delivery::kFirstOfBatch;
  }
  BatchScope(const BatchScope&) = delete;
  BatchScope& operator=(const BatchScope&) = delete;
  ~BatchScope() {
    thread_.delivery = Delivery::kDirect;
    if (thread_.processor != nullptr && thread_.processor->queue.size() > 1) {
      WakeThief();
    }
  }

 private:
  ThreadState& thread_;
};

}  // namespace

void MakeRunnableSlow(ThreadState& thread, Goroutine& goroutine) {
  if (thread.delivery == Delivery::kDirect) {
    PushShared(sched.global, goroutine);
  } else {
    PlaceWoken(thread, goroutine);
  }
}

void FireDueTimers(ThreadState& thread, TimerHeap& timers) {
  const Nanos next = timers.next();
  if (next == kNever) return;
  const Nanos now = RealNow();
  if (next > now) return;
  const BatchScope batch(thread);
  timers.FireDue(now, kTimersPerBatch);
}

void DeliverEvents(ThreadState& thread, PollBatch& events) {
  const BatchScope batch(thread);
  events.Deliver();
}

void Enqueue(Goroutine& goroutine) {
  const Pinned pinned;
  MakeRunnable(pinned.thread(), goroutine);
}

void EnqueueAsSuccessor(Goroutine& goroutine) {
  const Pinned pinned;
  if (pinned.processor() == nullptr)
    return MakeRunnable(pinned.thread(), goroutine);
  goroutine.set_status(GoroutineStatus::kRunnable);
  PushNext(*pinned.processor(), goroutine);
}

}  // namespace gort::internal
