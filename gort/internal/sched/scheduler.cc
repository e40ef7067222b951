#include "gort/internal/sched/scheduler.h"

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <new>
#include <utility>

#include "gort/internal/base/process_state.h"

namespace gort::internal {
namespace {

uint32_t Summarize() {
  const auto bit = [](bool on, uint32_t hint) { return on ? hint : 0; };
  const bool crowded = sched.paused_count >= sched.paused_limit;
  return bit(!sched.global.empty(), kGlobalWork) |
         bit(!sched.urgent.empty(), kUrgentWork) |
         bit(!sched.paused.empty(), kPausedWork) |
         bit(crowded, kAtPausedLimit) |
         bit(sched.idle_processors != nullptr && sched.spinning == 0 &&
                 sched.watcher == nullptr && !sched.starved,
             kThiefWanted) |
         bit(sched.idle_processors != nullptr, kIdleProcessor) |
         bit(sched.LacksSpareThread(), kLastFreeThread) |
         bit(sched.starved, kStarved) |
         bit(crowded && sched.queued_trials > 0, kQueuedBarred) |
         bit(crowded && sched.urgent_trials > 0, kUrgentBarred) |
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
  // A goroutine that yields its P must not end the nap of a thief that has just
  // found such work not worth moving.
  const bool yields =
      &queue == &sched.global && ThisThread().processor != nullptr;
  if (!yields || sched.watcher == nullptr) StartSpinner(lock);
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

Goroutine* SharedQueue::PopFirstBound() {
  for (size_t at = head_; at != tail_; ++at) {
    if (slot(at)->bound == nullptr) continue;
    for (; at != head_; --at) std::swap(slot(at), slot(at - 1));
    return PopFront();
  }
  return nullptr;
}

void SharedQueue::PrependFrom(SharedQueue& other, size_t count) {
  for (size_t i = count; i > 0; --i) {
    if (tail_ - head_ == slots_.size()) Grow();
    slot(--head_) = other.slot(other.head_ + i - 1);
  }
  other.head_ += count;
}

// It never shrinks: a slot is small beside the G that it once held.
//
// The ring is full. Once it has doubled, each position has either its old slot
// or the same one in the new half, so that half becomes a copy of the old.
void SharedQueue::Grow() {
  const size_t old = slots_.size();
  slots_.Resize(std::max<size_t>(2 * old, 512), "the run queue");
  std::copy_n(slots_.data(), old, slots_.data() + old);
}

namespace {

// Costs nothing until touched, and lets sysmon add Ps without allocating.
alignas(Processor) std::byte storage[kMaxProcessors * sizeof(Processor)];
constinit std::atomic<size_t> constructed = 0;

}  // namespace

std::span<Processor> AllProcessors() {
  return {reinterpret_cast<Processor*>(storage), constructed.load()};
}

void GrowProcessors(int count) {
  for (size_t id = constructed; id < static_cast<size_t>(count); ++id) {
    auto* processor = new (storage + id * sizeof(Processor)) Processor;
    assert(reinterpret_cast<ProcessorIdentity*>(processor) == processor);
    processor->id = static_cast<int>(id);
    constructed = id + 1;
  }
}

Nanos EarliestTimer() {
  Nanos earliest = kNever;
  for (const Processor& processor : AllProcessors()) {
    earliest = std::min(earliest, processor.timers.next());
  }
  return earliest;
}

bool AnyLocalWork() {
  return std::ranges::any_of(AllProcessors(), [](const Processor& processor) {
    return !processor.queue.empty();
  });
}

}  // namespace gort::internal
