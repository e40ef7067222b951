// P: the right to run goroutines, and the queues and caches that go with it.
// Its owner uses them while pinned; see pin.h.

#ifndef GORT_INTERNAL_SCHED_PROCESSOR_H_
#define GORT_INTERNAL_SCHED_PROCESSOR_H_

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <span>

#include "gort/internal/base/clock.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/pin.h"
#include "gort/internal/sched/run_queue.h"
#include "gort/internal/sched/stack/stack.h"
#include "gort/internal/sched/wait/timer.h"

namespace gort::internal {

enum class ProcessorStatus : uint8_t {
  kDead,     // _Pdead: beyond GOMAXPROCS. It may still hold timers.
  kIdle,     // _Pidle: no M, and an empty run queue. It may hold timers.
  kRunning,  // _Prunning: an M owns it.
};

// What a time slice was begun for; see policy.h.
enum class Turn : uint8_t {
  kQueued,      // A goroutine from a ring or the global queue.
  kUrgent,      // Urgent work.
  kPaused,      // A paused thread.
  kOutOfOrder,  // A paused thread, briefly: it may hold a lock that is wanted.
};

// Why sysmon takes a P.
enum class RetakeReason : uint8_t {
  kNone,
  kComputing,
  kBlocked,
  kBlockedOnLock
};

// What sysmon saw at its last look at a P. Only sysmon uses it.
struct Observation {
  Machine* machine = nullptr;  // Null unless the P was running.
  pid_t tid = 0;
  int64_t switches = -1;
  int64_t slices = -1;
  int64_t blocking_calls = -1;
  Nanos switched_at = 0;
  Nanos slice_began = 0;
  Nanos sampled_at = 0;  // When `cpu` was read; 0 if not at the last look.
  Nanos cpu = 0;
  Nanos cpu_in_slice = 0;
  Nanos cpu_when_asked = kNever;  // The CPU clock at a request to yield.
  RetakeReason verdict = RetakeReason::kNone;
};

struct alignas(2 * kCacheLine) Processor : ProcessorIdentity {
  // Relaxed: the owner writes it, and for sysmon it is a hint.
  Turn turn() const { return turn_word.load(std::memory_order_relaxed); }
  void BeginSlice(Turn turn) {
    turn_word.store(turn, std::memory_order_relaxed);
    slices.Add();
  }

  // Whether a thief that has this P should look at how it is doing; see
  // search.cc. Goroutines that wake each other would never give it the chance.
  static constexpr int64_t kNoReview = INT64_MAX;
  bool ReviewIsDue() const { return switches.get() >= next_review; }

  // Only the P's owner uses these. policy.h explains the first six.
  int until_global = 0;              // Slices before the global queue's turn.
  uint32_t head_at_global_turn = 0;  // The ring's.
  int overtakes = 0;  // Timers and sockets in `runnext`, in `overtaken_slice`.
  int64_t overtaken_slice = 0;
  Nanos debt = 0;  // Time given to urgent work, and not yet repaid.
  Nanos settled_at = 0;
  int64_t next_review = kNoReview;  // In `switches`.
  GoroutineCache goroutines;
  StackCache stacks;
  TimerHeap timers;

  // What thieves and sysmon watch.
  alignas(kCacheLine) Tally switches;
  Tally channel_operations;  // As of the last switch.
  Tally slices;
  std::atomic<int64_t> expired_slice = -1;  // Set by sysmon.
  std::atomic<Turn> turn_word = Turn::kQueued;
  Tally blocking_calls;
  RunQueue queue;

  // Under the scheduler's lock. Sysmon reads `machine` without it, as a hint.
  alignas(kCacheLine) ProcessorStatus status = ProcessorStatus::kDead;
  std::atomic<Machine*> machine = nullptr;
  Processor* next_idle = nullptr;

  // Where the ring ended when a thief last looked. Relaxed: hints.
  std::atomic<uint32_t> marked_tail = 0;
  std::atomic<Nanos> marked_at = 0;

  Tally steals;
  Tally yields_on_request;
  Observation observed;
};

// Every P that has ever been in use. They are never freed.
std::span<Processor> AllProcessors();

// Makes sure that there are `count`. Under the scheduler's lock.
void GrowProcessors(int count);

// These two scan every P, so the scheduler's own paths call them unlocked.

// The earliest timer of any P, or kNever.
Nanos EarliestTimer();

// Whether any P's own queue has a goroutine.
bool AnyLocalWork();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_PROCESSOR_H_
