#include "gort/sync/internal/map_core.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <vector>

#include "gort/internal/base/chaos.h"
#include "gort/internal/base/process_state.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/hazard.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/sync/internal/lock_word.h"

namespace gort::internal {
namespace {

constexpr size_t kSmallestTable = 4;
constexpr int kSliceBits = 5;  // A slice spans 32 slots.

// Orders a bubble's insertions, and before them those of any one thread.
[[gnu::noinline]] uint64_t NextSeniority() {
  static constinit std::atomic<uint64_t> in_bubbles = uint64_t{1} << 63;
  static constinit thread_local uint64_t outside = 0;
  return InBubble() ? in_bubbles.fetch_add(1) : ++outside;
}

bool IsSenior(const MapEntry* a, const MapEntry* b) {
  RaceHidden hidden;
  return a->seniority < b->seniority;
}

// If every Range began at hash 0, those that each delete a key and stop would
// all walk over the same growing gap. A bubble sorts the entries anyway.
uint64_t FirstHashOfRange() {
  return InBubble() ? 0 : uint64_t{RandomBelow(~uint32_t{0})} << 32;
}

}  // namespace

// At most half full.
MapCore::Table* MapCore::Table::Make(size_t entries) {
  const size_t slots = std::bit_ceil(std::max(kSmallestTable, 2 * entries));
  Table* const table =
      ::new (::operator new(sizeof(Table) + slots * sizeof(Slot))) Table;
  table->mask = slots - 1;
  table->shift = 64 - std::countr_zero(slots);
  std::uninitialized_value_construct_n(&table->At(0), slots);
  return table;
}

// Returns whether it took a slot that was never used.
bool MapCore::Table::Place(uint64_t hash, MapEntry& entry) {
  for (size_t index = Home(hash);; ++index) {
    Slot& slot = At(index);
    const uint64_t present = slot.hash.load();
    if (present != 0 && (present != hash || slot.entry.load() != nullptr)) {
      continue;
    }
    // Release: pairs with readers' loads. The unlocking that follows is the
    // fence which orders them before the writer's later reads.
    slot.hash.store(hash, std::memory_order_release);
    slot.entry.store(&entry, std::memory_order_release);
    return present == 0;
  }
}

// Appends the entries whose hashes lie from `first` to `last`.
void MapCore::Table::AppendRange(uint64_t first, uint64_t last,
                                 std::vector<const MapEntry*>& entries) {
  for (size_t index = Home(first);; ++index) {
    const uint64_t hash = At(index).hash.load();
    if (hash == 0 && index >= Home(last)) return;
    // The walk may wrap around: take an entry only on the lap of its home.
    if (hash == 0 || hash < first || hash > last || index - Home(hash) > mask) {
      continue;
    }
    if (const MapEntry* entry = At(index).entry.load())
      entries.push_back(entry);
  }
}

void MapCore::Shard::NoteChange() {
  // Release: pairs with the loads in `AppendSlice` and `SliceIsFresh`.
  version.store(version.load() + 1, std::memory_order_release);
}

MapCore::Writer::Writer(MapCore& map, uint64_t hash)
    : map_(map),
      hash_(hash),
      shard_(map.shards_[ShardOf(hash)]),
      table_(map.tables_[ShardOf(hash)]),
      hold_(std::in_place, shard_.lock) {}

MapCore::Writer::~Writer() {
  hold_.reset();  // The last touch of the map.
  ChaosPoint();
  if (old_table_ != nullptr) Retire(*old_table_);
  if (old_entry_ != nullptr) Retire(*old_entry_);
}

void MapCore::Writer::Insert(MapEntry& entry) {
  RaceHidden hidden;
  const Table* const table = table_.load();
  if (table == nullptr || shard_.used_slots >= (table->mask + 1) / 4 * 3) {
    Rebuild();
  }
  entry.region = RegionOf(&map_, hash_);
  entry.seniority = NextSeniority();
  RaceRelease(&entry);
  if (table_.load()->Place(hash_, entry)) ++shard_.used_slots;
  ++shard_.entries;
}

void MapCore::Writer::Replace(const Probe& at, MapEntry& entry) {
  RaceHidden hidden;
  old_entry_ = at.slot().entry.load();
  entry.region = old_entry_->region;
  entry.seniority = old_entry_->seniority;
  RaceRelease(&entry);
  at.slot().entry.store(&entry);
  shard_.NoteChange();
}

void MapCore::Writer::Erase(const Probe& at) {
  RaceHidden hidden;
  RaceRelease(&table_);
  old_entry_ = at.slot().entry.exchange(nullptr);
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

// A reader of the old table may go on to load an entry that has since been
// removed from the new one. It is safe: the reader's slot has named the entry's
// region since before that removal.
void MapCore::Writer::Rebuild() {
  Table* const table = Table::Make(shard_.entries + 1);
  table->region = RegionOf(&map_);
  old_table_ = table_.load();
  for (size_t i = 0; old_table_ != nullptr && i <= old_table_->mask; ++i) {
    const Slot& slot = old_table_->At(i);
    if (MapEntry* entry = slot.entry.load())
      table->Place(slot.hash.load(), *entry);
  }
  ChaosPoint();
  table_.store(table);
  shard_.used_slots = shard_.entries;
}

MapCore::Cursor::Cursor(const MapCore& map)
    : map_(map), from_(FirstHashOfRange()), last_(from_ - 1) {}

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
  shard_ = &map_.shards_[ShardOf(from_)];
  version_ = shard_->version.load();
  Table* const table = map_.TableOf(from_);
  const int shift =
      table == nullptr ? 64 : std::min(64, table->shift + kSliceBits);
  uint64_t last = from_ | ((uint64_t{1} << (shift - kShardBits)) - 1);
  done_ = last - from_ >= last_ - from_;  // Distances, since hashes wrap.
  if (done_) last = last_;
  if (table != nullptr) table->AppendRange(from_, last, slice_);
  may_repeat_ |= !SliceIsFresh();
  RaceAcquire(&map_.tables_[ShardOf(from_)]);  // As in Probe.
  from_ = last + 1;
}

bool MapCore::Cursor::SliceIsFresh() const {
  RaceHidden hidden;
  return shard_ != nullptr && shard_->version.load() == version_;
}

MapCore::~MapCore() {
  Tables tables;
  for (size_t i = 0; i < kShards; ++i) {
    // The last user may have seen a write that has yet to return.
    if (!ProcessIsExiting()) const LockWordHolder pass(shards_[i].lock);
    RaceHidden hidden;
    tables[i] = tables_[i].exchange(nullptr);
  }
  Dispose(tables, [](Reclaimable& object) {
    object.BeginUse();
    RaceAcquire(&object.next);
    delete &object;
  });
}

void MapCore::Clear() {
  Tables tables;
  {
    RaceHidden hidden;
    std::array<std::optional<LockWordHolder>, kShards> holds;
    for (size_t i = 0; i < kShards; ++i) {
      holds[i].emplace(shards_[i].lock);
      RaceRelease(&tables_[i]);
    }
    clearing_.store(true);
    for (size_t i = 0; i < kShards; ++i) {
      ChaosPoint();
      tables[i] = tables_[i].exchange(nullptr);
      shards_[i].entries = shards_[i].used_slots = 0;
      shards_[i].NoteChange();
    }
    clearing_.store(false);
  }
  Dispose(tables, Retire);
}

// Passes `tables`, which are unlinked, and their entries to `dispose`.
void MapCore::Dispose(const Tables& tables, void (*dispose)(Reclaimable&)) {
  std::vector<MapEntry*> in_bubble;
  for (Table* const table : tables) {
    if (table == nullptr) continue;
    size_t slots;
    if (RaceHidden hidden; true) slots = table->mask + 1;
    for (size_t i = 0; i < slots; ++i) {
      MapEntry* entry;
      if (RaceHidden hidden; true) entry = table->At(i).entry.load();
      if (entry == nullptr) continue;
      InBubble() ? in_bubble.push_back(entry) : dispose(*entry);
    }
    dispose(*table);
  }
  std::sort(in_bubble.begin(), in_bubble.end(), IsSenior);
  for (MapEntry* const entry : in_bubble) dispose(*entry);
}

}  // namespace gort::internal
