#include "gort/internal/sched/steal.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <span>
#include <utility>

#include "gort/internal/sched/events.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {
namespace {

// A P that has not switched for this long is computing.
constexpr Nanos kComputingAfter = 2 * kMicrosecond;
// A ring whose entries wait this long has a backlog.
constexpr Nanos kBacklog = 50 * kMicrosecond;
// A migration is a gain if it lasts for kLongMigration; or for kMoveCost, and
// kLongRun more for each goroutine that it runs.
constexpr Nanos kMoveCost = kMicrosecond;
constexpr Nanos kLongMigration = 200 * kMicrosecond;
constexpr Nanos kLongRun = kMicrosecond;
// So many losses in a row use up the trust that gains have built.
constexpr int kMostTrust = 8;
// One that collides this often, over this many runs, would be faster on one P.
constexpr Nanos kCollisionInterval = 5 * kMicrosecond;
constexpr int64_t kSampleRuns = 50;
constexpr Nanos kShortestNap = 20 * kMicrosecond;
constexpr Nanos kLongestNap = 500 * kMicrosecond;

bool HasBacklog(Processor& victim, Nanos now) {
  if (now - victim.marked_at.load(std::memory_order_relaxed) < kBacklog) {
    return false;
  }
  const uint32_t mark = victim.marked_tail.load(std::memory_order_relaxed);
  // Entries from before the mark are still there.
  if (mark - victim.queue.head() - 1 < RunQueue::kCapacity) return true;
  victim.marked_tail.store(victim.queue.tail(), std::memory_order_relaxed);
  victim.marked_at.store(now, std::memory_order_relaxed);
  return false;
}

}  // namespace

// Ps that may be computing are watched together, so a round waits only once.
Goroutine* Thief::Steal() {
  struct Watched {
    Processor* victim;
    int64_t switches;
  };
  std::array<Watched, 8> watched;
  size_t count = 0;
  const Nanos now = RealNow();
  const std::span<Processor> all = AllProcessors();
  const size_t first = RandomBelow(static_cast<uint32_t>(all.size()));
  for (size_t i = 0; i < all.size(); ++i) {
    Processor& victim = all[(first + i) % all.size()];
    const RunQueue& queue = victim.queue;
    if (&victim == &processor_ || queue.empty()) continue;
    const bool trusted = history_.trust > 0 && queue.head() != queue.tail();
    if (kChaos || trusted || HasBacklog(victim, now)) {
      if (Goroutine* taken = StealFrom(victim)) return taken;
    } else if (count < watched.size()) {
      watched[count++] = {&victim, victim.switches.get()};
    }
  }
  for (int i = 0; i < 8; ++i) CpuRelax();
  while (count > 0 && RealNow() < now + kComputingAfter) CpuRelax();
  for (const auto& [victim, switches] : std::span(watched).first(count)) {
    if (victim->switches.get() == switches) {
      if (Goroutine* taken = StealFrom(*victim)) return taken;
    }
  }
  refusals_ += count > 0;
  return nullptr;
}

Goroutine* Thief::StealFrom(Processor& victim) {
  Goroutine* taken = processor_.queue.StealFrom(victim.queue);
  if (taken != nullptr) {
    processor_.steals.Add();
    Emit(Event::kSteal, &processor_, *taken, victim.id);
    BeginMigration();
  }
  return taken;
}

void Thief::BeginMigration() {
  history_.began = history_.sampled = {RealNow(), processor_.switches.get()};
  thread_.collisions = 0;
}

bool Thief::ShouldRetreat() {
  const int64_t switches = processor_.switches.get();
  if (history_.began.time == 0 ||
      switches - history_.sampled.switches < kSampleRuns) {
    return false;
  }
  const Nanos since = history_.sampled.time;
  history_.sampled = {RealNow(), switches};
  const int64_t collisions = std::exchange(thread_.collisions, 0);
  const bool retreat =
      history_.sampled.time - since < collisions * kCollisionInterval &&
      Hinted(kOthersWorking);
  if (retreat) history_.trust = 0;
  return retreat;
}

bool Thief::EndMigrationAtALoss() {
  if (history_.began.time == 0) return false;
  const Nanos length = RealNow() - std::exchange(history_.began.time, 0);
  const int64_t runs = processor_.switches.get() - history_.began.switches;
  if (length >= kLongMigration || length >= kMoveCost + runs * kLongRun) {
    history_.nap = 0;
    history_.trust = std::min(history_.trust + 1, kMostTrust);
    return false;
  }
  if (history_.trust > 0 && --history_.trust > 0) return false;
  return Hinted(kOthersWorking);
}

Nanos Thief::Nap() {
  return history_.nap = std::clamp(2 * history_.nap, kShortestNap, kLongestNap);
}

}  // namespace gort::internal
