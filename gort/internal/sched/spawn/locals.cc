#include "gort/internal/sched/spawn/locals.h"

#include <utility>

#include "gort/internal/base/race.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/goroutine.h"

namespace gort::internal {
namespace {

struct ThreadLocals {
  ~ThreadLocals() { locals.DestroyAll(); }
  Locals locals;
};

constinit std::atomic<uint64_t> last_key = 0;

}  // namespace

uint64_t LocalKey::id() const {
  const RaceHidden hidden;
  if (id_ == 0) {
    uint64_t unset = 0;
    id_.compare_exchange_strong(unset, ++last_key);
  }
  return id_;
}

Locals& Locals::Current() {
  Goroutine* goroutine = ThisThread().goroutine;
  if (goroutine == nullptr) {
    static thread_local ThreadLocals of_thread;
    return of_thread.locals;
  }
  const RaceHidden hidden;
  if (goroutine->extras == nullptr) goroutine->extras = new GoroutineExtras;
  return goroutine->extras.load()->locals;
}

LocalValue* Locals::Find(const LocalKey& key) const {
  const uint64_t id = key.id();
  LocalValue* value = newest_;
  while (value != nullptr && value->key != id) value = value->next;
  return value;
}

void Locals::Add(const LocalKey& key, LocalValue* value) {
  value->key = key.id();
  value->next = std::exchange(newest_, value);
}

void Locals::DestroyAll() {
  while (newest_ != nullptr) delete std::exchange(newest_, newest_->next);
}

}  // namespace gort::internal
