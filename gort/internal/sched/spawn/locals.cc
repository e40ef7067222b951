#include "gort/internal/sched/spawn/locals.h"

#include <cstdint>
#include <memory>
#include <unordered_map>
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

}  // namespace gort::internal
