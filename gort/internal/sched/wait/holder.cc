#include "gort/internal/sched/wait/holder.h"

#include <atomic>
#include <cstdint>
#include <limits>
#include <optional>

#include "gort/internal/base/race.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/wait/sema.h"

namespace gort::internal {
namespace {

// Once ids have outgrown tags, only a search of the living can name a holder.
std::optional<int64_t> IdOf(HolderTag tag) {
  if (tag == 0 || GoroutineIdLimit() <= std::numeric_limits<HolderTag>::max()) {
    return tag;
  }
  // A crowd that waits for one lock costs one search.
  static constinit std::atomic<const Goroutine*> last_found = nullptr;
  std::optional<int64_t> id;
  const auto consider = [&](const Goroutine& goroutine) {
    if (static_cast<HolderTag>(goroutine.id) != tag) return;
    id = goroutine.id;
    last_found = &goroutine;
  };
  if (const Goroutine* const last = last_found) consider(*last);
  if (!id) ForEachGoroutine(consider);
  return id;
}

}  // namespace

std::optional<int64_t> HolderAwaitedBy(const Waiter& waiter,
                                       const void* object) {
  const RaceHidden hidden;
  const int lane = waiter.lock_lane.load();
  if (lane == Waiter::kNoLane) return std::nullopt;
  const std::optional<HolderTag> tag = SemaQueue::PeekAtHolder(object, lane);
  return tag ? IdOf(*tag) : std::nullopt;
}

std::optional<int64_t> HolderAwaitedBy(const Goroutine& goroutine) {
  const RaceHidden hidden;
  return HolderAwaitedBy(goroutine, goroutine.wait_object);
}

}  // namespace gort::internal
