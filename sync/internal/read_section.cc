#include "gort/sync/internal/read_section.h"

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "absl/hash/hash.h"
#include "gort/internal/base/arch.h"
#include "gort/internal/base/chaos.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/fence.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/sched/preempt/pin.h"

namespace gort::internal {
namespace {

// Bounds both the share of time spent in scans and the age of garbage.
constexpr Nanos kScanInterval = 500 * kMicrosecond;

// Scans need no lock: a late store only makes these more cautious.
struct alignas(kCacheLine) Scans {
  std::atomic<uint64_t> begun = 0;
  std::atomic<uint64_t> saw_empty[2] = {};  // The last to, for each phase.
  std::atomic<Nanos> next_due = 0;
};
constinit Scans scans;

}  // namespace

constinit ReadSection::Counts
    ReadSection::counts_[kMaxProcessors + kSharedCounts];
alignas(kCacheLine) constinit std::atomic<int> ReadSection::current_phase_ = 0;

void ReadSection::CountShared(Event event) const {
  const auto stripe = absl::HashOf(&ThisThread()) % kSharedCounts;
  counts_[kMaxProcessors + stripe].of[phase_][event].fetch_add(1);
}

uint64_t ReadSection::Sum(int phase, Event event) {
  uint64_t sum = 0;
  for (const Counts& counts : counts_) sum += counts.of[phase][event].load();
  return sum;
}

uint64_t ReadSection::Stamp() {
  RaceHidden hidden;
  // A write, so that the next scan to begin is ordered after the unlinking.
  return scans.begun.fetch_add(0);
}

bool ReadSection::AllLeftSince(uint64_t stamp) {
  RaceHidden hidden;
  return std::min(scans.saw_empty[0].load(), scans.saw_empty[1].load()) > stamp;
}

void ReadSection::Scan() {
  RaceHidden hidden;
  const uint64_t number = scans.begun.fetch_add(1) + 1;
  // A reader whose entry we miss after this will see every earlier unlinking.
  HeavyFence();
  const int current = current_phase_.load();
  for (const int phase : {current, 1 - current}) {
    // Exits first: each one that we count has its entry counted too.
    const uint64_t left = Sum(phase, kLeft);
    ChaosPoint();
    if (Sum(phase, kEntered) != left) continue;
    scans.saw_empty[phase].store(number);
    if (phase != current) current_phase_.store(phase);
  }
}

void ReadSection::ScanIfDue() {
  RaceHidden hidden;
  const Nanos now = RealNow();
  Nanos due = scans.next_due.load();
  if (now >= due &&
      scans.next_due.compare_exchange_strong(due, now + kScanInterval)) {
    Scan();
  }
}

}  // namespace gort::internal
