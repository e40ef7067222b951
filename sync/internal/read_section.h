// Knowing when unlinked memory has no readers left, at no cost to the readers
// but two plain increments.
//
// Readers count their entries and exits per P, under one of two phases. A scan
// that finds the two sums of a phase equal has shown that its earlier readers
// are gone. New readers are steered to the other phase, so that a stream of
// them cannot keep a scan from ever seeing that.

#ifndef GORT_SYNC_INTERNAL_READ_SECTION_H_
#define GORT_SYNC_INTERNAL_READ_SECTION_H_

#include <atomic>
#include <cstdint>

#include "gort/internal/base/arch.h"
#include "gort/internal/base/fence.h"
#include "gort/internal/sched/preempt/pin.h"

namespace gort::internal {

// Whatever is reachable while one lives stays allocated. Its owner may run user
// code, and even block or change thread, though that delays all reclamation.
class [[nodiscard]] ReadSection {
 public:
  // Relaxed: either phase is safe.
  ReadSection() : phase_(current_phase_.load(std::memory_order_relaxed)) {
    Count(kEntered);
    LightFence();  // Pairs with the HeavyFence in Scan.
  }
  ReadSection(const ReadSection&) = delete;
  ReadSection& operator=(const ReadSection&) = delete;
  ~ReadSection() { Count(kLeft); }

  // Names the present, for `AllLeftSince`. Unlink first.
  static uint64_t Stamp();

  // Whether scans have shown that every section begun before `stamp` has ended.
  static bool AllLeftSince(uint64_t stamp);

  // Takes some microseconds, and never waits for a reader.
  static void Scan();

  // Scans, unless one did so recently.
  static void ScanIfDue();

 private:
  enum Event { kEntered, kLeft };

  struct alignas(kCacheLine) Counts {
    std::atomic<uint64_t> of[2][2];  // By phase and event.
  };

  // Callers without a P share these.
  static constexpr int kSharedCounts = 32;

  void Count(Event event) const {
    Pinned pinned;
    const int slot = pinned.slot();
    if (slot < 0) [[unlikely]] {
      CountShared(event);
      return;
    }
    // Relaxed: the pin makes us the only writer. Release: pairs with `Sum`.
    std::atomic<uint64_t>& count = counts_[slot].of[phase_][event];
    count.store(count.load(std::memory_order_relaxed) + 1,
                std::memory_order_release);
  }

  void CountShared(Event event) const;
  static uint64_t Sum(int phase, Event event);

  static Counts counts_[kMaxProcessors + kSharedCounts];
  alignas(kCacheLine) static std::atomic<int> current_phase_;

  const int phase_;
};

}  // namespace gort::internal

#endif  // GORT_SYNC_INTERNAL_READ_SECTION_H_
