// An M looks in this order: urgent work; every so often, whichever of the
// paused threads and the global queue has its turn; the P's timers and its own
// queue; the shared queues; sockets and other Ps' timers; other Ps' queues.
// The turns are what keep any one source from starving the others.

#include "gort/internal/sched/search.h"

#include "gort/internal/sched/idle.h"
#include "gort/internal/sched/preempt/pause.h"
#include "gort/internal/sched/steal.h"
#include "gort/internal/sched/wait/poller.h"
#include "gort/internal/sched/wake.h"

namespace gort::internal {
namespace {

// One pick in this many passes over urgent work.
constexpr uint32_t kUrgentStreak = 8;
// While too many threads are paused, how often other goroutines get a turn.
constexpr Nanos kAdmissionInterval = 50 * kMillisecond;
// About what it costs to put a thread to sleep and wake it again.
constexpr Nanos kSpinTime = 30 * kMicrosecond;

// One look through all sources. The P may be given to a paused thread, which
// ends the look.
class Look {
 public:
  explicit Look(ThreadState& thread)
      : thread_(thread), processor_(*thread.processor) {}

  // What the P would run if others had plenty too.
  Goroutine* AtOwnWork() {
    const bool slice_over = EndSliceIfOver();
    if (Hinted(kUrgentWork) && ++processor_.urgent_picks % kUrgentStreak != 0) {
      if (Goroutine* urgent = TakeShared(sched.urgent)) return urgent;
    }
    if (Hinted(kCrowded) && !processor_.admitted) {
      if (Goroutine* next = AmongCrowd(); next != nullptr || lost())
        return next;
    }
    if (--processor_.until_review <= 0) {
      if (Goroutine* next = Review(); next != nullptr || lost()) return next;
    }
    // A timer's goroutine would continue the slice that has just ended.
    if (!slice_over) FireDueTimers(processor_);
    return TakeLocal(processor_);
  }

  Goroutine* AtSharedWork() {
    Goroutine* next = nullptr;
    if (Hinted(kUrgentWork)) next = TakeShared(sched.urgent);
    if (next == nullptr && Hinted(kGlobalWork)) next = TakeShared(sched.global);
    if (next == nullptr && Hinted(kPausedWork)) GiveToPaused();
    return next;
  }

  Goroutine* AtTimersAndSockets() {
    for (Processor& processor : AllProcessors()) FireDueTimers(processor);
    if (processor_.queue.empty() && AnyPollWaiters() &&
        !Hinted(kPollerAsleep)) {
      PollBatch events;
      if (events.CollectNow()) DeliverEvents(thread_, events);
    }
    return TakeLocal(processor_);
  }

  bool lost() const { return thread_.processor == nullptr; }

 private:
  void BeginSlice() {
    if (Goroutine* next = processor_.queue.TakeNext()) {
      PushLocal(processor_, *next);
    }
    processor_.slices.Add();
  }

  bool EndSliceIfOver() {
    // Relaxed: a request that is missed is made again.
    if (!processor_.slice_over.load(std::memory_order_relaxed)) return false;
    processor_.slice_over.store(false, std::memory_order_relaxed);
    processor_.until_review = 0;
    processor_.admitted = false;
    BeginSlice();
    return true;
  }

  Goroutine* TakeShared(SharedQueue& queue) {
    Goroutine* next = PopShared(queue, processor_);
    if (next != nullptr) BeginSlice();
    return next;
  }

  void GiveToPaused() {
    if (thread_.machine->spinning) EndSpinning(*thread_.machine);
    SchedulerLock lock;
    if (!sched.paused.empty()) ResumePaused(lock, Detach(thread_));
  }

  Goroutine* Review() {
    processor_.until_review = Processor::kReviewInterval;
    const uint32_t turn = processor_.reviews++ % 4;
    if (turn % 2 == 1 && Hinted(kPausedWork)) GiveToPaused();
    if (lost() || turn == 2 || !Hinted(kGlobalWork)) return nullptr;
    return TakeShared(sched.global);
  }

  // Any goroutine that starts may pin one more thread, so the paused ones come
  // first. Yet they may all be spinning for one that has not started.
  Goroutine* AmongCrowd() {
    if (Goroutine* next = processor_.queue.TakeNext()) return next;
    if (!Admit()) {
      GiveToPaused();
      return nullptr;
    }
    processor_.admitted = true;
    processor_.until_review = Processor::kReviewInterval;
    return processor_.reviews++ % 2 == 0 ? TakeShared(sched.global) : nullptr;
  }

  bool Admit() {
    const Nanos now = RealNow();
    const SchedulerLock lock;
    if (now - sched.last_admission < kAdmissionInterval ||
        (processor_.queue.empty() && sched.global.empty())) {
      return false;
    }
    sched.last_admission = now;
    return true;
  }

  void FireDueTimers(Processor& owner) {
    const Nanos next = owner.timers.next();
    if (next == kNever) return;
    if (now_ == 0) now_ = RealNow();
    if (next <= now_) FireTimers(thread_, owner.timers, now_);
  }

  ThreadState& thread_;
  Processor& processor_;
  Nanos now_ = 0;
};

// Looks until it finds a goroutine, or knows how to rest.
Goroutine* Search(ThreadState& thread, Rest& rest) {
  Machine& machine = *thread.machine;
  Thief thief(machine, *thread.processor);
  if (thief.ShouldRetreat()) {
    rest = {.nap = Thief::Nap(), .leave_global = true};
    return nullptr;
  }
  Nanos give_up = 0;
  for (;;) {
    Look look(thread);
    if (Goroutine* next = look.AtOwnWork(); next != nullptr || look.lost()) {
      return next;
    }
    if (thief.EndStintAtALoss()) {
      rest = {.nap = Thief::Nap(), .leave_global = true};
      return nullptr;
    }
    if (Goroutine* next = look.AtSharedWork(); next != nullptr || look.lost()) {
      if (next != nullptr && machine.spinning) thief.BeginStint();
      return next;
    }
    if (Goroutine* next = look.AtTimersAndSockets()) return next;
    if (!Hinted(kOthersRunning) || !BeginSpinning(machine)) return nullptr;
    if (Goroutine* next = thief.Steal()) return next;
    if (give_up == 0) give_up = RealNow() + kSpinTime;
    if (thief.discouraged() || RealNow() >= give_up) {
      if (thief.saw_work()) rest.nap = Thief::Nap();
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
    if (!Sleep(thread, rest)) return nullptr;
  }
}

}  // namespace gort::internal
