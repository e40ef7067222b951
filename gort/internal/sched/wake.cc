#include "gort/internal/sched/wake.h"

#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/policy.h"
#include "gort/internal/sched/preempt/pin.h"

namespace gort::internal {
namespace {

// Bounds how long a heap stays locked.
constexpr size_t kTimersPerBatch = 128;

// Timers and sockets wake goroutines in batches. The first runs next, on this
// thread, so only a longer batch is worth waking another.
class [[nodiscard]] BatchScope {
 public:
  explicit BatchScope(ThreadState& thread) : thread_(thread) {
    thread_.delivery = Delivery::kFirstOfBatch;
  }
  BatchScope(const BatchScope&) = delete;
  BatchScope& operator=(const BatchScope&) = delete;
  ~BatchScope() {
    thread_.delivery = Delivery::kDirect;
    if (thread_.processor != nullptr && thread_.processor->queue.size() > 1) {
      WakeThief();
    }
  }

 private:
  ThreadState& thread_;
};

}  // namespace

void MakeRunnableSlow(ThreadState& thread, Goroutine& goroutine) {
  if (thread.delivery == Delivery::kDirect) {
    PushShared(sched.global, goroutine);
  } else {
    PlaceWoken(thread, goroutine);
  }
}

void FireDueTimers(ThreadState& thread, TimerHeap& timers) {
  const Nanos next = timers.next();
  if (next == kNever) return;
  const Nanos now = RealNow();
  if (next > now) return;
  const BatchScope batch(thread);
  timers.FireDue(now, kTimersPerBatch);
}

void DeliverEvents(ThreadState& thread, PollBatch& events) {
  const BatchScope batch(thread);
  events.Deliver();
}

void Enqueue(Goroutine& goroutine) {
  const Pinned pinned;
  MakeRunnable(pinned.thread(), goroutine);
}

void EnqueueAsSuccessor(Goroutine& goroutine) {
  const Pinned pinned;
  if (pinned.processor() == nullptr)
    return MakeRunnable(pinned.thread(), goroutine);
  goroutine.set_status(GoroutineStatus::kRunnable);
  PushNext(*pinned.processor(), goroutine);
}

}  // namespace gort::internal
