// The state that all Ps share, under one lock, and the ways to make a goroutine
// runnable. The paths that spawn, switch and wake do not take the lock. They
// read `hints`, a summary of the state that is published at each unlock.
//
// Invariant: while a shared queue has work and a P is idle, some M is looking
// for work or will soon wake to look, or no M is left to wake.
// verification/models/idle.pml checks it.

#ifndef GORT_INTERNAL_SCHED_SCHEDULER_H_
#define GORT_INTERNAL_SCHED_SCHEDULER_H_

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "gort/internal/base/clock.h"
#include "gort/internal/base/list.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/machine.h"
#include "gort/internal/sched/processor.h"
#include "gort/internal/sched/run_queue.h"
#include "gort/internal/sched/wait/poller.h"

namespace gort::internal {

// A run queue that all Ps share, under the scheduler's lock: first in, first
// out, and unbounded. It is an array rather than a list through the Gs, so that
// moving a batch touches none of them; those that get here are seldom in cache.
class SharedQueue {
 public:
  bool empty() const { return head_ == tail_; }
  int64_t size() const { return static_cast<int64_t>(tail_ - head_); }

  // The positions of its two ends. Each goroutine that passes raises them by
  // one.
  int64_t popped() const { return static_cast<int64_t>(head_); }
  int64_t pushed() const { return static_cast<int64_t>(tail_); }

  void PushBack(Goroutine& goroutine) {
    if (tail_ - head_ == slots_.size()) [[unlikely]] {
      Grow();
    }
    slot(tail_++) = &goroutine;
  }

  // Moves the first `count` of `other` to the front of this queue, in order.
  void PrependFrom(SharedQueue& other, size_t count);

  Goroutine* PopFront() { return empty() ? nullptr : slot(head_++); }

  // The first that is tied to a thread, or null. Takes linear time.
  Goroutine* PopFirstBound();

 private:
  Goroutine*& slot(size_t position) const {
    return slots_[position & (slots_.size() - 1)];
  }

  void Grow();

  MappedArray<Goroutine*> slots_;  // Its size is a power of two.
  size_t head_ = 0;
  size_t tail_ = 0;
};

// The bits of `Scheduler::hints`.
enum Hint : uint32_t {
  kGlobalWork = 1 << 0,
  kUrgentWork = 1 << 1,
  kPausedWork = 1 << 2,
  kSharedWork = kGlobalWork | kUrgentWork | kPausedWork,
  kAtPausedLimit = 1 << 3,  // Too many threads are paused.
  kThiefWanted = 1 << 4,    // A P is idle, and no M is spinning or watching.
  kPollerAsleep = 1 << 5,
  kOthersRunning = 1 << 6,  // At least two Ps have Ms.
  kOthersWorking = 1 << 7,  // At least two have Ms that are not spinning.
  kIdleProcessor = 1 << 8,
  kLastFreeThread = 1 << 9,  // See `Scheduler::LacksSpareThread`.
  kQueuedBarred = 1 << 10,   // These two are the bars of policy.h.
  kUrgentBarred = 1 << 11,
  kStarved = 1 << 12,  // Work found no M.
};

struct Scheduler {
  static constexpr int kSpareMachines = 2;
  static constexpr int kPausedLimit = 128;

  bool AtThreadLimit() const { return threads + starting >= max_threads; }
  bool WantsSpareMachine() const {
    return idle_machine_count + starting < kSpareMachines && !AtThreadLimit() &&
           !stopped;
  }
  // The Ms that are asleep, or are looking for work.
  int FreeThreads() const {
    return idle_machine_count + spinning + (poller != nullptr ? 1 : 0);
  }
  // Whether an M that starts a goroutine now may be the last that can be had.
  // The kernel's limits are unknown until they are met, so that is assumed as
  // soon as the threads have outgrown the Ps.
  bool LacksSpareThread() const {
    return FreeThreads() == 0 && !reserve_waived &&
           (threads >= max_threads || refusal != 0 ||
            threads > procs + kSpareMachines);
  }
  // Whether the shared queues have something that an M with a P could run.
  bool OffersWork() const {
    return !global.empty() || !urgent.empty() || !paused.empty();
  }
  bool HasSharedWork() const { return OffersWork() || !held_back.empty(); }

  // Read without the lock. Relaxed: a stale value costs only time, since the
  // lock confirms what matters, and sysmon repeats what was missed.
  alignas(2 * kCacheLine) std::atomic<uint32_t> hints = 0;
  std::atomic<int> procs = 0;         // Ps from this id up are surplus.
  std::atomic<Nanos> coarse_now = 0;  // At most a tick old, while a P runs.

  // More are alive than a processor's TLB can hold stacks for. Sysmon sets it.
  std::atomic<bool> many_goroutines = false;
  // Set by an M whose goroutine has left it while work lacked a thread.
  std::atomic<bool> thread_came_free = false;

  // Guards every field below except the notes. `stopped` and `poll_until` may
  // also be read without it.
  alignas(2 * kCacheLine) SpinLock lock;

  // Work that waits for any P.
  SharedQueue global;
  SharedQueue urgent;    // See policy.h.
  List<Machine> paused;  // Stopped in mid-goroutine, each waiting for a P.
  int paused_count = 0;
  int paused_limit = kPausedLimit;  // This and the trials: see policy.h.
  int queued_trials = 0;
  int urgent_trials = 0;
  Nanos time_on_trial = 0;  // What all Ps have used since a trial last ended.

  // The Ps.
  Processor* idle_processors = nullptr;
  int running_processors = 0;

  // What the Ms are doing; see search.cc.
  List<Machine> idle_machines;  // Most recently used first.
  int idle_machine_count = 0;
  int spinning = 0;                   // Ms that hold a P and look for work.
  Machine* watcher = nullptr;         // Asleep, but about to look again.
  Machine* poller = nullptr;          // Asleep in epoll.
  std::atomic<Nanos> poll_until = 0;  // The poller lowers it without the lock.
  int awake = 0;  // Ms that are not idle, polling, or bound to a parked G.
  uint64_t wake_ups = 0;  // How often an idle P was taken.

  // Their threads; see machine.cc.
  Machine* all_machines = nullptr;
  List<Machine> unused_machines;  // Their threads have ended.
  int threads = 0;                // Ms.
  int starting = 0;               // Being created.
  int service_threads = 0;        // Sysmon and the spawner.
  int max_threads = 10'000;
  int refusal = 0;  // The errno, if the latest thread could not be created.
  SharedQueue held_back;  // Unstarted goroutines that wait for a spare thread.
  bool released_some = false;   // Since sysmon's last look.
  bool reserve_waived = false;  // Even the last free thread may start them.
  // The id of the last goroutine to park with a thread's lock, until it
  // resumes.
  int64_t parked_lock_holder = 0;
  int64_t newest_held_parent = 0;  // No parent in `held_back` has a higher id.
  Nanos exhaustion_delay = 30 * kSecond;
  bool thread_per_goroutine = false;  // Fixed before the first M starts.
  bool starved = false;               // Work found no M.
  std::atomic<bool> stopped = false;  // By an exit; see process/exit.cc.
  Nanos sysmon_sleeps_until = 0;      // The end of its last deep sleep, or 0.
  int64_t handoffs = 0;
  int64_t preemptions = 0;

  Note spawner_note;
  Note sysmon_note;
};

extern Scheduler sched;

inline bool Hinted(uint32_t hints) {
  return (sched.hints.load(std::memory_order_relaxed) & hints) != 0;
}

inline bool IsSurplus(const Processor& processor) {
  return processor.id >= sched.procs.load(std::memory_order_relaxed);
}

// Holds `sched.lock`. The threads that its holder asks it to wake are woken
// after the unlock, to keep system calls out of the critical section. A
// function that needs the lock takes one of these as an argument.
class [[nodiscard]] SchedulerLock {
 public:
  SchedulerLock() { sched.lock.Lock(); }
  SchedulerLock(const SchedulerLock&) = delete;
  SchedulerLock& operator=(const SchedulerLock&) = delete;
  ~SchedulerLock();

  void Wake(Machine& machine);
  void WakePoller() { poller_ = true; }
  void WakeSpawner() { spawner_ = true; }
  void WakeSysmon() { sysmon_ = true; }
  // Wakes a thief if some P's queue has work. It looks only after the unlock.
  void WakeThiefIfLocalWork() { thief_ = true; }

 private:
  Machine* machine_ = nullptr;
  bool poller_ = false;
  bool spawner_ = false;
  bool sysmon_ = false;
  bool thief_ = false;
};

// Makes `goroutine` runnable, at the back of the caller's own P's queue.
void SpillAndPush(Processor& processor, Goroutine& goroutine);
inline void PushLocal(Processor& processor, Goroutine& goroutine) {
  if (!processor.queue.PushBack(goroutine)) [[unlikely]] {
    SpillAndPush(processor, goroutine);
  }
}

// Makes it runnable on `sched.global` or `sched.urgent`, and finds it an M.
void PushShared(SharedQueue& queue, Goroutine& goroutine);

// Changes the number of Ps. Surplus ones retire at their next switch.
void Resize(SchedulerLock& lock, int procs);

// Pairing idle Ps with sleeping Ms. search.cc explains the roles of an M.

// Puts a P that has no M on the idle list, or marks it dead if it is surplus.
void MakeProcessorIdle(SchedulerLock& lock, Processor& processor);

// Makes an idle P the calling M's. Returns false if there is none.
bool AcquireIdleProcessor(SchedulerLock& lock, ThreadState& thread);

// Takes the calling M's P from it, for `HandOff` or `Give`.
Processor& Detach(ThreadState& thread);

// Finds an M for a P that has just lost its own, or else makes it idle.
void HandOff(SchedulerLock& lock, Processor& processor);

// Hands a P to an M that is in `AwaitProcessor`, or will be.
void Give(SchedulerLock& lock, Processor& processor, Machine& machine);
void AwaitProcessor(ThreadState& thread);
// Like AwaitProcessor, but returns false if none has been given yet.
bool AdoptGiven(ThreadState& thread);

// Gives the P to the M of a bound goroutine that has been taken off its queue.
void GiveToBound(SchedulerLock& lock, Processor& processor,
                 const Goroutine& goroutine);

// Moves some of `sched.held_back` to the global queue.
void ReleaseHeldBack(SchedulerLock& lock);
// For a goroutine that has parked with a thread's lock. It may be waiting for a
// child, so its children may start even on the last free thread.
void AdmitChildrenOf(SchedulerLock& lock, const Goroutine& holder);

// For when no thread is free. A runnable goroutine that is tied to a thread
// needs only a P, but no other M is there to pass it one. Returns whether there
// was such a goroutine, and an idle P.
bool ResumeBoundGoroutine(SchedulerLock& lock);

// Sends an M to look for work, if a P is idle and none is looking.
void StartSpinner(SchedulerLock& lock);
// The same, if any queue has work.
void StartSpinnerIfWork(SchedulerLock& lock);

// Wakes an M to steal what the caller has added to its own queue, if a P is
// idle and no M is looking. It has no fence, and so may miss an M that is just
// going to sleep. The owner still runs the work, and sysmon soon wakes a thief.
void WakeThiefSlow();
inline void WakeThief() {
  if (Hinted(kThiefWanted)) [[unlikely]] {
    WakeThiefSlow();
  }
}

// If a P is idle, makes sure that an M is polling, and will wake no later than
// `timer`.
void EnsurePoller(SchedulerLock& lock, Nanos timer);

// For a spinner that has found work: passes the search on if there is more.
void EndSpinning(Machine& machine);

// On g0: looks everywhere, and sleeps if there is nothing. Returns a goroutine,
// with a P to run it on.
Goroutine* FindRunnable(ThreadState& thread);

// Making goroutines runnable. The callers of these are pinned.

// Makes `goroutine` the next to run on the caller's own P.
[[gnu::always_inline]] inline void PushNext(Processor& processor,
                                            Goroutine& goroutine) {
  if (Goroutine* displaced = processor.queue.SetNext(goroutine)) {
    PushLocal(processor, *displaced);
  }
}

void MakeRunnableSlow(ThreadState& thread, Goroutine& goroutine);

// Queues a goroutine that the caller has started or woken. It runs next on the
// caller's P, unless the caller has none or is delivering timers or sockets.
[[gnu::always_inline]] inline void MakeRunnable(ThreadState& thread,
                                                Goroutine& goroutine) {
  goroutine.set_status(GoroutineStatus::kRunnable);
  if (thread.processor == nullptr || thread.delivery != Delivery::kDirect)
      [[unlikely]] {
    MakeRunnableSlow(thread, goroutine);
    return;
  }
  PushNext(*thread.processor, goroutine);
  WakeThief();
}

// For g0 and sysmon. `timers` may be any P's.
void FireDueTimers(ThreadState& thread, TimerHeap& timers);
void DeliverEvents(ThreadState& thread, PollBatch& events);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_SCHEDULER_H_
