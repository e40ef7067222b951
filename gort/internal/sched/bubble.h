// The seam for virtual time and schedule exploration. A bubble stands between
// its goroutines and the scheduler: it is their clock and random source, and
// none of them becomes runnable until it says so. Goroutines inherit it.

#ifndef GORT_INTERNAL_SCHED_BUBBLE_H_
#define GORT_INTERNAL_SCHED_BUBBLE_H_

#include <atomic>
#include <cstdint>
#include <ctime>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/wait/operation.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {

class TimerHeap;
struct Snapshot;

// A call of one of libc's functions for a mutex, a read-write lock or a once.
struct StdLockCall {
  Op op;
  void* lock;
  const void* caller = nullptr;     // A return address.
  const timespec* limit = nullptr;  // Of a timed call.
  absl::FunctionRef<int()>
      in_libc;  // Makes the call as if there were no bubble.
};

class Bubble {
 public:
  // Nonzero, and never reused.
  virtual uint32_t id() const = 0;
  // Whether its run has failed, so that its goroutines are being ended.
  virtual bool failed() const = 0;

  virtual Nanos Now() = 0;
  // The bubble fires these itself, inside a `BubbleScope`.
  virtual TimerHeap& timers() = 0;
  virtual uint32_t RandomBelow(uint32_t bound) = 0;
  // For Rand: the program's data, and no choice of the runtime's.
  virtual uint64_t RandomBits() = 0;

  // Pinned. Each must lead to one `Enqueue(goroutine)`, now or later. OnReady
  // may come before the OnPark that it answers, and from any thread. A
  // goroutine that starts with `in_goexit` set only destroys its closure.
  virtual void OnSpawn(Goroutine& goroutine) = 0;
  virtual void OnReady(Goroutine& goroutine) = 0;

  // Pinned, just before the switch. `withdraw` is valid until it resumes.
  virtual void OnPark(Goroutine& goroutine, Withdraw withdraw) = 0;
  // Unpinned, before Park returns. May throw.
  virtual void OnResume(Goroutine& goroutine) = 0;
  // Unpinned, after its last user code. The runtime then forgets the bubble.
  virtual void OnExit(Goroutine& goroutine) = 0;

  // Unpinned; may park. See schedule_point.h.
  virtual void OnPoint(Goroutine& goroutine, Op operation,
                       const void* object) = 0;
  virtual void OnHeld(const void* object, int delta, Hold hold) = 0;
  virtual void OnObject(ObjectEvent event, const void* object) = 0;
  virtual void OnSelected(int position) = 0;
  virtual void OnTimeOut(Nanos deadline) = 0;  // May be pinned.
  // Makes the call, perhaps as a step, and returns its result. Any code on a
  // thread that acts for the bubble may lead here, even an allocator.
  virtual int OnStdLock(const StdLockCall& call) = 0;

  // Takes a fatal error or an escaped exception that would have ended the
  // process. The goroutine, which has no runtime lock or pin, then parks for
  // ever after the one and ends after the other.
  virtual void OnFailure(Goroutine& goroutine, std::string_view message,
                         const Snapshot& culprit) = 0;
  // The process is about to die on this thread. A signal handler may call it.
  virtual void OnCrash() = 0;

 protected:
  ~Bubble() = default;
};

// Hands a goroutine to the scheduler, to run next on the caller's P.
void Enqueue(Goroutine& goroutine);
// The same, for a caller that is about to leave its P: no other P is woken.
void EnqueueAsSuccessor(Goroutine& goroutine);

// Frees the stack and G of a goroutine that is withdrawn or was never enqueued,
// without running any of its code.
void Abandon(Goroutine& goroutine);

inline bool InFailedBubble() {
  const Bubble* bubble = ThisThread().bubble;
  return bubble != nullptr && bubble->failed();
}

// The testing library sets this. It fails the run of bubble `id`, one of whose
// objects a caller in no bubble has used, and returns whether that use may go
// on.
inline constinit std::atomic<bool (*)(uint32_t id, const char* text)>
    on_use_outside_bubble = nullptr;

// For an object of bubble `id`, or with 0 of none. If the caller is not in that
// bubble, `text` fails a test or is a fatal error.
inline void CheckInBubble(uint32_t id, const char* text) {
  if (id == 0 || id == CurrentBubbleId()) return;
  if (InBubble() || !on_use_outside_bubble.load()(id, text)) Fatal(text);
}

// Makes `thread` act for `bubble` (or for none) until its next switch.
void SetBubble(ThreadState& thread, Bubble* bubble);

// The caller must not switch while one lives.
class [[nodiscard]] BubbleScope {
 public:
  explicit BubbleScope(Bubble* bubble) : outer_(ThisThread().bubble) {
    SetBubble(ThisThread(), bubble);
  }
  BubbleScope(const BubbleScope&) = delete;
  BubbleScope& operator=(const BubbleScope&) = delete;
  ~BubbleScope() { SetBubble(ThisThread(), outer_); }

 private:
  Bubble* const outer_;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_BUBBLE_H_
