// M: a thread that runs goroutines. Its own stack, called g0, runs the
// scheduler, and is always pinned. A Machine is never freed, so a stale pointer
// to one can be read safely.

#ifndef GORT_INTERNAL_SCHED_MACHINE_H_
#define GORT_INTERNAL_SCHED_MACHINE_H_

#include <sys/types.h>
#include <ucontext.h>

#include <atomic>
#include <cstddef>
#include <functional>

#include "gort/internal/base/list.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/stack/context.h"
#include "gort/internal/sched/stack/stack.h"

namespace gort::internal {

// What the Itanium C++ ABI keeps for each thread: __cxa_eh_globals.
struct ExceptionState {
  void* caught = nullptr;
  unsigned int uncaught = 0;
};

// What an M remembers of its steals; see search.cc.
struct StealHistory {
  struct Mark {
    Nanos time = 0;
    int64_t count = 0;  // Of its P's switches.
  };
  Mark began;  // Of the present migration. Its time is 0 if there is none.
  Nanos reviewed_at = 0;
  Mark paced;  // When the pace was last measured. It counts all Ps' operations.
  bool napped = false;    // Since then.
  bool moderate = false;  // The pace has been, ever since the last nap.
  double pace_alone = 0;  // During the last nap, in operations a nanosecond.
  Nanos pace_alone_at = 0;
  bool slowed = false;  // The last verdict of the pace was against stealing.
  Nanos nap = 0;        // The last one.
  int trust = 0;        // Rises with each gain, and falls with each loss.
};

struct StackRequest;

struct alignas(kCacheLine) Machine {
  // Only its own thread uses these.
  int* error_number = nullptr;
  ExceptionState* exceptions = nullptr;
  Context g0;
  Goroutine* picked = nullptr;         // Off the queue, for g0 to resume.
  Goroutine* ended = nullptr;          // For g0 to free.
  Goroutine* bound = nullptr;          // See `UpdateBinding`.
  HazardSlot* light_hazard = nullptr;  // See hazard.h.
  int bind_depth = 0;                  // Calls of LockOSThread.
  int pauses_deferred = 0;
  std::atomic<void*> last_sp = nullptr;  // Of a goroutine that ended.
  StealHistory steal_history;

  // Written by its own thread. Relaxed: for sysmon and reports.
  std::atomic<Goroutine*> running = nullptr;

  // Fixed while its thread lives.
  ThreadState* thread = nullptr;
  std::atomic<pid_t> tid = 0;         // Sysmon may read it at any time.
  int pause_timer = -1;               // The kernel's id, if it granted one.
  std::byte* signal_stack = nullptr;  // For handlers, after an overflow.

  // Set when the pause timer is started, and cleared by its signal.
  std::atomic<bool> pause_timer_runs = false;

  // Under the scheduler's lock. The M itself reads `spinning` without it, as
  // others write that only while it sleeps.
  bool alive = false;
  bool spinning = false;
  ListLinks<Machine> links;  // Idle, paused or unused.
  int64_t ticket = 0;        // While paused: its place in the global queue.
  Machine* next_of_all = nullptr;
  // Its goroutine is on trial, as policy.h explains. The M itself reads
  // `on_trial` without the lock.
  std::atomic<bool> on_trial = false;
  bool trial_is_urgent = false;

  // A sleeping M is handed a P here, and then woken.
  std::atomic<Processor*> given = nullptr;
  Note note;

  std::atomic<StackRequest*> stack_request = nullptr;  // See snapshot.h.

  // Marks a pause signal that no timer sent as the runtime's. Its siginfo
  // cannot: the kernel drops that when the user has too many signals queued.
  std::atomic<bool> signalled = false;

  // See step 3 in process/exit.cc.
  struct AtExit {
    Nanos cpu_at_signal = 0;  // Under the scheduler's lock.
    std::atomic<int> refusals = 0;
    std::atomic<const ucontext_t*> stopped_in = nullptr;
  } at_exit;
};

// Starts the first M, and the spawner, which makes the others. Each M first
// calls `on_start`, if there is one, as a plain thread. The spawner also calls
// `each_second`, which unlike sysmon's work may allocate.
void StartMachines(const std::function<void()>& on_start,
                   void (*each_second)());

// For g0, before it starts `goroutine` on what may be the last free thread.
// Returns true if the goroutine was set aside instead; see machine.cc.
bool HoldBack(Goroutine& goroutine);

// For each tick of sysmon's: sees that a shortage of threads is never a hang.
void WatchThreadShortage(Nanos now);

// For a goroutine that has called exit, and so will never return. It ends for
// the scheduler, and its thread goes on as a plain one, on the same stack.
void BecomePlainThread();

// Starts a detached thread with every signal blocked. Fatal if refused.
void StartServiceThread(void (*run)(), const char* name);

// Tying a goroutine to its thread: by LockOSThread, and for as long as it holds
// a lock that belongs to the thread. That thread then runs nothing else, and
// whichever M picks the goroutine passes it the P.

[[gnu::always_inline]] inline bool HoldsThreadLock(const ThreadState& thread) {
  return HoldsThreadLock(thread, thread.machine->tid);
}

// Makes `self.bound` say whether the calling goroutine must keep its thread.
// Taking a lock only counts it, and this is where the count takes effect. So a
// goroutine calls this before any other M can pick it: that is, before it joins
// a wait queue or a run queue.
[[gnu::always_inline]] inline void UpdateBinding(ThreadState& thread,
                                                 Goroutine& self) {
  const bool has_lock = HoldsThreadLock(thread);
  if (has_lock || self.bound != nullptr) [[unlikely]] {
    Machine& machine = *thread.machine;
    const bool stays = has_lock || machine.bind_depth > 0;
    machine.bound = stays ? &self : nullptr;
    self.bound = stays ? &machine : nullptr;
  }
}

// Suspends the calling goroutine, which is already waiting or on a run queue.
// Returns when it is resumed, perhaps on another thread, and unpinned.
void SwitchAway(ThreadState& thread, Goroutine& self);

// An M's life, on g0. Returns, without a P, when its thread should end.
void RunScheduler(ThreadState& thread);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_MACHINE_H_
