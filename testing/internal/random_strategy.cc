#include "gort/testing/internal/random_strategy.h"

#include <algorithm>
#include <cstdint>

#include "gort/testing/explore.h"

namespace gort::internal {
namespace {

constexpr uint32_t kShortestGuess = 8;
constexpr uint32_t kGuessDoublings = 10;
constexpr int64_t kLeastHorizon = 256;
constexpr uint32_t kFarHorizonOdds = 16;
// Rare enough for work to finish, yet a loop that polls for a timer ends.
constexpr int64_t kFairStepsPerTimer = 1024;

Member& Highest(const List<Member>& ready) {
  Member* best = ready.front();
  for (Member* member = best; member != nullptr; member = member->links.next) {
    if (member->priority > best->priority) best = member;
  }
  return *best;
}

}  // namespace

RandomStrategy::RandomStrategy(uint64_t seed, int64_t max_steps, Mode mode)
    : random_(seed), max_steps_(max_steps), mode_(mode) {
  if (mode == Mode::kFair) return;
  const bool by_priority = Below(2) == 0;
  // The lesser of two draws, since most tests are short.
  const uint32_t doublings = Below(kGuessDoublings);
  const uint32_t length = kShortestGuess
                          << std::min(doublings, Below(kGuessDoublings));
  const uint32_t changes = 1 + Below(change_points_.size());
  for (uint32_t i = 0; i < changes; ++i) change_points_[i] = 1 + Below(length);
  timer_odds_ = 2 << Below(8);
  timer_horizon_ = kLeastHorizon + 2 * int64_t{length};
  const bool far = Below(kFarHorizonOdds) == 0 ||
                   max_steps > synctest::ExploreOptions().max_steps;
  // With no limit on the steps, a spinner must still be overtaken in the end.
  constexpr int64_t kFarthestHorizon = 100'000'000;
  if (by_priority) {
    priority_horizon_ =
        far ? std::clamp(max_steps, timer_horizon_, kFarthestHorizon)
            : timer_horizon_;
    // An early change of priorities would end most long lags.
    if (far && Below(2) == 0) change_points_ = {};
  }
}

void RandomStrategy::OnSpawn(Member& member) {
  member.priority = Below(UINT32_MAX);
}

Member* RandomStrategy::Pick(const Candidates& candidates) {
  if (++steps_ > std::max(timer_horizon_, priority_horizon_)) ++fair_steps_;
  // Whoever yields is waiting for someone of lower priority.
  if (candidates.last != candidates.running()) Demote(*candidates.last);
  if (candidates.ready.empty() || ClockGoesFirst(candidates)) return nullptr;
  if (steps_ > priority_horizon_) return &PickAny(candidates.ready);
  if (std::ranges::count(change_points_, steps_) > 0) {
    Demote(Highest(candidates.ready));
  }
  return &Highest(candidates.ready);
}

bool RandomStrategy::OutOfSteps() const {
  return (held_a_timer_back_ ? fair_steps_ / 2 : fair_steps_) >= max_steps_;
}

bool RandomStrategy::ClockGoesFirst(const Candidates& candidates) {
  if (candidates.clock == Candidates::Clock::kStopped) return false;
  if (candidates.clock == Candidates::Clock::kDue) return Below(2) == 0;
  if (mode_ != Mode::kAnyTimer && candidates.clock_is_distant &&
      fair_steps_ < max_steps_) {
    held_a_timer_back_ = true;
    return false;
  }
  return steps_ > timer_horizon_ ? steps_ % kFairStepsPerTimer == 0
                                 : Below(timer_odds_) == 0;
}

Member& RandomStrategy::PickAny(const List<Member>& ready) {
  uint32_t count = 0;
  for (Member* m = ready.front(); m != nullptr; m = m->links.next) ++count;
  Member* chosen = ready.front();
  for (uint32_t skip = Below(count); skip > 0; --skip) {
    chosen = chosen->links.next;
  }
  return *chosen;
}

}  // namespace gort::internal
