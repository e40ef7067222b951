// Housekeeping that runs user code, such as trimming caches.

#ifndef GORT_INTERNAL_SCHED_SPAWN_BACKGROUND_TASK_H_
#define GORT_INTERNAL_SCHED_SPAWN_BACKGROUND_TASK_H_

#include <atomic>

namespace gort::internal {

// A global. It belongs to no bubble, and does not hold back a deadlock report.
class BackgroundTask {
 public:
  constexpr explicit BackgroundTask(void (*run)()) : run_(run) {}

  // Has it run once, within about a second, on a system goroutine. Does nothing
  // if it is already scheduled. Does not start the runtime, but waits for that.
  void Schedule();

  // For sysmon.
  static bool AnyScheduled();
  static void SpawnScheduled();

 private:
  void (*const run_)();
  std::atomic<bool> scheduled_ = false;
  BackgroundTask* next_ = nullptr;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_SPAWN_BACKGROUND_TASK_H_
