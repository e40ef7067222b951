#include "gort/sync/internal/map_core.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "gort/internal/base/chaos.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/sync/internal/lock_word.h"
#include "gort/sync/internal/read_section.h"

namespace gort::internal {
namespace {

constexpr size_t kSmallestTable = 8;
constexpr int kSliceBits = 5;  // A slice spans 32 slots.
// A writer looks after its shard's garbage once in this many retirements.
constexpr uint32_t kCollectEvery = 16;

// Marks the slot of an erased entry. Never destroyed, as maps may outlive it.
constinit union Tombstone {
  constexpr Tombstone() : entry() {}
  ~Tombstone() {}
  MapEntry entry;
} tombstone;

bool IsLive(const MapEntry* entry) {
  return entry != nullptr && entry != &tombstone.entry;
}

// Orders a bubble's insertions, and before them those of any one thread.
[[gnu::noinline]] uint64_t NextSeniority() {
  static constinit std::atomic<uint64_t> in_bubbles = uint64_t{1} << 63;
  static constinit thread_local uint64_t outside = 0;
  return InBubble() ? in_bubbles.fetch_add(1) : ++outside;
}

bool IsSenior(const MapNode* a, const MapNode* b) {
  return a->seniority < b->seniority;
}

void Push(MapNode*& list, MapNode& node) {
  node.next_retired = std::exchange(list, &node);
}

MapNode* Pop(MapNode*& list) {
  RaceHidden hidden;
  return list == nullptr ? nullptr : std::exchange(list, list->next_retired);
}

void MoveAll(MapNode*& from, MapNode*& to) {
  if (to == nullptr) to = std::exchange(from, nullptr);
  while (MapNode* const node = Pop(from)) Push(to, *node);
}

void SortBySeniority(MapNode*& list) {
  RaceHidden hidden;
  std::vector<MapNode*> nodes;
  while (MapNode* const node = Pop(list)) nodes.push_back(node);
  std::sort(nodes.rbegin(), nodes.rend(), IsSenior);
  for (MapNode* const node : nodes) Push(list, *node);
}

// Repeats `age` as far as readers allow, and returns its last result. It takes
// two scans: the first may only clear the way for what was retired later.
template <typename Age>
bool AgeFully(Age age) {
  bool left = age();
  for (int scans = 0; left && scans < 2; ++scans) {
    ReadSection::Scan();
    left = age();
  }
  return left;
}

// Runs user code: hold no lock.
void Destroy(MapNode* list) {
  if (InBubble()) SortBySeniority(list);
  while (MapNode* const node = Pop(list)) {
    RaceAcquire(node);
    RaceAcquire(&node->next_retired);
    delete node;
  }
}

}  // namespace

// At most a third full.
MapCore::Table* MapCore::Table::Make(size_t entries) {
  const size_t slots = std::bit_ceil(std::max(kSmallestTable, 3 * entries));
  Table* const table =
      ::new (::operator new(sizeof(Table) + slots * sizeof(Slot))) Table;
  table->mask = slots - 1;
  table->shift = 64 - std::countr_zero(slots);
  std::uninitialized_value_construct_n(&table->At(0), slots);
  return table;
}

// Returns whether it took a slot that was never used.
bool MapCore::Table::Place(MapEntry& entry) {
  for (size_t index = Home(entry.hash);; ++index) {
    const MapEntry* const present = At(index).load();
    if (IsLive(present)) continue;
    At(index).store(&entry);
    return present == nullptr;
  }
}

// Appends the entries whose hashes lie from `first` to `last`.
void MapCore::Table::AppendRange(uint64_t first, uint64_t last,
                                 std::vector<const MapEntry*>& entries) {
  for (size_t index = Home(first);; ++index) {
    const MapEntry* const entry = At(index).load();
    if (entry == nullptr && index >= Home(last)) return;
    // The walk may wrap around: take an entry only on the lap of its home.
    if (IsLive(entry) && first <= entry->hash && entry->hash <= last &&
        index - Home(entry->hash) <= mask) {
      entries.push_back(entry);
    }
  }
}

void MapCore::Shard::Retire(MapNode& node) {
  Push(retired, node);
  ++retirements;
}

void MapCore::Shard::NoteChange() {
  // Release: pairs with the loads in `AppendSlice` and `SliceIsFresh`.
  version.store(version.load() + 1, std::memory_order_release);
}

// Moves what no reader can see to `garbage`. Returns whether anything is left.
bool MapCore::Shard::Age(MapNode*& garbage) {
  if (ReadSection::AllLeftSince(stamp)) MoveAll(aging, garbage);
  if (aging == nullptr && retired != nullptr) {
    aging = std::exchange(retired, nullptr);
    stamp = ReadSection::Stamp();
  }
  return aging != nullptr;
}

MapCore::Writer::Writer(MapCore& map, uint64_t hash)
    : map_(map),
      hash_(hash),
      shard_(map.shards_[ShardOf(hash)]),
      table_(map.tables_[ShardOf(hash)]),
      hold_(std::in_place, shard_.lock) {}

MapCore::Writer::~Writer() {
  MapNode* garbage = nullptr;
  bool collect = false;
  {
    RaceHidden hidden;
    if (InBubble()) {
      // At once, so that no clock decides when destructors run.
      AgeFully([&] { return shard_.Age(garbage); });
    } else if (shard_.retired != nullptr) {
      map_.RequestSweep();
      collect = shard_.retirements >= kCollectEvery;
    }
    if (collect) {
      shard_.retirements = 0;
      shard_.Age(garbage);
    }
    hold_.reset();  // The last touch of the map.
  }
  if (collect) ReadSection::ScanIfDue();
  if (garbage != nullptr) Destroy(garbage);
}

void MapCore::Writer::Insert(MapEntry& entry) {
  RaceHidden hidden;
  const Table* const table = table_.load();
  if (table == nullptr || shard_.occupied > table->mask / 2) Rebuild();
  entry.hash = hash_;
  entry.seniority = NextSeniority();
  RaceRelease(&entry);
  if (table_.load()->Place(entry)) ++shard_.occupied;
  ++shard_.entries;
}

void MapCore::Writer::Replace(const Probe& at, MapEntry& entry) {
  RaceHidden hidden;
  MapEntry& old = *at.slot().load();
  entry.hash = hash_;
  entry.seniority = old.seniority;
  RaceRelease(&entry);
  at.slot().store(&entry);
  ChaosPoint();
  shard_.Retire(old);
  shard_.NoteChange();
}

void MapCore::Writer::Erase(const Probe& at) {
  RaceHidden hidden;
  MapEntry& old = *at.slot().load();
  RaceRelease(&table_);
  at.slot().store(&tombstone.entry);
  ChaosPoint();
  shard_.Retire(old);
  shard_.NoteChange();
  --shard_.entries;
  if (shard_.entries < table_.load()->mask / 16) {
    try {
      Rebuild();
    } catch (const std::bad_alloc&) {
      // The larger table serves as well.
    }
  }
}

void MapCore::Writer::NoteChange() {
  RaceHidden hidden;
  shard_.NoteChange();
}

void MapCore::Writer::Rebuild() {
  Table* const table = Table::Make(shard_.entries + 1);
  Table* const old = table_.load();
  for (size_t i = 0; old != nullptr && i <= old->mask; ++i) {
    MapEntry* const entry = old->At(i).load();
    if (IsLive(entry)) table->Place(*entry);
  }
  ChaosPoint();
  table_.store(table);
  shard_.occupied = shard_.entries;
  if (old != nullptr) shard_.Retire(*old);
}

const std::vector<const MapEntry*>& MapCore::Cursor::NextSlice() {
  RaceHidden hidden;
  slice_.clear();
  may_repeat_ = false;
  if (InBubble()) {
    while (!done()) AppendSlice();
    std::sort(slice_.begin(), slice_.end(), IsSenior);
    shard_ = nullptr;
  } else {
    while (!done() && slice_.empty()) AppendSlice();
  }
  return slice_;
}

// Appends the entries from `from_` to the end of its slice of one table.
void MapCore::Cursor::AppendSlice() {
  const uint64_t from = *from_;
  shard_ = &map_.shards_[ShardOf(from)];
  version_ = shard_->version.load();
  Table* const table = map_.tables_[ShardOf(from)].load();
  const int shift =
      table == nullptr ? 64 : std::min(64, table->shift + kSliceBits);
  const uint64_t last = from | ((uint64_t{1} << (shift - kShardBits)) - 1);
  from_ = last + 1;
  if (*from_ == 0) from_.reset();
  if (table != nullptr) table->AppendRange(from, last, slice_);
  may_repeat_ |= !SliceIsFresh();
  RaceAcquire(&map_.tables_[ShardOf(from)]);  // As in Probe.
}

bool MapCore::Cursor::SliceIsFresh() const {
  RaceHidden hidden;
  return shard_ != nullptr && shard_->version.load() == version_;
}

MapCore::~MapCore() {
  // The last user may have seen a write that has yet to return.
  if (!ProcessIsExiting()) {
    const LockWordHolder no_clear(clearing_);
    for (Shard& shard : shards_) LockWordHolder pass(shard.lock);
  }
  CancelSweep();
  MapNode* garbage = nullptr;
  for (size_t i = 0; i < kShards; ++i) {
    RaceHidden hidden;
    RetireTable(i);
    MoveAll(shards_[i].retired, garbage);
    MoveAll(shards_[i].aging, garbage);
  }
  Destroy(garbage);
}

void MapCore::Clear() {
  MapNode* garbage = nullptr;
  {
    const LockWordHolder clear(clearing_);
    for (size_t i = 0; i < kShards; ++i) {
      RaceHidden hidden;
      LockWordHolder hold(shards_[i].lock);
      RaceRelease(&tables_[i]);
      RetireTable(i);
    }
    garbage = Collect();
  }
  Destroy(garbage);
}

// Empties a locked shard.
void MapCore::RetireTable(size_t shard) {
  Table* const table = tables_[shard].exchange(nullptr);
  if (table == nullptr) return;
  for (size_t i = 0; i <= table->mask; ++i) {
    MapEntry* const entry = table->At(i).load();
    if (IsLive(entry)) shards_[shard].Retire(*entry);
  }
  shards_[shard].Retire(*table);
  shards_[shard].entries = shards_[shard].occupied = 0;
  shards_[shard].NoteChange();
}

// Returns what the shards have retired, as far as readers allow.
MapNode* MapCore::Collect() {
  MapNode* garbage = nullptr;
  const bool left = AgeFully([&] {
    bool any = false;
    for (Shard& shard : shards_) {
      RaceHidden hidden;
      LockWordHolder hold(shard.lock);
      any |= shard.Age(garbage);
    }
    return any;
  });
  if (left && !InBubble()) RequestSweep();
  return garbage;
}

void MapCore::Sweep() { Destroy(Collect()); }

}  // namespace gort::internal
