// G: a goroutine. Gs are reused and never freed, so a stale pointer to one can
// be read safely.

#ifndef GORT_INTERNAL_SCHED_GOROUTINE_H_
#define GORT_INTERNAL_SCHED_GOROUTINE_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/list.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/spawn/locals.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/stack/context.h"
#include "gort/internal/sched/stack/stack.h"
#include "gort/internal/sched/wait/park.h"

namespace gort::internal {

struct BubbleMember;

// Whoever can wait in gort: a goroutine or a plain thread.
struct Waiter {
  static constexpr int8_t kNoLane = -1;

  bool is_thread = false;
  // While it waits for a lock that has a holder, this is the lane of the lock's
  // queue that it is in (see sema.h). Reports find the holder by it.
  std::atomic<int8_t> lock_lane = kNoLane;
};

enum class GoroutineStatus : uint8_t {
  kDead,      // _Gdead: on a free list.
  kIdle,      // _Gidle: being set up.
  kRunnable,  // _Grunnable: on a run queue.
  kRunning,   // _Grunning: on an M, which may have lost its P.
  kSyscall,   // _Gsyscall: on an M that is blocked in the kernel, with no P.
  kWaiting,   // _Gwaiting: parked, for `wait_reason`.
};

// The parts of a goroutine that few need. They are allocated on demand.
struct GoroutineExtras {
  std::string name;
  Locals locals;
  struct KeyValue* key_values = nullptr;  // See libc/keys.cc.
};

inline constexpr int64_t kMainGoroutineId = 1;

struct alignas(kCacheLine) Goroutine : Waiter {
  static constexpr int kBatchSize = 256;

  // Relaxed: only dumps and tests read the status. The scheduler goes by which
  // queue a goroutine is in.
  GoroutineStatus status() const {
    return status_word.load(std::memory_order_relaxed);
  }
  void set_status(GoroutineStatus status) {
    status_word.store(status, std::memory_order_relaxed);
  }

  // A switch touches only the first cache line.
  std::atomic<GoroutineStatus> status_word = GoroutineStatus::kDead;
  WaitReason wait_reason = WaitReason::kNone;
  bool durable = false;  // See PrepareToPark.
  bool system = false;   // See SpawnOptions.
  bool in_goexit = false;
  StackClass stack_class = StackClass::kThread;
  int64_t id = 0;
  Context context;
  Machine* bound = nullptr;  // The M that it is tied to; see machine.h.
  Bubble* bubble = nullptr;
  union {
    const void* wait_object = nullptr;
    FloatControl first_float_control;  // Its creator's, until it starts.
  };
  Nanos waiting_since = 0;  // By sysmon's coarse clock.
  // The goroutine that it woke last, and so may wake again. Relaxed: a hint.
  std::atomic<const Goroutine*> last_woken = nullptr;

  Stack* stack = nullptr;  // Null until it first runs.
  // Inside `Blocking`. Relaxed: for sysmon a hint, and otherwise its own
  // thread's.
  std::atomic<bool> in_blocking_call = false;
  Goroutine* next = nullptr;         // In a free list.
  int64_t parent_id = 0;             // 0 for a plain thread.
  const void* created_by = nullptr;  // A return address.
  std::atomic<GoroutineExtras*> extras = nullptr;
  union {
    BatchLinks<Goroutine> batch = {};  // While it is dead.
    BubbleMember* member;              // Its bubble's record of it.
  };
  [[no_unique_address]] RaceEdge spawn_edge;
  Task task;
};

struct GoroutineSlab {
  GoroutineSlab* next = nullptr;  // First, for debug/gort_gdb.py.
  std::array<Goroutine, Goroutine::kBatchSize> goroutines;
};
extern std::atomic<GoroutineSlab*> goroutine_slabs;

// A P's supply of Gs and ids, and its share of the count.
class GoroutineCache {
 public:
  Goroutine& Take() {
    Goroutine* goroutine = free_.Take();
    if (goroutine == nullptr) [[unlikely]] {
      goroutine = &Refill();
    }
    if (next_id_ == id_limit_) [[unlikely]] {
      ReserveIds();
    }
    goroutine->id = next_id_++;
    return *goroutine;
  }

  void Put(Goroutine& goroutine);

  // One writer at a time. `CountEnd` releases to `ended`, so whoever sees an
  // end will see its start, which may therefore be relaxed.
  void CountStart() { started_.Add(); }
  void CountEnd() { ended_.Publish(); }
  int64_t started() const { return started_.get(); }
  int64_t ended() const { return ended_.Acquire(); }

 private:
  Goroutine& Refill();
  void ReserveIds();

  Cache<Goroutine> free_;
  int64_t next_id_ = 0;
  int64_t id_limit_ = 0;
  Tally started_;
  Tally ended_;
};

// The cache that all callers without a P share.
struct SharedGoroutineCache {
  SpinLock lock;
  GoroutineCache cache;
};
extern SharedGoroutineCache shared_goroutine_cache;

// A number above every goroutine id so far.
int64_t GoroutineIdLimit();

// Visits every G that is neither dead nor idle. They go on running meanwhile.
void ForEachGoroutine(absl::FunctionRef<void(Goroutine&)> visit);

// Lets a dump read the stacks of suspended goroutines. While a barrier lives,
// no goroutine is resumed, so a stack whose `context.sp` is set stays as it is.
// Its owner is pinned, and holds a runtime lock.
//
// A resumer clears `sp` and then reads `state_`, with no fence. The barrier
// sets `state_`, issues a HeavyFence, and then reads `sp`. So either the dump
// finds no `sp` and leaves that stack alone, or the resumer sees the barrier
// and waits.
class [[nodiscard]] ResumptionBarrier {
 public:
  ResumptionBarrier();
  ResumptionBarrier(const ResumptionBarrier&) = delete;
  ResumptionBarrier& operator=(const ResumptionBarrier&) = delete;
  ~ResumptionBarrier();

  // Returns once no barrier is raised.
  static void Pass() {
    if (MayBeRaised()) [[unlikely]] {
      Wait(nullptr, nullptr);
    }
  }
  // For whoever has just taken `sp` out of `goroutine.context`, before it
  // touches that stack. Afterwards the stack has a guard.
  static void Pass(Goroutine& goroutine, void* sp) {
    if (MayBeRaised()) [[unlikely]] {
      PassSlow(goroutine, sp);
    }
  }

  // Called before the first guard is taken from a stack; see guard.cc.
  static void CheckGuards();

  // Called at start-up where HeavyFence cannot stand in for Pass's fence.
  static void RequireFence() { state_ |= kFenced; }

  // For a dying process. Takes no lock, and no goroutine is resumed again.
  static void RaiseForGood();

 private:
  // Any bit sends Pass the slow way, which starts with a full fence.
  enum State : uint8_t {
    kRaised = 1,
    kFenced = 2,
    kRaisedForGood = 4,
  };

  [[gnu::always_inline]] static bool MayBeRaised() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    // Acquire: pairs with the destructor. The constructor's HeavyFence orders
    // it after the caller's store.
    return state_.load(std::memory_order_acquire) != 0;
  }

  // Puts `sp` back while it waits, so that the stack can be seen.
  static void Wait(Context* context, void* sp);
  static void PassSlow(Goroutine& goroutine, void* sp);

  static std::atomic<uint8_t> state_;
};

// A goroutine's life apart from scheduling: its making, its function, its end.

// Runs all of a goroutine's user code, unpinned.
void RunTask(Goroutine& goroutine);

// These are called pinned, with the caller's P or null. `sp` is where the
// goroutine last was.
void ReleaseStack(Processor* processor, Goroutine& goroutine, const void* sp);
void FreeGoroutine(Processor* processor, Goroutine& goroutine);

// Derives from nothing, so that only `catch (...)` can intercept it.
struct GoexitSignal {
  explicit GoexitSignal(bool exiting);
  ~GoexitSignal();

  bool repeated;          // The goroutine was exiting already.
  bool received = false;  // By the runtime, which carries it out.
};

[[noreturn]] void ThrowGoexit();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_GOROUTINE_H_
