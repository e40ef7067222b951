// Each value has an entry, which is on two lists: its key's and its owner's.
// One lock guards all those lists. It is never held across an allocation or a
// value's destructor.
//
// The entries live in their owner's hash table. Only the owner touches that, so
// a lookup takes no lock.
//
// If the owner ends first, it takes the entry off its own list, destroys the
// value, and only then takes the entry off the key's list. So a key that ends
// meanwhile finds an entry with no value, and waits for that entry to go.
//
// If the key ends first, it takes the value, but cannot free an entry in
// another goroutine's table. It moves the empty entry to the front of the
// owner's list, and the owner frees it when it next adds a value, or ends.

#include "gort/internal/sched/spawn/locals.h"

#include <pthread.h>

#include <unordered_map>
#include <utility>

#include "gort/internal/base/process_state.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {

struct LocalTable {
  struct Link {
    ListLinks<Link> links;
  };
  struct Entry : Link, LocalKey::Link {
    uint64_t key_id = 0;
    const LocalKey* key = nullptr;  // Null once it is off the key's list.
    LocalTable* table = nullptr;
    LocalKey::Value* value = nullptr;
  };

  Entry* front() const { return static_cast<Entry*>(newest_first.front()); }

  std::unordered_map<uint64_t, Entry> by_key_id;
  List<Link> newest_first;
};

namespace {

using Entry = LocalTable::Entry;

constinit SpinLock lock;
constinit std::atomic<uint64_t> last_key_id = 0;

constinit thread_local Locals thread_locals;

// Null if the caller has no values. Unlike Locals::Current, it never allocates.
LocalTable* TableOfCaller() {
  const Goroutine* self = ThisThread().goroutine;
  if (self == nullptr) return thread_locals.table;
  const GoroutineExtras* extras = self->extras;
  return extras == nullptr ? nullptr : extras->locals.table;
}

// A plain thread's values are destroyed in their turn among its thread_locals.
// But a later thread_local's destructor may make more. A pthread key's
// destructor, which runs after all of those, sees to them.
void DestroyAtThreadEnd() {
  struct AtEnd {
    ~AtEnd() { thread_locals.DestroyAll(); }
  };
  [[maybe_unused]] static thread_local const AtEnd at_end;
  static pthread_key_t key;
  static const int error =
      pthread_key_create(&key, [](void*) { thread_locals.DestroyAll(); });
  if (error == 0) pthread_setspecific(key, &thread_locals);
}

}  // namespace

Locals& Locals::Current() {
  Goroutine* self = ThisThread().goroutine;
  if (self == nullptr) return thread_locals;
  const RaceHidden hidden;
  if (self->extras == nullptr) self->extras = new GoroutineExtras;
  return self->extras.load()->locals;
}

void Locals::DestroyAll() {
  RaceHide();
  while (table != nullptr && !table->by_key_id.empty()) {
    lock.Lock();
    Entry& entry = *table->front();
    table->newest_first.Remove(entry);
    const LocalKey::Value* value = std::exchange(entry.value, nullptr);
    lock.Unlock();
    // The destructor may make a new value for the same key.
    const auto keeps_entry = table->by_key_id.extract(entry.key_id);
    RaceShow();
    delete value;
    RaceHide();
    Waiter* waiter = nullptr;
    if (const SpinLockHolder hold(lock); entry.key != nullptr) {
      RaceRelease(entry.key);
      entry.key->values_.Remove(entry);
      waiter = std::exchange(entry.key->destructor_, nullptr);
    }
    if (waiter != nullptr) Ready(*waiter);
  }
  delete std::exchange(table, nullptr);
  RaceShow();
}

void LocalKey::Disown() {
  while (Link* link = values_.PopFront()) {
    static_cast<Entry*>(link)->key = nullptr;
  }
}

LocalKey::~LocalKey() {
  // Only a failed bubble withdraws the wait, and the key then never finishes.
  const auto withdraw = [this] {
    const SpinLockHolder hold(lock);
    Disown();
    return std::exchange(destructor_, nullptr) != nullptr;
  };
  if (const RaceHidden hidden; id_ == 0) return;
  for (;;) {
    lock.Lock();
    // At exit, goroutines are stopped wherever they are, and may go on to use
    // their values.
    if (ProcessIsExiting()) Disown();
    auto* entry = static_cast<Entry*>(values_.front());
    if (entry == nullptr) break;
    // If it is the caller that is destroying the value, it would wait for
    // itself.
    if (entry->value == nullptr && entry->table != TableOfCaller()) {
      destructor_ =
          &PrepareToPark(WaitReason::kSemacquire, this, /*durable=*/InBubble());
      lock.Unlock();
      Park(withdraw);
      continue;
    }
    values_.Remove(*entry);
    entry->key = nullptr;
    const Value* value = std::exchange(entry->value, nullptr);
    List<LocalTable::Link>& owners = entry->table->newest_first;
    if (owners.Remove(*entry)) owners.PushFront(*entry);
    lock.Unlock();
    delete value;
  }
  lock.Unlock();
  RaceAcquire(this);
}

LocalKey::Value* LocalKey::Find() const {
  const RaceHidden hidden;
  const LocalTable* table = TableOfCaller();
  if (table == nullptr) return nullptr;
  const auto found = table->by_key_id.find(id_);
  return found == table->by_key_id.end() ? nullptr : found->second.value;
}

void LocalKey::Add(Value* value) const {
  const RaceHidden hidden;
  LocalTable*& table = Locals::Current().table;
  if (table == nullptr) {
    table = new LocalTable;
    if (ThisThread().goroutine == nullptr) DestroyAtThreadEnd();
  }
  if (uint64_t none = 0; id_ == 0)
    id_.compare_exchange_strong(none, ++last_key_id);
  // It is there already if ~LocalKey has emptied it, and is what calls us.
  Entry& entry = table->by_key_id[id_];
  List<LocalTable::Link> emptied;
  if (const SpinLockHolder hold(lock); true) {
    table->newest_first.Remove(entry);
    while (table->front() != nullptr && table->front()->value == nullptr) {
      emptied.PushBack(*table->newest_first.PopFront());
    }
    entry = {{}, {}, id_, this, table, value};
    table->newest_first.PushFront(entry);
    values_.PushBack(entry);
  }
  while (LocalTable::Link* link = emptied.PopFront()) {
    table->by_key_id.erase(uint64_t{static_cast<Entry*>(link)->key_id});
  }
}

}  // namespace gort::internal
