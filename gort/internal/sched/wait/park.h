// Blocking and waking, for goroutines and plain threads alike.
//
//   lock.Lock();
//   node.waiter = &PrepareToPark(WaitReason::kCondWait, this);
//   queue.PushBack(node);
//   lock.Unlock();
//   Park([&] { SpinLockHolder hold(lock); return queue.Remove(node); });
//
// and on the other side: take the node off the queue under the lock, unlock,
// `Ready(*node.waiter)`. The node lives on the parked stack, so it is gone once
// Ready is called. Ready may come before Park; there are no spurious wake-ups.
// Ready orders the waker's writes before Park's return, but not for TSan.

#ifndef GORT_INTERNAL_SCHED_WAIT_PARK_H_
#define GORT_INTERNAL_SCHED_WAIT_PARK_H_

#include <cstdint>
#include <type_traits>

#include "absl/functional/function_ref.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/thread_state.h"

namespace gort::internal {

// Why a goroutine is parked. park.cc has a table in the same order.
enum class WaitReason : uint8_t {
  kNone,
  kChanReceive,
  kChanSend,
  kChanReceiveNil,
  kChanSendNil,
  kSelect,
  kSelectNoCases,
  kSleep,
  kIoWait,
  kSemacquire,
  kMutexLock,
  kRWMutexRLock,
  kRWMutexLock,
  kOnceDo,
  kCondWait,
  kWaitGroupWait,
  kStdLock,  // These two are waits that a bubble has taken over from libc.
  kStdCondWait,
  kSynctestRun,
  kSynctestWait,
  kSynctestTurn,  // Runnable, but its bubble has chosen another.
};

// Whether it is a wait for a Mutex, an RWMutex or a Once.
bool IsLockWait(WaitReason reason);

// Go's words for it, such as "chan receive".
const char* WaitReasonText(WaitReason reason);

// A goroutine or a plain thread.
struct Waiter;

// Takes a parked waiter off its queues. Returns false if a waker got there
// first, and so owes it a Ready. It is called at most once, from any thread,
// and under the rules of a timer callback: when a deadline passes, or when a
// bubble gives up on the goroutine.
using Withdraw = absl::FunctionRef<bool()>;

// Commits the caller to one Park. Until then it is pinned: it may link nodes
// and drop locks, but not allocate or run user code. `object` names what it
// waits for, as in `NoteHeld`. A `durable` wait is one that only the caller's
// own bubble can end, whoever holds the object.
Waiter& PrepareToPark(WaitReason reason, const void* object,
                      bool durable = false);

// Blocks until Ready. Fatal if a runtime lock is still held. Preserves errno.
// It throws only where a bubble unwinds a goroutine that it has withdrawn.
void Park(Withdraw withdraw);

// Returns `kFunction(a, b, c)`, which parks. Leaving it this way saves a
// mispredicted return, but spoils the prediction of the caller's own. So it is
// for a tail call from the function that the program itself has called.
bool CallParkingErased(const void* a, const void* b, const void* c,
                       const void* function) asm("gort_call_parking");
template <auto kFunction, typename A, typename B, typename C>
[[gnu::always_inline]] inline bool CallParking(A* a, B* b, C* c) {
  static_assert(std::is_same_v<decltype(kFunction), bool (*)(A*, B*, C*)>);
  return CallParkingErased(a, b, reinterpret_cast<const void*>(c),
                           reinterpret_cast<const void*>(kFunction));
}

// Returns false if the waiter was withdrawn at `deadline`, on the clock of
// `Now`.
[[nodiscard]] bool ParkUntil(Nanos deadline, Withdraw withdraw);

// The same on the real clock, even inside a bubble.
[[nodiscard]] bool ParkUntilRealTime(Nanos deadline, Withdraw withdraw);

// Blocks until `deadline`, on the clock of `Now`.
void SleepUntil(Nanos deadline);

[[noreturn]] void ParkForever(WaitReason reason);

// What `waiter` last gave PrepareToPark.
WaitReason ReasonOf(const Waiter& waiter);

// Ends one wait. A goroutine runs next on the caller's P, in the caller's time
// slice. Never switches, allocates or blocks, so any context may call it.
void Ready(Waiter& waiter);

// Lets others run now; the caller stays runnable.
void Yield();

// For a goroutine without a P: waits for one, and returns on the same thread.
void AwaitProcessorInPlace();

// While one lives, a goroutine that parks keeps its thread, which then runs
// nothing else. That makes a park cost two switches between threads, so it is
// only for the rare wait in a call that promises not to change thread.
class [[nodiscard]] KeepThread {
 public:
  KeepThread() { ThisThread().os_locks.Enter(); }
  KeepThread(const KeepThread&) = delete;
  KeepThread& operator=(const KeepThread&) = delete;
  ~KeepThread() { ThisThread().os_locks.Leave(); }
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_WAIT_PARK_H_
