// A hash map for many goroutines at once.
//
// No call here can wait.

#ifndef GORT_SYNC_MAP_H_
#define GORT_SYNC_MAP_H_

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/hash/hash.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/sync/internal/map_core.h"

namespace gort::sync {

// Go's sync.Map. Where Go returns `value, ok`, it returns a std::optional.
//
//   sync::Map<std::string, std::shared_ptr<Session>> sessions;
//   auto [session, loaded] = sessions.LoadOrStore(id, NewSession());
//   if (auto found = sessions.Load(id)) (*found)->Touch();
//   sessions.Range([](const std::string& id, const auto& session) {
//     return session->Ping();  // False stops.
//   });
//
// Readers take no lock and share no cache line that they write. Writers of
// different keys seldom meet. A write happens before any read that sees its
// effect.
//
// Values are copied out, so store a large or mutable one by std::shared_ptr. A
// value that is replaced or deleted is destroyed by that call; or, if others
// are reading it just then, by the last of them. The keys' and values' copies,
// hashes and comparisons must not use the map; their destructors may, until it
// is being destroyed. If one of the former throws, the map is unchanged.
//
// It takes about a kilobyte when empty, and can be a `constinit` global.
template <typename K, typename V, typename Hash = absl::Hash<K>,
          typename Equal = std::equal_to<K>>
class Map {
  static_assert(std::is_copy_constructible_v<K> &&
                    std::is_copy_constructible_v<V>,
                "sync::Map copies keys and values: use a std::shared_ptr");

 public:
  constexpr Map() = default;

  std::optional<V> Load(const K& key) const {
    return Read(Open(internal::Op::kMapLoad, key), key);
  }

  void Store(const K& key, V value) {
    Edit(core_, Open(internal::Op::kMapStore, key), key).Put(std::move(value));
  }

  // Returns the present value and true, or else stores `value`, and returns it
  // and false.
  std::pair<V, bool> LoadOrStore(const K& key, V value) {
    const uint64_t hash = Open(internal::Op::kMapLoadOrStore, key);
    if (auto present = Read(hash, key)) return {*std::move(present), true};
    Edit edit(core_, hash, key);
    if (edit.found) return {edit.found->value.Get(), true};
    return edit.PutAndCopy(std::move(value));
  }

  // Returns the value that it deleted.
  std::optional<V> LoadAndDelete(const K& key) {
    Edit edit(core_, Open(internal::Op::kMapLoadAndDelete, key), key);
    std::optional<V> old = edit.found.Copy();
    edit.Erase();
    return old;
  }

  void Delete(const K& key) {
    Edit(core_, Open(internal::Op::kMapDelete, key), key).Erase();
  }

  // Stores `value`, and returns the one that it replaced.
  std::optional<V> Swap(const K& key, V value) {
    Edit edit(core_, Open(internal::Op::kMapSwap, key), key);
    std::optional<V> old = edit.found.Copy();
    edit.Put(std::move(value));
    return old;
  }

  // Stores `value` if `key` is present with a value equal to `old`.
  bool CompareAndSwap(const K& key, const V& old, V value)
    requires std::equality_comparable<V>
  {
    Edit edit(core_, Open(internal::Op::kMapCompareAndSwap, key), key);
    if (!edit.found || !(edit.found->value.Get() == old)) return false;
    edit.Put(std::move(value));
    return true;
  }

  // Deletes `key` if it is present with a value equal to `old`.
  bool CompareAndDelete(const K& key, const V& old)
    requires std::equality_comparable<V>
  {
    Edit edit(core_, Open(internal::Op::kMapCompareAndDelete, key), key);
    if (!edit.found || !(edit.found->value.Get() == old)) return false;
    edit.Erase();
    return true;
  }

  // Calls `visit(key, value)` in no particular order, until it returns false.
  // It may block, and may call any method of the map. No key is visited twice,
  // and one that is there throughout is visited once. It is no snapshot: a key
  // that is stored meanwhile may or may not be seen. While `visit` runs, Range
  // holds copies of a few values that it has yet to visit.
  template <typename Visit>
    requires std::is_invocable_r_v<bool, Visit&, const K&, const V&>
  void Range(Visit&& visit) const {
    std::vector<Copy> slice;
    for (Core::Cursor cursor(core_); !cursor.done();) {
      internal::SchedulePoint(internal::Op::kMapRange, this);
      CopySlice(cursor, slice);
      for (const Copy& copy : slice) {
        if (cursor.SliceIsFresh()) {
          if (!std::invoke(visit, copy.key, copy.value)) return;
        } else if (const std::optional<V> value = Load(copy.key)) {
          if (!std::invoke(visit, copy.key, *value)) return;
        }
      }
    }
  }

  // Deletes every key, all in one instant.
  void Clear() {
    internal::SchedulePoint(internal::Op::kMapClear, this);
    core_.Clear();
  }

 private:
  using Core = internal::MapCore;
  using Reader = Core::Reader<internal::OnlyHoldsMemory<K> &&
                              internal::OnlyHoldsMemory<V>>;

  struct Entry final : internal::MapEntry {
    Entry(const K& k, V&& v) : key(k), value(std::move(v)) {}
    const K key;
    mutable internal::MapCell<V> value;
  };

  struct Copy {
    K key;
    V value;
  };

  // An entry in use, or none.
  class Use {
   public:
    explicit Use(const internal::MapEntry* entry)
        : entry_(static_cast<const Entry*>(entry)) {
      if (entry_ != nullptr) entry_->BeginUse();
    }
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() {
      if (entry_ != nullptr) entry_->EndUse();
    }

    explicit operator bool() const { return entry_ != nullptr; }
    const Entry& operator*() const { return *entry_; }
    const Entry* operator->() const { return entry_; }
    std::optional<V> Copy() const {
      if (entry_ == nullptr) return std::nullopt;
      return std::optional<V>(std::in_place, entry_->value.Get());
    }

   private:
    const Entry* const entry_;
  };

  // One key, looked up with its shard locked.
  struct Edit {
    Edit(Core& core, uint64_t hash, const K& k)
        : key(k),
          writer(core, hash),
          probe(core, hash),
          found(Find(probe, k)) {}

    void Put(V&& value) {
      if constexpr (internal::FitsInAtomic<V>) {
        if (found) {
          found->value.Set(value);
          return writer.NoteChange();
        }
      }
      auto entry = std::make_unique<Entry>(key, std::move(value));
      found ? writer.Replace(probe, *entry) : writer.Insert(*entry);
      static_cast<void>(entry.release());
    }
    // The copy comes first, so that nothing can throw after the change.
    std::pair<V, bool> PutAndCopy(V&& value) {
      std::pair<V, bool> stored(value, false);
      Put(std::move(value));
      return stored;
    }
    void Erase() {
      if (found) writer.Erase(probe);
    }

    const K& key;
    Core::Writer writer;
    Core::Probe probe;
    const Use found;
  };

  uint64_t Open(internal::Op operation, const K& key) const {
    internal::SchedulePoint(operation, this);
    return core_.Mix(Hash{}(key));
  }

  static Use Find(Core::Probe& probe, const K& key) {
    const internal::MapEntry* entry = probe.Next();
    while (entry != nullptr && !Equal{}(Use(entry)->key, key)) {
      entry = probe.Next();
    }
    return Use(entry);
  }

  std::optional<V> Read(uint64_t hash, const K& key) const {
    const Reader reader(core_, hash);
    Core::Probe probe(core_, hash);
    const Use found = Find(probe, key);
    if (found) reader.KeepOnly(*found);
    return found.Copy();
  }

  void CopySlice(Core::Cursor& cursor, std::vector<Copy>& slice) const {
    slice.clear();
    const Reader reader(core_);
    const auto& entries = cursor.NextSlice();
    const bool repeats = cursor.SliceMayRepeat();
    for (const internal::MapEntry* entry : entries) {
      const Use use(entry);
      const auto same = [&](const Copy& copy) {
        return Equal{}(copy.key, use->key);
      };
      if (!repeats || std::none_of(slice.begin(), slice.end(), same)) {
        slice.push_back({use->key, use->value.Get()});
      }
    }
  }

  Core core_;
};

}  // namespace gort::sync

#endif  // GORT_SYNC_MAP_H_
