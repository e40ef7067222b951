#include "gort/internal/sched/idle.h"

#include <algorithm>
#include <utility>

#include "gort/internal/sched/preempt/pause.h"
#include "gort/internal/sched/wait/poller.h"
#include "gort/internal/sched/wake.h"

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
  if (std::exchange(sched.sysmon_asleep, false)) lock.WakeSysmon();
  return processor;
}

void ReleaseProcessor(SchedulerLock& lock, Processor& processor) {
  if (Goroutine* next = processor.queue.TakeNext())
    sched.global.PushBack(*next);
  while (Goroutine* next = processor.queue.PopFront()) {
    sched.global.PushBack(*next);
  }
  if (--sched.running_processors == 0 && sched.starved) lock.WakeSpawner();
  MakeProcessorIdle(lock, processor);
}

void SetSpinning(Machine& machine, bool spinning) {
  sched.spinning += int{spinning} - int{machine.spinning};
  machine.spinning = spinning;
}

// Ends a sleep in the books, whether the M or its waker does it.
void MarkAwake(Machine& machine) {
  if (sched.idle_machines.Remove(machine)) --sched.idle_machine_count;
  if (sched.watcher == &machine) sched.watcher = nullptr;
  ++sched.awake;
}

// Returns null, and tells the spawner, if every M is taken.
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

// One call of Sleep.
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

  // Returns whether there are events. The poller's scan sees every timer from
  // before it took the role. A later one is compared with `poll_until`, which
  // is never earlier than the real end of the wait unless an interrupt is due.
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
      (!processor.queue.empty() || sched.HasSharedWork())) {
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

void GiveToBound(SchedulerLock& lock, Processor& processor, Machine& machine) {
  ++sched.awake;
  --sched.bound_and_waiting;
  Give(lock, processor, machine);
}

void ResumeLockHolderIfStarved() {
  SchedulerLock lock;
  if (!sched.starved || sched.waiting_lock_holders == 0 ||
      sched.idle_processors == nullptr || sched.stopped) {
    return;
  }
  for (SharedQueue* queue : {&sched.urgent, &sched.global}) {
    if (const Goroutine* holder = queue->PopFirstBound()) {
      return GiveToBound(lock, PopIdleProcessor(lock), *holder->bound);
    }
  }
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
  if (sched.HasSharedWork()) {
    StartSpinner(lock);
  } else if (sched.spinning == 0) {
    lock.WakeThiefIfLocalWork();
  }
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

bool BeginSpinning(Machine& machine) {
  if (machine.spinning) return true;
  const SchedulerLock lock;
  SetSpinning(machine, 2 * sched.spinning < sched.running_processors - 1);
  return machine.spinning;
}

void EndSpinning(Machine& machine) {
  SchedulerLock lock;
  SetSpinning(machine, false);
  StartSpinnerIfWork(lock);
}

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

}  // namespace gort::internal
