#include "gort/internal/sched/wait/plain_thread.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "gort/internal/base/clock.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/pin.h"
#include "gort/internal/sched/stack/context.h"

namespace gort::internal {
namespace {

// A waker on another core often answers sooner than a system call would.
constexpr int kSpins = 64;

// This many yields take about as long as a sleep and its wake-up would.
constexpr int kYields = 16;
// A yield that took longer gave a whole time slice to a thread that computes.
constexpr Nanos kSlowYield = 500 * kMicrosecond;
// No thread then yields for this many times as long, which bounds the loss.
constexpr int kRestPerSlowYield = 100;
constexpr Nanos kLongestRest = kSecond;

// Relaxed: a hint.
constinit std::atomic<Nanos> no_yields_until = 0;

constinit thread_local PlainThread this_thread;

// For the census. Both only grow, and a sleeper's waker may count it in
// `woken_up` before it has counted itself in `slept`.
constinit std::atomic<int64_t> slept = 0;
constinit std::atomic<int64_t> woken_up = 0;

// A fork before the runtime's start leaves a child that may use gort.
void ForgetSleepers() {
  slept = woken_up.load();
  ForgetBlockedThreads();
}
[[maybe_unused]] const int watches_forks =
    pthread_atfork(nullptr, nullptr, &ForgetSleepers);

}  // namespace

PlainThread& PlainThread::Current() { return this_thread; }

PlainThread& PlainThread::Prepare(WaitReason reason, const void* object) {
  CheckNotForked();
  this_thread.reason_ = reason;
  this_thread.object_ = object;
  this_thread.state_ = kPrepared;
  return this_thread;
}

bool PlainThread::Sleep(Nanos deadline, Withdraw withdraw) {
  const bool at_exit =
      ProcessIsExiting() && this_thread.reason_ != WaitReason::kSleep;
  if (at_exit) BeginWaitAtExit();
  bool woken = this_thread.AwaitWake(deadline);
  if (!woken && !withdraw()) woken = this_thread.AwaitWake(kNever);
  if (at_exit) EndWaitAtExit();
  Unpin(ThisThread());
  return woken;
}

// Spinning is useless if the waker needs this core. The core of the last waker
// is the best guess of that.
void PlainThread::SpinBriefly() const {
  if (waker_cpu_.load(std::memory_order_relaxed) == sched_getcpu()) return;
  for (int i = 0; i < kSpins && state_ != kWoken; ++i) CpuRelax();
}

// Waking a thread that is not yet asleep takes no system call. Otherwise
// senders on a full channel form a convoy: each receive wakes one, which sends
// a value and sleeps again.
void PlainThread::YieldBriefly(Nanos deadline) const {
  if (state_ == kWoken || reason_ == WaitReason::kSleep) return;
  Nanos now = RealNow();
  for (int i = 0; i < kYields && state_ != kWoken; ++i) {
    if (now >= deadline ||
        now < no_yields_until.load(std::memory_order_relaxed)) {
      return;
    }
    sched_yield();
    const Nanos before = std::exchange(now, RealNow());
    if (const Nanos took = now - before; took > kSlowYield) {
      no_yields_until.store(
          now + std::min(took * kRestPerSlowYield, kLongestRest),
          std::memory_order_relaxed);
    }
  }
}

bool PlainThread::AwaitWake(Nanos deadline) {
  SpinBriefly();
  YieldBriefly(deadline);
  const bool counted = deadline == kNever && reason_ != WaitReason::kIoWait;
  const State asleep = counted ? kAsleepAndCounted : kAsleep;
  uint32_t state = state_;
  if (state == kWoken || !state_.compare_exchange_strong(state, asleep)) {
    return true;
  }
  if (counted) ++slept;
  bool in_time = true;
  SleepListed({*this, reason_, object_}, [&] {
    while (in_time && state_ != kWoken) {
      in_time = FutexWait(state_, asleep, deadline);
    }
  });
  return in_time;
}

void PlainThread::Wake() {
  waker_cpu_.store(sched_getcpu(), std::memory_order_relaxed);
  std::atomic<uint32_t>* const word = &state_;
  const uint32_t was = word->exchange(kWoken);
  if (was == kAsleepAndCounted) ++woken_up;
  if (was != kPrepared) FutexWake(word);
}

PlainThread::Census PlainThread::TakeCensus() {
  const int64_t sleeps = slept;
  return {.count = sleeps - woken_up, .sleeps = sleeps};
}

// A slot points to a record on the sleeper's stack. A reader swaps in `kInUse`
// and then puts the pointer back, and the sleeper leaves only by swapping out
// its own pointer. So sleepers share no lock, and nothing is allocated.

namespace {

using Slot = std::atomic<const BlockedThread*>;

constinit std::array<Slot, kBlockedThreadSlots> slots = {};
constinit thread_local pid_t own_tid = 0;

constexpr Waiter kNobody;
constexpr BlockedThread kInUse = {kNobody, WaitReason::kNone, nullptr};

// Null if the table is crowded. Consecutive ids get different cache lines.
Slot* Enter(const BlockedThread& self) {
  constexpr size_t kTries = 64;
  const size_t home = static_cast<size_t>(self.tid) * 9;
  for (size_t i = 0; i < kTries; ++i) {
    Slot& slot = slots[(home + i) % slots.size()];
    const BlockedThread* empty = nullptr;
    if (slot.compare_exchange_strong(empty, &self)) return &slot;
  }
  return nullptr;
}

void Leave(Slot& slot, const BlockedThread& self) {
  for (Backoff backoff;; backoff.Wait()) {
    const BlockedThread* own = &self;
    if (slot.compare_exchange_strong(own, nullptr)) return;
  }
}

}  // namespace

void SleepListed(BlockedThread self, absl::FunctionRef<void()> sleep) {
  if (self.reason == WaitReason::kNone) return sleep();
  if (own_tid == 0) own_tid = gettid();
  self.tid = own_tid;
  auto body = [&](const void* sp) {
    self.sp = sp;
    Slot* slot = Enter(self);
    sleep();
    if (slot != nullptr) Leave(*slot, self);
  };
  gort_call_suspended(&body, [](void* call, const void* sp) {
    (*static_cast<decltype(body)*>(call))(sp);
  });
}

void ForgetBlockedThreads() {
  own_tid = 0;
  for (Slot& slot : slots) {
    if (slot != nullptr) slot = nullptr;  // A write would copy the page.
  }
}

bool HoldsBlockedThread(size_t slot) { return slots[slot] != nullptr; }

void WithBlockedThread(size_t slot,
                       absl::FunctionRef<void(const BlockedThread&)> use) {
  const BlockedThread* thread = slots[slot];
  if (thread == nullptr || thread == &kInUse ||
      !slots[slot].compare_exchange_strong(thread, &kInUse)) {
    return;
  }
  use(*thread);
  slots[slot] = thread;
}

}  // namespace gort::internal
