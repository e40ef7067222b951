#include "gort/internal/sched/wait/plain_thread.h"

#include "gort/internal/base/os.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/preempt/pin.h"
#include "gort/internal/sched/wait/blocked_threads.h"

namespace gort::internal {
namespace {

// A goroutine often answers sooner than a futex could.
constexpr int kSpinsBeforeSleep = 64;

constinit thread_local PlainThread this_thread;

// Both only grow, and a sleeper's `woken_up` may come before its `slept`.
constinit std::atomic<int64_t> slept = 0;
constinit std::atomic<int64_t> woken_up = 0;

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
  if (ProcessIsExiting())
    BeginWaitAtExit(this_thread.reason_ == WaitReason::kSleep);
  bool woken = this_thread.AwaitWake(deadline);
  if (!woken && !withdraw()) woken = this_thread.AwaitWake(kNever);
  if (ProcessIsExiting()) EndWaitAtExit();
  Unpin(ThisThread());
  return woken;
}

bool PlainThread::AwaitWake(Nanos deadline) {
  for (int i = 0; i < kSpinsBeforeSleep && state_ != kWoken; ++i) CpuRelax();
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
  std::atomic<uint32_t>* const word = &state_;
  const uint32_t was = word->exchange(kWoken);
  if (was == kAsleepAndCounted) ++woken_up;
  if (was != kPrepared) FutexWake(word);
}

PlainThread::Census PlainThread::TakeCensus() {
  const int64_t sleeps = slept;
  return {.count = sleeps - woken_up, .sleeps = sleeps};
}

}  // namespace gort::internal
