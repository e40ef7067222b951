#include "gort/internal/process/deadlock.h"

#include <optional>

#include "gort/internal/base/process_state.h"
#include "gort/internal/report/report.h"
#include "gort/internal/sched/counts.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/wait/plain_thread.h"
#include "gort/internal/sched/wait/poller.h"

namespace gort::internal {
namespace {

// TSan has one of its own.
constexpr int kForeignHelperThreads = kRaceDetector ? 1 : 0;

struct Standstill {
  uint64_t wake_ups;
  int runtime_threads;
  PlainThread::Census parked;
  bool operator==(const Standstill&) const = default;
};

// After Main, goroutines that are or become runnable can wake nobody.
std::optional<Standstill> ObserveStandstill() {
  const SchedulerLock lock;
  if (sched.awake > 0 || EarliestTimer() != kNever ||
      (!sched.stopped && (sched.HasSharedWork() || AnyPollWaiters()))) {
    return std::nullopt;
  }
  return Standstill{sched.wake_ups, sched.threads + sched.service_threads,
                    PlainThread::TakeCensus()};
}

// Any thread that is neither the runtime's nor parked might yet wake someone.
// One that is starting or ending counts as such, which errs on the safe side.
bool IsDeadlocked() {
  if (main_state == MainState::kUnused) return false;
  const std::optional<Standstill> before = ObserveStandstill();
  return before.has_value() &&
         ProcessThreadCount() == before->runtime_threads +
                                     before->parked.count +
                                     kForeignHelperThreads &&
         ObserveStandstill() == before;
}

}  // namespace

void CheckForDeadlock() {
  if (!IsDeadlocked()) return;
  const MainState state = main_state;
  const char* text = "all goroutines are asleep - deadlock!";
  if (state == MainState::kReturned) {
    text =
        "a thread waits after Main has returned, when no goroutine runs - "
        "deadlock!";
  } else if (state == MainState::kGoexited && CountGoroutines() == 0) {
    text = "no goroutines (main called runtime.Goexit) - deadlock!";
  }
  ReportDeadlock(text);
}

}  // namespace gort::internal
