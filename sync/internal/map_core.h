// The part of Map that does not depend on its types.
//
// Keys hash to shards. A shard is an open-addressed table of hashes and
// pointers to entries, with a lock for writers. Readers take no lock: a writer
// replaces a whole entry or a whole table, and retires the old one (hazard.h).
//
// Within one table an entry never moves, and a slot keeps its first hash for
// good. So a reader touches no entry but those with its own hash, and need
// protect no others.

#ifndef GORT_SYNC_INTERNAL_MAP_CORE_H_
#define GORT_SYNC_INTERNAL_MAP_CORE_H_

#include <array>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "gort/internal/base/arch.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/hazard.h"
#include "gort/sync/internal/lock_word.h"

namespace gort::internal {

struct MapEntry : Reclaimable {
  // When its key was inserted. A bubble sees entries in this order, since that
  // of their hashes varies from process to process.
  uint64_t seniority = 0;
};

// Nobody can tell when such an object is destroyed.
template <typename T>
concept OnlyHoldsMemory =
    std::is_trivially_destructible_v<T> || std::same_as<T, std::string>;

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

class MapCore {
  struct Table;
  struct Shard;

 public:
  struct Slot {
    std::atomic<uint64_t> hash = 0;          // 0 until it is first used.
    std::atomic<MapEntry*> entry = nullptr;  // Null again once it is erased.
  };

  // Protects the entries with one hash, or with none given all of them. On
  // leaving it may destroy some; `kLazy` says that they only hold memory.
  template <bool kLazy>
  class [[nodiscard]] Reader {
   public:
    explicit Reader(const MapCore& map, uint64_t hash = 0)
        : slot_(HazardSlot::Claim(RegionOf(&map, hash))) {}
    Reader(const Reader&) = delete;
    Reader& operator=(const Reader&) = delete;
    ~Reader() { kLazy ? slot_.ReleaseLazily() : slot_.Release(); }

    void KeepOnly(const MapEntry& entry) const { slot_.Narrow(entry); }

   private:
    HazardSlot& slot_;
  };

  // Yields the entries that have one hash. Needs a Reader or a Writer.
  class Probe {
   public:
    Probe(const MapCore& map, uint64_t hash)
        : hash_(hash),
          shard_(&map.tables_[ShardOf(hash)]),
          table_(map.TableOf(hash)) {
      RaceHidden hidden;
      if (table_ != nullptr) index_ = table_->Home(hash) - 1;
    }

    // Null at the end.
    MapEntry* Next() {
      RaceHidden hidden;
      while (table_ != nullptr) {
        ++index_;
        const uint64_t hash = slot().hash.load();
        if (hash == hash_) {
          if (MapEntry* const entry = slot().entry.load()) return entry;
        } else if (hash == 0) {
          break;
        }
      }
      RaceAcquire(shard_);  // The absence may be a deletion's work.
      return nullptr;
    }

    // Where the last entry was found.
    Slot& slot() const { return table_->At(index_); }

   private:
    const uint64_t hash_;
    const std::atomic<Table*>* const shard_;
    Table* const table_;
    size_t index_ = 0;
  };

  // Locks the shard of one hash, for one change. Once it has unlocked, it
  // retires what the change removed.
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

    const MapCore& map_;
    const uint64_t hash_;
    Shard& shard_;
    std::atomic<Table*>& table_;
    std::optional<LockWordHolder> hold_;
    MapEntry* old_entry_ = nullptr;
    Table* old_table_ = nullptr;
  };

  // Walks once round the hashes, a slice at a time. So it meets no key twice,
  // whatever happens to the tables between slices.
  class Cursor {
   public:
    explicit Cursor(const MapCore& map);

    bool done() const { return done_; }

    // Needs a Reader. In a bubble the one slice is the whole map.
    const std::vector<const MapEntry*>& NextSlice();

    // Whether a key may be in it twice, erased and inserted as it was read.
    bool SliceMayRepeat() const { return may_repeat_; }

    // Whether the last slice still is as it was.
    bool SliceIsFresh() const;

   private:
    void AppendSlice();

    const MapCore& map_;
    uint64_t from_;        // The next hash.
    const uint64_t last_;  // The one before the first.
    bool done_ = false;
    const Shard* shard_ = nullptr;
    uint64_t version_ = 0;
    bool may_repeat_ = false;
    std::vector<const MapEntry*> slice_;
  };

  constexpr MapCore() = default;
  ~MapCore();

  // Spreads a user's hash. Each map does so differently, or copying one into
  // another in the order of Range would pile keys up. Never 0.
  uint64_t Mix(uint64_t hash) const {
    constexpr uint64_t kOdd = 0x9e37'79b9'7f4a'7c15;
    hash = (hash ^ reinterpret_cast<uintptr_t>(this)) * kOdd;
    return ((hash ^ (hash >> 32)) * kOdd) | 1;
  }

  void Clear();

 private:
  static constexpr int kShardBits = 4;
  static constexpr size_t kShards = size_t{1} << kShardBits;

  // At most three quarters of its slots are ever used. They follow it in
  // memory.
  struct alignas(sizeof(Slot)) Table final : Reclaimable {
    static Table* Make(size_t entries);
    static void operator delete(void* table) { ::operator delete(table); }

    // The hash's top bits after the shard's, so slots are in rough hash order.
    size_t Home(uint64_t hash) const { return hash << kShardBits >> shift; }
    Slot& At(size_t index) {
      return reinterpret_cast<Slot*>(this + 1)[index & mask];
    }
    bool Place(uint64_t hash, MapEntry& entry);
    void AppendRange(uint64_t first, uint64_t last,
                     std::vector<const MapEntry*>& entries);

    size_t mask = 0;
    int shift = 0;
  };

  // The writers' side of a shard, away from the lines that readers need.
  struct alignas(kCacheLine) Shard {
    void NoteChange();

    LockWord lock;  // Guards the rest, and writes to the shard's table.
    std::atomic<uint64_t> version = 0;
    size_t entries = 0;
    size_t used_slots = 0;
  };

  static size_t ShardOf(uint64_t hash) { return hash >> (64 - kShardBits); }

  // Null for an empty shard.
  Table* TableOf(uint64_t hash) const {
    RaceHidden hidden;
    return clearing_.load() ? nullptr : tables_[ShardOf(hash)].load();
  }

  using Tables = std::array<Table*, kShards>;
  static void Dispose(const Tables& tables, void (*dispose)(Reclaimable&));

  // Set while Clear, with every shard locked, takes the tables away one by one.
  // Readers then find nothing, so setting it is the instant at which all keys
  // go.
  std::atomic<bool> clearing_ = false;
  std::atomic<Table*> tables_[kShards] = {};
  Shard shards_[kShards];
};

}  // namespace gort::internal

#endif  // GORT_SYNC_INTERNAL_MAP_CORE_H_
