// A run queue that all Ps share, under the scheduler's lock: first in, first
// out, and unbounded. It is an array rather than a list through the Gs, so that
// moving a batch touches none of them; those that get here are seldom in cache.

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

class SharedQueue {
 public:
  bool empty() const { return head_ == tail_; }
  int64_t size() const { return static_cast<int64_t>(tail_ - head_); }

  // How many have ever left it, and have ever joined it.
  int64_t popped() const { return static_cast<int64_t>(head_); }
  int64_t pushed() const { return static_cast<int64_t>(tail_); }

  void PushBack(Goroutine& goroutine) {
    if (tail_ - head_ == capacity_) [[unlikely]] {
      Grow();
    }
    slot(tail_++) = &goroutine;
  }

  Goroutine* PopFront() { return empty() ? nullptr : slot(head_++); }

  // The first that holds a lock of its thread's, or null. Takes linear time.
  Goroutine* PopFirstLockHolder();

 private:
  Goroutine*& slot(size_t position) const {
    return slots_[position & (capacity_ - 1)];
  }

  void Grow();

  Goroutine** slots_ = nullptr;  // Mapped pages: malloc is out of bounds here.
  size_t capacity_ = 0;          // A power of two.
  size_t head_ = 0;
  size_t tail_ = 0;
};

// The state that all Ps share, under one lock. The paths that spawn, switch and
// wake read only `hints`, a summary that is published at each unlock.
//
// Invariant: while a shared queue has work and a P is idle, some M is spinning
// or watching, or no M is left to wake. verification/models/idle.pml checks it.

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
  std::atomic<Nanos> coarse_now = 0;  // As of sysmon's last tick.

  // Set by an M whose goroutine has left it while work lacked a thread.
  std::atomic<bool> thread_came_free = false;

  // Guards every field below, but the notes; `stopped` may be read without it.
  alignas(2 * kCacheLine) SpinLock lock;

  // Work that waits for any P.
  SharedQueue global;
  SharedQueue urgent;    // See policy.h.
  List<Machine> paused;  // Stopped in mid-goroutine, each waiting for a P.
  int paused_count = 0;
  int paused_limit = kPausedLimit;  // This and the trials: see policy.h.
  int queued_trials = 0;
  int urgent_trials = 0;

  // The Ps.
  Processor* idle_processors = nullptr;
  int running_processors = 0;

  // What the Ms are doing; see idle.h.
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
  int starting = 0;
  int service_threads = 0;
  int max_threads = 10'000;
  int refusal = 0;  // The errno, if the latest thread could not be created.
  SharedQueue held_back;  // Unstarted goroutines that wait for a spare thread.
  bool reserve_waived = false;     // Even the last free thread may start them.
  int64_t latest_lock_holder = 0;  // The last to park with a thread's lock.
  Nanos exhaustion_delay = 30 * kSecond;
  bool thread_per_goroutine = false;  // Fixed before the first M starts.
  bool starved = false;               // Work found no M.
  std::atomic<bool> stopped = false;  // By an exit; see process/exit.h.
  bool sysmon_asleep = false;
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

// Holds `sched.lock`. Threads are woken after it is dropped. A function that
// takes one as an argument needs the lock.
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
  // If some P's queue has work. The scan also waits for the unlock.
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

// Idle Ps and sleeping Ms, and how they are paired when work appears.
//
// An M with nothing to do gives up its P and sleeps. One sleeper is the poller,
// which waits in epoll for sockets and the earliest timer. One may be the
// watcher, which wakes by itself after a nap; while it does, goroutines that
// ready each other wake no thread.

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
void GiveToBound(SchedulerLock& lock, Processor& processor, Machine& machine);

// Moves some of `sched.held_back` to the global queue.
void ReleaseHeldBack(SchedulerLock& lock);

// For when no thread is free. All may be blocked on the lock of a goroutine
// that is runnable and has a thread, but no other M is there to pass it a P.
void ResumeLockHolder(SchedulerLock& lock);

// Sends an M to look for work, if a P is idle and none is looking.
void StartSpinner(SchedulerLock& lock);
// The same, if any queue has work.
void StartSpinnerIfWork(SchedulerLock& lock);

// After adding to the caller's own queue. No fence: a thief that is missed
// costs parallelism until sysmon's next tick, but the owner runs the work.
void WakeThiefSlow();
inline void WakeThief() {
  if (Hinted(kThiefWanted)) [[unlikely]] {
    WakeThiefSlow();
  }
}

// Makes sure that, while a P is idle, an M polls, and wakes by `timer`.
void EnsurePoller(SchedulerLock& lock, Nanos timer);

// Returns false if enough Ms are spinning already.
bool BeginSpinning(Machine& machine);
// For a spinner that has found work: passes the search on if there is more.
void EndSpinning(Machine& machine);

struct Rest {
  Nanos nap = 0;  // If positive, offers to be the watcher for this long.
  bool leave_global = false;  // Lets a running P have the global queue.
};

// Gives up the P, if any, and sleeps until the M has one again.
void Sleep(ThreadState& thread, Rest rest);

// An M's search for work, when its P has none at hand.

// On g0: looks everywhere, and sleeps if there is nothing. Returns a goroutine,
// with a P to run it on.
Goroutine* FindRunnable(ThreadState& thread);

// Making goroutines runnable. The caller is pinned.

[[gnu::always_inline]] inline void PushNext(Processor& processor,
                                            Goroutine& goroutine) {
  if (Goroutine* displaced = processor.queue.SetNext(goroutine)) {
    PushLocal(processor, *displaced);
  }
}

void MakeRunnableSlow(ThreadState& thread, Goroutine& goroutine);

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
