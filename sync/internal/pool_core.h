// The part of Pool that does not depend on its type.
//
// Each P has a small cache, which it uses pinned and without atomic operations.
// It trades half a cache at a time with a shared depot, which callers without a
// P use directly.
//
// In place of Go's collector, a pool that holds objects asks for a *sweep*,
// which destroys whatever lay unused since the last one. About once a second, a
// system goroutine makes a *pass* over all the pools that have asked.

#ifndef GORT_SYNC_INTERNAL_POOL_CORE_H_
#define GORT_SYNC_INTERNAL_POOL_CORE_H_

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "gort/internal/base/arch.h"
#include "gort/internal/base/fence.h"
#include "gort/internal/base/list.h"
#include "gort/internal/sched/pin.h"
#include "gort/internal/sched/wait/schedule_point.h"
#include "gort/sync/internal/lock_word.h"

namespace gort::internal {

class PoolCore {
 public:
  using Deleter = void (*)(void* object);

  constexpr explicit PoolCore(Deleter deleter) : deleter_(deleter) {}
  ~PoolCore();

  // Null if there is none to be had.
  void* Get() {
    if (!InBubble()) [[likely]] {
      const Visit cache(*this);
      if (cache && cache->size > 0) return cache->objects[--cache->size];
    }
    return GetSlow();
  }

  // Owns `object` unless it throws.
  void Put(void* object) {
    if (!InBubble()) [[likely]] {
      const Visit cache(*this);
      if (cache && cache->size < kCacheSize && sweep_requested_.load()) {
        cache->objects[cache->size++] = object;
        return;
      }
    }
    PutSlow(object);
  }

  ListLinks<PoolCore> links;  // Among the pools that have asked for a sweep.

 private:
  static constexpr uint32_t kCacheSize = 30;
  static constexpr uint32_t kBatch = kCacheSize / 2;
  static constexpr int kSegments = std::bit_width(unsigned{kMaxProcessors});

  enum class Activity : uint32_t { kIdle, kVisited, kInVisit };

  struct alignas(kCacheLine) Cache {
    std::atomic<Activity> activity = Activity::kIdle;
    uint32_t size = 0;
    void* objects[kCacheSize];
  };

  // Sole use of the caller's cache, if it has one. A visitor and a sweep each
  // raise their flag and then look at the other's; the sweep pays for the
  // fence.
  class Visit {
   public:
    explicit Visit(PoolCore& pool) : cache_(pool.CacheOf(pinned_.slot())) {
      if (cache_ == nullptr) return;
      // Relaxed: the fence orders it before the load of `draining_`.
      cache_->activity.store(Activity::kInVisit, std::memory_order_relaxed);
      LightFence();  // Pairs with the HeavyFence in `DrainIdleCaches`.
      admitted_ = !pool.draining_.load();
    }
    ~Visit() {
      if (cache_ == nullptr) return;
      // Release: pairs with the loads in `DrainIdleCaches`.
      cache_->activity.store(Activity::kVisited, std::memory_order_release);
    }

    explicit operator bool() const { return admitted_; }
    Cache* operator->() const { return cache_; }

   private:
    const Pinned pinned_;
    Cache* const cache_;
    bool admitted_ = false;
  };

  // Segment n has the caches of 2^n Ps, so that no cache ever moves.
  Cache* CacheOf(int slot) const {
    if (slot < 0) return nullptr;
    const auto number = static_cast<unsigned>(slot + 1);
    const int segment = std::bit_width(number) - 1;
    Cache* const caches = segments_[segment].load();
    return caches == nullptr ? nullptr : caches + (number - (1u << segment));
  }

  void* GetSlow();
  void PutSlow(void* object);
  void MakeCache();
  void* TakeFromDepot();
  std::vector<void*>& BubbleStock();
  template <typename Fn>
  void ForEachCache(Fn fn);
  bool DrainIdleCaches(std::vector<void*>& unused);
  static void Destroy(const std::vector<void*>& objects, Deleter deleter);
  void Sweep();
  void RequestSweep();
  void CancelSweep();
  static PoolCore* NextToSweep();
  static void SweepAll();

  // Written under the lock of the lists of pools; see pool_core.cc.
  std::atomic<bool> sweep_requested_ = false;  // Cleared just before the sweep.
  std::atomic<bool> ever_requested_ = false;
  int list_ = 0;  // Which of the two lists it joined last.

  const Deleter deleter_;
  std::atomic<bool> draining_ = false;
  std::atomic<Cache*> segments_[kSegments] = {};

  alignas(kCacheLine) LockWord lock_;  // Guards the rest.
  std::vector<void*> depot_;
  size_t unused_ = 0;  // So many at the depot's bottom, since the last sweep.
  // A bubble has a stock of its own, which no P and no clock affects.
  std::vector<void*> bubble_stock_;
  uint32_t bubble_ = 0;
  std::vector<void*> stale_;  // What earlier bubbles left.
};

}  // namespace gort::internal

#endif  // GORT_SYNC_INTERNAL_POOL_CORE_H_
