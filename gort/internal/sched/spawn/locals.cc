// Both owners hold a value's slot, and take the value out of it by an exchange,
// so neither needs the other to be alive. The empty slot stays with the other
// owner until its list has doubled. A GoroutineLocal that loses the exchange
// waits for the value's destructor, which may use the object that it is in.

#include "gort/internal/sched/spawn/locals.h"

#include <algorithm>
#include <cstddef>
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

struct Slot {
  bool IsSpent() const { return value == nullptr && destroyer == nullptr; }

  void EndDestruction() {
    WakeList woken;
    SemaQueue queue(this);
    destroyer = nullptr;
    if (awaited) queue.WakeAll(woken);
  }

  void AwaitDestruction() {
    if (destroyer == nullptr || destroyer == &Locals::Current()) return;
    SemaWaiter node;
    if (SemaQueue queue(this); destroyer != nullptr) {
      awaited = true;
      queue.DropStaleWaiters();
      queue.PushBack(node);
      node.waiter = &PrepareToPark(WaitReason::kSemacquire, this,
                                   /*durable=*/InBubble());
    }
    if (node.waiter != nullptr) SemaPark(node);
  }

  uint64_t key = 0;
  std::atomic<LocalValue*> value = nullptr;
  // The goroutine's side, from before its exchange until the value is gone.
  std::atomic<const Locals*> destroyer = nullptr;
  bool awaited = false;  // Guarded by its SemaQueue.
};

constexpr size_t kFewSlots = 8;

// Oldest first.
struct SlotList {
  // Returns whether it dropped the empty ones, which takes amortized constant
  // time.
  bool Add(std::shared_ptr<Slot> slot) {
    const bool sweep = slots.size() >= sweep_at;
    if (sweep) {
      std::erase_if(slots, [](const auto& s) { return s->IsSpent(); });
      sweep_at = std::max(kFewSlots, 2 * slots.size());
    }
    slots.push_back(std::move(slot));
    return sweep;
  }

  std::vector<std::shared_ptr<Slot>> slots;
  size_t sweep_at = kFewSlots;
};

struct ThreadLocals {
  ~ThreadLocals() { locals.DestroyAll(); }
  Locals locals;
};

constinit std::atomic<uint64_t> last_key = 0;

}  // namespace

struct LocalKey::State {
  const uint64_t id = ++last_key;  // Unlike an address, it is never reused.
  SpinLock lock;
  SlotList list;  // Under `lock`.
};

// A list that is searched while it is short, and has an index after that.
class Locals::Table {
 public:
  Slot* Find(uint64_t key) const {
    if (!index_.empty()) {
      const auto found = index_.find(key);
      return found == index_.end() ? nullptr : found->second;
    }
    for (const auto& slot : list_.slots) {
      if (slot->key == key) return slot.get();
    }
    return nullptr;
  }

  void Add(const std::shared_ptr<Slot>& added) {
    if (list_.Add(added)) {
      index_ = {};
      for (const auto& slot : list_.slots) index_[slot->key] = slot.get();
    } else if (!index_.empty()) {
      index_[added->key] = added.get();
    }
  }

  // Null if there is none left.
  std::shared_ptr<Slot> TakeNewest() {
    if (list_.slots.empty()) return nullptr;
    std::shared_ptr<Slot> slot = std::move(list_.slots.back());
    list_.slots.pop_back();
    index_.erase(slot->key);
    return slot;
  }

 private:
  SlotList list_;
  std::unordered_map<uint64_t, Slot*> index_;
};

// A global's values are left alone at exit: their goroutines never end, and may
// still refer to them.
LocalKey::~LocalKey() {
  if (ProcessIsExiting()) return;
  std::vector<std::shared_ptr<Slot>> slots;
  if (const RaceHidden hidden; State* state = state_.exchange(nullptr)) {
    slots = std::move(state->list.slots);
    delete state;
  }
  for (const std::shared_ptr<Slot>& slot : slots) {
    LocalValue* value = nullptr;
    if (const RaceHidden hidden; true) value = slot->value.exchange(nullptr);
    if (value == nullptr) slot->AwaitDestruction();
    delete value;
  }
}

LocalValue* LocalKey::Find() const {
  const RaceHidden hidden;
  const State* state = state_;
  const Locals::Table* table = Locals::Current().table_;
  if (state == nullptr || table == nullptr) return nullptr;
  const Slot* slot = table->Find(state->id);
  return slot == nullptr ? nullptr : slot->value.load();
}

void LocalKey::Add(LocalValue* value) const {
  const RaceHidden hidden;
  if (state_ == nullptr) {
    auto* made = new State;
    State* none = nullptr;
    if (!state_.compare_exchange_strong(none, made)) delete made;
  }
  State& state = *state_;
  auto slot = std::make_shared<Slot>();
  slot->key = state.id;
  slot->value = value;
  Locals& locals = Locals::Current();
  if (locals.table_ == nullptr) locals.table_ = new Locals::Table;
  locals.table_->Add(slot);
  const SpinLockHolder hold(state.lock);
  state.list.Add(std::move(slot));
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
    std::shared_ptr<Slot> slot;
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
    slot->EndDestruction();
  }
}

}  // namespace gort::internal
