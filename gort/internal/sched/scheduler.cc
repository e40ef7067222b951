#include "gort/internal/sched/scheduler.h"

#include <algorithm>

#include "gort/internal/base/process_state.h"
#include "gort/internal/sched/idle.h"
#include "gort/internal/sched/wait/poller.h"

namespace gort::internal {
namespace {

uint32_t Summarize() {
  const auto bit = [](bool on, uint32_t hint) { return on ? hint : 0; };
  return bit(!sched.global.empty(), kGlobalWork) |
         bit(!sched.urgent.empty(), kUrgentWork) |
         bit(!sched.paused.empty(), kPausedWork) |
         bit(sched.paused_count >= Scheduler::kPausedLimit, kAtPausedLimit) |
         bit(sched.idle_processors != nullptr && sched.spinning == 0 &&
                 sched.watcher == nullptr && !sched.starved,
             kThiefWanted) |
         bit(sched.idle_processors != nullptr, kIdleProcessor) |
         bit(sched.starved && sched.waiting_lock_holders > 0,
             kHolderNeedsThread) |
         bit(sched.poller != nullptr, kPollerAsleep) |
         bit(sched.running_processors > 1, kOthersRunning) |
         bit(sched.running_processors - sched.spinning > 1, kOthersWorking);
}

}  // namespace

constinit Scheduler sched;

SchedulerLock::~SchedulerLock() {
  const RaceHidden hidden;
  // Relaxed: see `hints`. An unchanged value is not stored, so that readers
  // keep their cache line.
  const uint32_t hints = Summarize();
  if (hints != sched.hints.load(std::memory_order_relaxed)) {
    sched.hints.store(hints, std::memory_order_relaxed);
  }
  ThisThread().locks.Enter();  // No pause until the wake-ups are sent.
  sched.lock.Unlock();
  ChaosPoint();
  if (machine_ != nullptr) machine_->note.Wake();
  if (poller_) InterruptPoller();
  if (spawner_) sched.spawner_note.Wake();
  if (sysmon_) sched.sysmon_note.Wake();
  if (thief_ && Hinted(kIdleProcessor) && AnyLocalWork()) {
    SchedulerLock again;
    StartSpinner(again);
  }
  ThisThread().locks.Leave();
}

void SchedulerLock::Wake(Machine& machine) {
  if (machine_ != nullptr) machine_->note.Wake();
  machine_ = &machine;
}

void SpillAndPush(Processor& processor, Goroutine& goroutine) {
  RunQueue::Half half;
  const std::span<Goroutine*> spilled = processor.queue.TakeHalf(half);
  SchedulerLock lock;
  for (Goroutine* older : spilled) sched.global.PushBack(*older);
  sched.global.PushBack(goroutine);
  if (sched.watcher == nullptr) StartSpinner(lock);
}

void PushShared(SharedQueue& queue, Goroutine& goroutine) {
  CheckNotForked();
  SchedulerLock lock;
  queue.PushBack(goroutine);
  StartSpinner(lock);
}

void Resize(SchedulerLock& lock, int procs) {
  GrowProcessors(procs);
  sched.procs = procs;
  sched.idle_processors = nullptr;
  const std::span<Processor> all = AllProcessors();
  for (auto processor = all.rbegin(); processor != all.rend(); ++processor) {
    if (processor->status != ProcessorStatus::kRunning) {
      MakeProcessorIdle(lock, *processor);
    } else if (IsSurplus(*processor)) {
      processor->machine.load()->thread->attention |= kYieldRequested;
    }
  }
  StartSpinnerIfWork(lock);
}

}  // namespace gort::internal
