#include "gort/internal/sched/spawn/locals.h"

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "gort/internal/base/process_state.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/internal/sched/wait/sema.h"

namespace gort::internal {
namespace {

struct ThreadLocals {
  ~ThreadLocals() { locals.DestroyAll(); }
  Locals locals;
};

}  // namespace

// A list that is searched while it is short, and has an index after that.
class Locals::Table {
 public:
  LocalSlot* Find(uint64_t key) const {
    if (!index_.empty()) {
      const auto found = index_.find(key);
      return found == index_.end() ? nullptr : found->second;
    }
    for (const auto& slot : list_.slots) {
      if (slot->key == key) return slot.get();
    }
    return nullptr;
  }

  void Add(const std::shared_ptr<LocalSlot>& added) {
    if (list_.Add(added)) {
      index_ = {};
      for (const auto& slot : list_.slots) index_[slot->key] = slot.get();
    } else if (!index_.empty()) {
      index_[added->key] = added.get();
    }
  }

  // Null if there is none left.
  std::shared_ptr<LocalSlot> TakeNewest() {
    if (list_.slots.empty()) return nullptr;
    std::shared_ptr<LocalSlot> slot = std::move(list_.slots.back());
    list_.slots.pop_back();
    index_.erase(slot->key);
    return slot;
  }

 private:
  LocalSlotList list_;
  std::unordered_map<uint64_t, LocalSlot*> index_;
};

LocalValue* Locals::Find(uint64_t key) const {
  const LocalSlot* slot = table_ == nullptr ? nullptr : table_->Find(key);
  return slot == nullptr ? nullptr : slot->value.load();
}

void Locals::Add(const std::shared_ptr<LocalSlot>& slot) {
  if (table_ == nullptr) table_ = new Table;
  table_->Add(slot);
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

void Locals::DestroyAll() {
  for (;;) {
    std::shared_ptr<LocalSlot> slot;
    LocalValue* value = nullptr;
    if (const RaceHidden hidden; table_ != nullptr) {
      slot = table_->TakeNewest();
      if (slot == nullptr) {
        delete std::exchange(table_, nullptr);
      } else {
        slot->destroyer = this;
        value = slot->value.exchange(nullptr);
      }
    }
    if (slot == nullptr) return;
    delete value;
  }
}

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
