#include "gort/testing/internal/strategy.h"

#include <algorithm>

namespace gort::internal {
namespace {

constexpr uint32_t kShortestGuess = 8;
constexpr uint32_t kGuessDoublings = 10;
constexpr int64_t kLeastHorizon = 256;
// Rare enough for work to finish, yet a loop that polls for a timer ends.
constexpr uint32_t kFairTimerOdds = 1024;

Member& Highest(const List<Member>& ready) {
  Member* best = ready.front();
  for (Member* member = best; member != nullptr; member = member->links.next) {
    if (member->priority > best->priority) best = member;
  }
  return *best;
}

}  // namespace

Strategy::Strategy(SeededRandom& random)
    : random_(random), by_priority_(random.Below(2) == 0) {
  // The lesser of two throws, since most tests are short.
  const uint32_t doublings = random.Below(kGuessDoublings);
  const uint32_t length = kShortestGuess
                          << std::min(doublings, random.Below(kGuessDoublings));
  horizon_ = kLeastHorizon + 2 * int64_t{length};
  const uint32_t changes = 1 + random.Below(change_points_.size());
  for (uint32_t i = 0; i < changes; ++i) {
    change_points_[i] = 1 + random.Below(length);
  }
  timer_odds_ = 2 << random.Below(8);
}

bool Strategy::TimerGoesFirst() {
  return random_.Below(fair_steps() > 0 ? kFairTimerOdds : timer_odds_) == 0;
}

Member& Strategy::Pick(const List<Member>& ready) {
  if (!by_priority_ || fair_steps() > 0) return PickAny(ready);
  if (std::ranges::count(change_points_, steps_) > 0) Demote(Highest(ready));
  return Highest(ready);
}

Member& Strategy::PickAny(const List<Member>& ready) {
  uint32_t count = 0;
  for (Member* m = ready.front(); m != nullptr; m = m->links.next) ++count;
  Member* chosen = ready.front();
  for (uint32_t skip = random_.Below(count); skip > 0; --skip) {
    chosen = chosen->links.next;
  }
  return *chosen;
}

}  // namespace gort::internal
