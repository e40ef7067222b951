#include <optional>

#include "gort/internal/base/process_state.h"
#include "gort/internal/process/lifecycle.h"
#include "gort/internal/report/report.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/wait/plain_thread.h"
#include "gort/internal/sched/wait/poller.h"

namespace gort::internal {
namespace {

// TSan starts a thread of its own.
constexpr int kSanitizerThreads = kRaceDetector ? 1 : 0;

// A moment at which no goroutine runs, is runnable, or waits for a timer or a
// socket.
struct Standstill {
  uint64_t wake_ups;
  int runtime_threads;
  PlainThread::Census parked;
  bool operator==(const Standstill&) const = default;
};

std::optional<Standstill> ObserveStandstill() {
  const SchedulerLock lock;
  if (sched.stopped || sched.awake > 0 || EarliestTimer() != kNever ||
      sched.HasSharedWork() || AnyPollWaiters()) {
    return std::nullopt;
  }
  return Standstill{sched.wake_ups, sched.threads + sched.service_threads,
                    PlainThread::TakeCensus()};
}

// Any thread that is neither the runtime's nor parked might yet wake someone.
// One that is starting or ending counts as such, which errs on the safe side.
// The kernel's count cannot be taken under the lock, so it is taken between two
// observations. If those are equal, no P was taken and no thread parked or woke
// in between, and so all three describe one state.
bool IsDeadlocked() {
  if (main_state == MainState::kUnused) return false;
  const std::optional<Standstill> before = ObserveStandstill();
  return before.has_value() &&
         ProcessThreadCount() == before->runtime_threads +
                                     before->parked.count + kSanitizerThreads &&
         ObserveStandstill() == before;
}

}  // namespace

void CheckForDeadlock() {
  if (!IsDeadlocked()) return;
  ReportDeadlock(main_state == MainState::kGoexited && CountGoroutines() == 0
                     ? "no goroutines (main called runtime.Goexit) - deadlock!"
                     : "all goroutines are asleep - deadlock!");
}

}  // namespace gort::internal
