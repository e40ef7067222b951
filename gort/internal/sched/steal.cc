#include "gort/internal/sched/steal.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "gort/internal/sched/events.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {
namespace {

// A P that has not switched for this long is computing.
constexpr Nanos kPatience = 3 * kMicrosecond;
// A queue whose entries wait this long is a backlog.
constexpr Nanos kBacklog = 50 * kMicrosecond;
// A stint pays if it is long, or if its runs are, after the cost of the move.
constexpr Nanos kMoveCost = 3 * kMicrosecond;
constexpr Nanos kLongStint = 200 * kMicrosecond;
constexpr Nanos kLongRun = kMicrosecond;
// One that collides this often, over this many runs, would be faster on one P.
constexpr Nanos kCollisionInterval = 5 * kMicrosecond;
constexpr int64_t kSampleRuns = 50;
constexpr Nanos kShortestNap = 20 * kMicrosecond;
constexpr Nanos kLongestNap = 500 * kMicrosecond;

// Relaxed: a heuristic.
constinit std::atomic<Nanos> nap = kShortestNap;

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

bool WorthRobbing(Processor& victim) {
  const int64_t switches = victim.switches.get();
  const Nanos now = RealNow();
  if (kChaos || HasBacklog(victim, now)) return true;
  while (RealNow() < now + kPatience) CpuRelax();
  return victim.switches.get() == switches;
}

}  // namespace

Goroutine* Thief::Steal() {
  const std::span<Processor> all = AllProcessors();
  const size_t first = RandomBelow(static_cast<uint32_t>(all.size()));
  for (size_t i = 0; i < all.size(); ++i) {
    Processor& victim = all[(first + i) % all.size()];
    if (&victim == &processor_ || victim.queue.empty()) continue;
    if (!WorthRobbing(victim)) {
      ++refusals_;
    } else if (Goroutine* taken = processor_.queue.StealFrom(victim.queue)) {
      processor_.steals.Add();
      Emit(Event::kSteal, &processor_, *taken, victim.id);
      BeginStint();
      return taken;
    }
  }
  for (int i = 0; i < 8; ++i) CpuRelax();
  return nullptr;
}

void Thief::BeginStint() {
  machine_.stint_began = RealNow();
  machine_.stint_switches = processor_.switches.get();
  machine_.sampled_at = machine_.stint_began;
  machine_.sampled_switches = machine_.stint_switches;
  machine_.thread->collisions = 0;
}

bool Thief::ShouldRetreat() {
  const int64_t runs = processor_.switches.get() - machine_.sampled_switches;
  if (machine_.stint_began == 0 || runs < kSampleRuns) return false;
  const Nanos now = RealNow();
  const Nanos length = now - std::exchange(machine_.sampled_at, now);
  machine_.sampled_switches += runs;
  const int64_t collisions = std::exchange(machine_.thread->collisions, 0);
  return length < collisions * kCollisionInterval && Hinted(kOthersWorking);
}

bool Thief::EndStintAtALoss() {
  if (machine_.stint_began == 0) return false;
  const Nanos length = RealNow() - std::exchange(machine_.stint_began, 0);
  const int64_t runs = processor_.switches.get() - machine_.stint_switches;
  if (length >= kLongStint || length >= kMoveCost + runs * kLongRun) {
    nap.store(kShortestNap, std::memory_order_relaxed);
    return false;
  }
  return Hinted(kOthersWorking);
}

Nanos Thief::Nap() {
  const Nanos length = nap.load(std::memory_order_relaxed);
  nap.store(std::min(2 * length, kLongestNap), std::memory_order_relaxed);
  return length;
}

}  // namespace gort::internal
