// A thread that is not an M, as a waiter. It sleeps on a futex, and needs no
// other part of the runtime.

#ifndef GORT_INTERNAL_SCHED_WAIT_PLAIN_THREAD_H_
#define GORT_INTERNAL_SCHED_WAIT_PLAIN_THREAD_H_

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/wait/park.h"

namespace gort::internal {

class PlainThread : public Waiter {
 public:
  constexpr PlainThread() : Waiter{.is_thread = true} {}

  static PlainThread& Current();

  // The calling thread's halves of PrepareToPark and ParkUntil.
  static PlainThread& Prepare(WaitReason reason, const void* object);
  static bool Sleep(Nanos deadline, Withdraw withdraw);

  void Wake();

  WaitReason reason() const { return reason_; }

  // The threads that only another thread or a goroutine can wake. `count` is
  // never too high, and an unchanged census means that none came or went.
  struct Census {
    int64_t count;
    int64_t sleeps;
    bool operator==(const Census&) const = default;
  };
  static Census TakeCensus();

 private:
  enum State : uint32_t { kPrepared, kAsleep, kAsleepAndCounted, kWoken };

  void SpinBriefly() const;
  void YieldBriefly(Nanos deadline) const;
  // Returns false at the deadline.
  bool AwaitWake(Nanos deadline);

  std::atomic<uint32_t> state_ = kWoken;
  std::atomic<int> waker_cpu_ = -1;  // Relaxed: a hint.
  WaitReason reason_ = WaitReason::kNone;
  const void* object_ = nullptr;
};

// The plain threads that are asleep in gort, for dumps.

struct Waiter;

struct BlockedThread {
  const Waiter& waiter;
  WaitReason reason;
  const void* object;
  pid_t tid = 0;
  const void* sp = nullptr;  // As if gort_switch had left it there.
};

// Lists the calling thread for as long as `sleep` runs, unless its reason is
// kNone.
void SleepListed(BlockedThread self, absl::FunctionRef<void()> sleep);

// In the child of a fork, which has none of them.
void ForgetBlockedThreads();

// Each thread that is listed has a slot with a number below this.
inline constexpr size_t kBlockedThreadSlots = 1 << 14;

bool HoldsBlockedThread(size_t slot);

// Calls `use` if the slot holds a thread, whose stack stays as it is meanwhile.
// The caller is pinned: the thread cannot go on before `use` returns.
void WithBlockedThread(size_t slot,
                       absl::FunctionRef<void(const BlockedThread&)> use);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_WAIT_PLAIN_THREAD_H_
