#include "gort/internal/sched/spawn/background_task.h"

#include "gort/internal/base/race.h"
#include "gort/internal/sched/spawn/spawn.h"

namespace gort::internal {
namespace {

constinit std::atomic<BackgroundTask*> scheduled_tasks = nullptr;

}  // namespace

void BackgroundTask::Schedule() {
  const RaceHidden hidden;
  if (scheduled_ || scheduled_.exchange(true)) return;
  next_ = scheduled_tasks;
  while (!scheduled_tasks.compare_exchange_weak(next_, this)) {
  }
}

bool BackgroundTask::AnyScheduled() { return scheduled_tasks != nullptr; }

void BackgroundTask::SpawnScheduled() {
  static constexpr SpawnOptions kSystem = {.system = true};
  for (BackgroundTask* next = scheduled_tasks.exchange(nullptr);
       next != nullptr;) {
    BackgroundTask& task = *next;
    next = task.next_;
    task.scheduled_ = false;
    Spawn(task.run_, &kSystem);
  }
}

}  // namespace gort::internal
