// The part of Map that does not depend on its types.
//
// Keys hash to shards. A shard is an open-addressed table of pointers to
// entries, with a lock for writers. Readers take none: a writer
// replaces a whole entry or a whole table, and retires the old one until every
// ReadSection that could have seen it has ended. Within one table an entry
// never moves, and a slot never becomes empty again.

#ifndef GORT_SYNC_INTERNAL_MAP_CORE_H_
#define GORT_SYNC_INTERNAL_MAP_CORE_H_

#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "gort/internal/base/arch.h"
#include "gort/internal/base/race.h"
#include "gort/sync/internal/lock_word.h"
#include "gort/sync/internal/sweepable.h"

namespace gort::internal {

// An entry or a table.
struct MapNode {
  virtual ~MapNode() = default;

  MapNode* next_retired = nullptr;
  // When its key was inserted. A bubble sees entries in this order, since that
  // of their hashes varies from process to process.
  uint64_t seniority = 0;
};

struct MapEntry : MapNode {
  // Bracket each use of the key or value. For the race detector, the use
  // follows the entry's making and precedes its destruction.
  void BeginUse() const { RaceAcquire(this); }
  void EndUse() const { RaceRelease(&next_retired); }

  uint64_t hash = 0;
};

template <typename V>
concept FitsInAtomic =
    std::is_trivially_copyable_v<V> && std::copyable<V> &&
    sizeof(V) <= sizeof(uint64_t) && std::atomic<V>::is_always_lock_free;

// An entry's value.
template <typename V>
class MapCell {
 public:
  explicit MapCell(V&& value) : value_(std::move(value)) {}
  const V& Get() const { return value_; }

 private:
  const V value_;
};

// One that can change under its readers, so that a store makes no garbage.
template <FitsInAtomic V>
class MapCell<V> {
 public:
  explicit MapCell(V value) : value_(value) {}
  V Get() const { return value_.load(); }
  void Set(V value) { value_.store(value); }

 private:
  std::atomic<V> value_;
};

class MapCore final : Sweepable {
  struct Table;
  struct Shard;

 public:
  using Slot = std::atomic<MapEntry*>;

  // Yields the entries that have one hash. Needs a ReadSection or a Writer.
  class Probe {
   public:
    Probe(const MapCore& map, uint64_t hash) : hash_(hash) {
      RaceHidden hidden;
      shard_ = &map.tables_[ShardOf(hash)];
      table_ = shard_->load();
      if (table_ != nullptr) index_ = table_->Home(hash) - 1;
    }

    // Null at the end.
    MapEntry* Next() {
      RaceHidden hidden;
      while (table_ != nullptr) {
        ++index_;
        MapEntry* const entry = slot().load();
        if (entry == nullptr) break;
        if (entry->hash == hash_) return entry;
      }
      RaceAcquire(shard_);  // The absence may be a deletion's work.
      return nullptr;
    }

    // Where the last entry was found.
    Slot& slot() const { return table_->At(index_); }

   private:
    const uint64_t hash_;
    const std::atomic<Table*>* shard_;
    Table* table_;
    size_t index_ = 0;
  };

  // Locks the shard of one hash. On leaving it may destroy old entries.
  class [[nodiscard]] Writer {
   public:
    Writer(MapCore& map, uint64_t hash);
    ~Writer();

    // These own `entry` once they return. Only Insert can throw.
    void Insert(MapEntry& entry);
    void Replace(const Probe& at, MapEntry& entry);
    void Erase(const Probe& at);
    // Follows a change to an entry in place.
    void NoteChange();

   private:
    void Rebuild();

    MapCore& map_;
    const uint64_t hash_;
    Shard& shard_;
    std::atomic<Table*>& table_;
    std::optional<LockWordHolder> hold_;
  };

  // Walks the hashes upwards, a slice at a time. So it meets no key twice,
  // whatever happens to the tables between slices.
  class Cursor {
   public:
    explicit Cursor(const MapCore& map) : map_(map) {}

    bool done() const { return !from_.has_value(); }

    // Needs a ReadSection. In a bubble the one slice is the whole map.
    const std::vector<const MapEntry*>& NextSlice();

    // Whether a key may be in it twice, erased and inserted as it was read.
    bool SliceMayRepeat() const { return may_repeat_; }

    // Whether the last slice still is as it was.
    bool SliceIsFresh() const;

   private:
    void AppendSlice();

    const MapCore& map_;
    std::optional<uint64_t> from_ = 0;
    const Shard* shard_ = nullptr;
    uint64_t version_ = 0;
    bool may_repeat_ = false;
    std::vector<const MapEntry*> slice_;
  };

  constexpr MapCore() = default;
  ~MapCore();

  // Spreads a user's hash. Each map does so differently, or copying one into
  // another in the order of Range would pile keys up. Never the tombstone's 0.
  uint64_t Mix(uint64_t hash) const {
    constexpr uint64_t kOdd = 0x9e37'79b9'7f4a'7c15;
    hash = (hash ^ reinterpret_cast<uintptr_t>(this)) * kOdd;
    return ((hash ^ (hash >> 32)) * kOdd) | 1;
  }

  void Clear();

 private:
  static constexpr int kShardBits = 4;
  static constexpr size_t kShards = size_t{1} << kShardBits;

  // At most half full, tombstones included. Its slots follow it in memory.
  struct Table final : MapNode {
    static Table* Make(size_t entries);
    static void operator delete(void* table) { ::operator delete(table); }

    // The hash's top bits after the shard's, so slots are in rough hash order.
    size_t Home(uint64_t hash) const { return hash << kShardBits >> shift; }
    Slot& At(size_t index) {
      return reinterpret_cast<Slot*>(this + 1)[index & mask];
    }
    bool Place(MapEntry& entry);
    void AppendRange(uint64_t first, uint64_t last,
                     std::vector<const MapEntry*>& entries);

    size_t mask = 0;
    int shift = 0;
  };

  // The writers' side of a shard, away from the lines that readers need.
  struct alignas(kCacheLine) Shard {
    void Retire(MapNode& node);
    void NoteChange();
    bool Age(MapNode*& garbage);

    LockWord lock;
    std::atomic<uint64_t> version = 0;
    size_t entries = 0;
    size_t occupied = 0;  // Entries and tombstones.
    MapNode* retired = nullptr;
    MapNode* aging = nullptr;  // Retired before `stamp`.
    uint64_t stamp = 0;
    uint32_t retirements = 0;
  };

  static size_t ShardOf(uint64_t hash) { return hash >> (64 - kShardBits); }

  void RetireTable(size_t shard);
  MapNode* Collect();
  void Sweep() override;

  LockWord clearing_;  // Taken before any shard's.
  std::atomic<Table*> tables_[kShards] = {};
  Shard shards_[kShards];
};

}  // namespace gort::internal

#endif  // GORT_SYNC_INTERNAL_MAP_CORE_H_
