#include "gort/internal/sched/wait/park.h"

#include <array>

#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/machine.h"
#include "gort/internal/sched/pin.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/wait/plain_thread.h"
#include "gort/internal/sched/wait/timer.h"

namespace gort::internal {
namespace {

// Ends a goroutine's wait at its deadline.
class Timeout final : public Timer {
 public:
  Timeout(Goroutine& goroutine, Withdraw withdraw)
      : goroutine_(goroutine), withdraw_(withdraw) {}
  ~Timeout() { Stop(); }

  // For a bubble that gives up on the goroutine.
  bool WithdrawEarly() { return Stop() && withdraw_(); }

  // Ready orders it for a goroutine that the timer woke, and nobody else's
  // timer writes it.
  bool expired() const { return expired_; }

 private:
  Nanos Fire(Nanos /*now*/) noexcept override {
    if (withdraw_()) {
      expired_ = true;
      Ready(goroutine_);
    }
    return kNever;
  }

  Goroutine& goroutine_;
  const Withdraw withdraw_;
  bool expired_ = false;
};

// Whether it is a wait for another goroutine, as opposed to time, a descriptor
// or a bubble.
bool IsSynchronization(WaitReason reason) {
  return reason == WaitReason::kChanReceive ||
         reason == WaitReason::kChanSend || reason == WaitReason::kSelect ||
         (reason >= WaitReason::kSemacquire &&
          reason <= WaitReason::kWaitGroupWait);
}

// Times a wait for the block profile, if that is on.
class [[nodiscard]] TimedWait {
 public:
  explicit TimedWait(WaitReason reason) {
    if (observer_ != nullptr && IsSynchronization(reason)) began_ = RealNow();
  }
  TimedWait(const TimedWait&) = delete;
  TimedWait& operator=(const TimedWait&) = delete;
  ~TimedWait() {
    if (began_ != 0) observer_(RealNow() - began_);
  }

 private:
  // Relaxed: an observer guards its own state.
  const DelayObserver observer_ =
      block_observer.load(std::memory_order_relaxed);
  Nanos began_ = 0;
};

bool ParkPlainThread(Nanos deadline, Withdraw withdraw) {
  const TimedWait timed(PlainThread::Current().reason());
  return PlainThread::Sleep(deadline, withdraw);
}

[[gnu::noinline]] void ParkInBubble(ThreadState& thread, Goroutine& self,
                                    Withdraw withdraw) {
  self.bubble->OnPark(self, withdraw);
  SwitchAway(thread, self);
  self.bubble->OnResume(self);
}

[[gnu::noinline]] void ParkObserved(ThreadState& thread, Goroutine& self,
                                    Withdraw withdraw) {
  const TimedWait timed(self.wait_reason);
  EmitToSubscribers(Event::kPark, thread.processor, self, 0);
  if (self.bubble != nullptr) return ParkInBubble(thread, self, withdraw);
  SwitchAway(thread, self);
}

[[gnu::always_inline]] inline Waiter& MarkWaiting(ThreadState& thread,
                                                  WaitReason reason,
                                                  const void* object,
                                                  bool durable) {
  Goroutine& self = *thread.goroutine;
  self.wait_reason = reason;
  self.durable = durable;
  self.wait_object = object;
  UpdateBinding(thread, self);
  // Relaxed: a rough time, which orders nothing.
  self.waiting_since = sched.coarse_now.load(std::memory_order_relaxed);
  self.set_status(GoroutineStatus::kWaiting);
  return self;
}

[[gnu::noinline]] Waiter& PrepareInGeneral(WaitReason reason,
                                           const void* object, bool durable) {
  ThreadState& thread = ThisThread();
  SettleOwnership(thread);
  return thread.goroutine == nullptr
             ? PlainThread::Prepare(reason, object)
             : MarkWaiting(thread, reason, object, durable);
}

[[gnu::noinline]] void ReadyInGeneral(ThreadState& thread, Waiter& waiter) {
  SettleOwnership(thread);
  if (waiter.is_thread) {
    static_cast<PlainThread&>(waiter).Wake();
  } else {
    auto& goroutine = static_cast<Goroutine&>(waiter);
    Emit(Event::kReady, thread.processor, goroutine);
    goroutine.bubble != nullptr ? goroutine.bubble->OnReady(goroutine)
                                : MakeRunnable(thread, goroutine);
  }
  Unpin(thread);
}

// `clock` is the bubble whose time `deadline` is in, or null for real time.
bool ParkUntilOn(Bubble* clock, Nanos deadline, Withdraw withdraw) {
  Goroutine* self = ThisThread().goroutine;
  if (deadline == kNever || ThisThread().locks.get() != 0) {
    Park(withdraw);
    return true;
  }
  if (self == nullptr) return ParkPlainThread(deadline, withdraw);
  Timeout timeout(*self, withdraw);
  if (clock == ThisThread().bubble) [[likely]] {
    timeout.Start(deadline);
  } else {
    const BubbleScope scope(clock);
    timeout.Start(deadline);
  }
  Park([&] { return timeout.WithdrawEarly(); });
  return !timeout.expired();
}

}  // namespace

// These paths take tens of instructions, so the registers that a call in mid-
// function would make them save are a large part. Each therefore leaves all
// that is unusual to one tail call.
Waiter& PrepareToPark(WaitReason reason, const void* object, bool durable) {
  ThreadState& thread = ThisThread();
  if (!BeginPin(thread) || thread.goroutine == nullptr) [[unlikely]] {
    return PrepareInGeneral(reason, object, durable);
  }
  return MarkWaiting(thread, reason, object, durable);
}

void Park(Withdraw withdraw) {
  ThreadState& thread = ThisThread();
  if (thread.locks.get() != 0) [[unlikely]] {
    Fatal("an element's constructor or destructor blocked inside a channel");
  }
  ChaosPoint();
  Goroutine* self = thread.goroutine;
  if (self == nullptr) [[unlikely]] {
    ParkPlainThread(kNever, withdraw);
    return;
  }
  if (any_subscriber.load(std::memory_order_relaxed)) [[unlikely]] {
    ParkObserved(thread, *self, withdraw);
    return;
  }
  if (self->bubble != nullptr) [[unlikely]] {
    ParkInBubble(thread, *self, withdraw);
    return;
  }
  SwitchAway(thread, *self);
}

bool ParkUntil(Nanos deadline, Withdraw withdraw) {
  return ParkUntilOn(ThisThread().bubble, deadline, withdraw);
}

bool ParkUntilRealTime(Nanos deadline, Withdraw withdraw) {
  return ParkUntilOn(nullptr, deadline, withdraw);
}

void SleepUntil(Nanos deadline) {
  PrepareToPark(WaitReason::kSleep, nullptr, /*durable=*/true);
  // The longest sleep is still a sleep, and no deadlock.
  static_cast<void>(ParkUntil(deadline == kNever ? kNever - 2 : deadline,
                              [] { return true; }));
}

void ParkForever(WaitReason reason) {
  PrepareToPark(reason, nullptr, /*durable=*/true);
  Park([] { return true; });
  Fatal("a goroutine that waits for nothing was woken");
}

WaitReason ReasonOf(const Waiter& waiter) {
  return waiter.is_thread ? static_cast<const PlainThread&>(waiter).reason()
                          : static_cast<const Goroutine&>(waiter).wait_reason;
}

void Ready(Waiter& waiter) {
  ThreadState& thread = ThisThread();
  ChaosPoint();
  if (!BeginPin(thread) || waiter.is_thread || thread.goroutine == nullptr ||
      any_subscriber.load(std::memory_order_relaxed) ||
      static_cast<Goroutine&>(waiter).bubble != nullptr) [[unlikely]] {
    return ReadyInGeneral(thread, waiter);
  }
  auto& goroutine = static_cast<Goroutine&>(waiter);
  thread.goroutine->last_woken.store(&goroutine, std::memory_order_relaxed);
  MakeRunnable(thread, goroutine);
  Unpin(thread);
}

bool IsLockWait(WaitReason reason) {
  return reason >= WaitReason::kMutexLock && reason <= WaitReason::kOnceDo;
}

const char* WaitReasonText(WaitReason reason) {
  static constexpr std::array kTexts = {
      "waiting",
      "chan receive",
      "chan send",
      "chan receive (nil chan)",
      "chan send (nil chan)",
      "select",
      "select (no cases)",
      "sleep",
      "IO wait",
      "semacquire",
      "sync.Mutex.Lock",
      "sync.RWMutex.RLock",
      "sync.RWMutex.Lock",
      "sync.Once.Do",
      "sync.Cond.Wait",
      "sync.WaitGroup.Wait",
      "std lock",
      "std::condition_variable",
      "synctest.Run",
      "synctest.Wait",
      "runnable",
  };
  static_assert(kTexts.size() ==
                static_cast<size_t>(WaitReason::kSynctestTurn) + 1);
  const auto index = static_cast<size_t>(reason);
  return kTexts[index < kTexts.size() ? index : 0];
}

}  // namespace gort::internal
