#include "gort/internal/sched/spawn/local_key.h"

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "gort/internal/base/process_state.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/sched/spawn/locals.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/sema.h"

namespace gort::internal {
namespace {

constinit std::atomic<uint64_t> last_key = 0;

// The caller may be that destructor itself.
void AwaitDestructor(LocalSlot& slot) {
  if (slot.destroyer == nullptr || slot.destroyer == &Locals::Current()) return;
  SemaWaiter node;
  if (SemaQueue queue(&slot); slot.destroyer != nullptr) {
    slot.awaited = true;
    queue.DropStaleWaiters();
    queue.PushBack(node);
    node.waiter =
        &PrepareToPark(WaitReason::kSemacquire, &slot, /*durable=*/InBubble());
  }
  if (node.waiter != nullptr) SemaPark(node);
}

}  // namespace

struct LocalKey::State {
  const uint64_t id = ++last_key;  // Unlike an address, it is never reused.
  SpinLock lock;
  LocalSlotList list;  // Under `lock`.
};

LocalKey::Value::~Value() {
  if (slot == nullptr) return;
  RaceRelease(slot);
  WakeList woken;
  SemaQueue queue(slot);
  slot->destroyer = nullptr;
  if (slot->awaited) queue.WakeAll(woken);
}

// A global's values are left alone at exit: their goroutines never end, and may
// still refer to them.
LocalKey::~LocalKey() {
  if (ProcessIsExiting()) return;
  std::vector<std::shared_ptr<LocalSlot>> slots;
  if (const RaceHidden hidden; State* state = state_.exchange(nullptr)) {
    slots = std::move(state->list.slots);
    delete state;
  }
  for (const std::shared_ptr<LocalSlot>& slot : slots) {
    LocalValue* value = nullptr;
    if (const RaceHidden hidden; true) value = slot->value.exchange(nullptr);
    if (value == nullptr) AwaitDestructor(*slot);
    RaceAcquire(slot.get());
    delete value;
  }
}

LocalKey::Value* LocalKey::Find() const {
  const RaceHidden hidden;
  const State* state = state_;
  if (state == nullptr) return nullptr;
  return static_cast<Value*>(Locals::Current().Find(state->id));
}

void LocalKey::Add(Value* value) const {
  const RaceHidden hidden;
  if (state_ == nullptr) {
    auto* made = new State;
    State* none = nullptr;
    if (!state_.compare_exchange_strong(none, made)) delete made;
  }
  State& state = *state_;
  auto slot = std::make_shared<LocalSlot>();
  slot->key = state.id;
  slot->value = value;
  value->slot = slot.get();
  Locals::Current().Add(slot);
  const SpinLockHolder hold(state.lock);
  state.list.Add(std::move(slot));
}

}  // namespace gort::internal
