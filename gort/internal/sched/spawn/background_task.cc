#include "gort/internal/sched/spawn/background_task.h"

#include "gort/internal/base/race.h"
#include "gort/internal/sched/spawn/spawn.h"

namespace gort::internal {
namespace {

constinit std::atomic<BackgroundTask*> scheduled_chores = nullptr;

}  // namespace

void BackgroundTask::Schedule() {
  const RaceHidden hidden;
  if (scheduled_ || scheduled_.exchange(true)) return;
  next_ = scheduled_chores;
  while (!scheduled_chores.compare_exchange_weak(next_, this)) {
  }
}

bool BackgroundTask::AnyScheduled() { return scheduled_chores != nullptr; }

void BackgroundTask::SpawnScheduled() {
  static constexpr SpawnOptions kSystem = {.system = true};
  for (BackgroundTask* next = scheduled_chores.exchange(nullptr);
       next != nullptr;) {
    BackgroundTask& chore = *next;
    next = chore.next_;
    chore.scheduled_ = false;
    Spawn(chore.run_, &kSystem);
  }
}

}  // namespace gort::internal
