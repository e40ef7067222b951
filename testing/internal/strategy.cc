#include "gort/testing/internal/strategy.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <new>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "gort/internal/base/os.h"
#include "gort/testing/explore.h"

namespace gort::internal {

BubbleMember& MemberTable::Add(Goroutine& goroutine) {
  if (free_.empty()) {
    slabs_ = new (MapPages(sizeof(Slab), "a synctest bubble")) Slab{slabs_, {}};
    for (BubbleMember& member : slabs_->members) free_.PushBack(member);
  }
  BubbleMember& member = *std::construct_at(free_.PopFront());
  ++size_;
  member.goroutine = &goroutine;
  member.number = static_cast<Actor>(std::min<int64_t>(++started_, INT32_MAX));
  goroutine.member = &member;
  return member;
}

void MemberTable::Remove(BubbleMember& member) {
  member.goroutine = nullptr;
  free_.PushFront(member);
  --size_;
}

std::vector<BubbleMember*> MemberTable::All() {
  std::vector<BubbleMember*> all;
  for (Slab* slab = slabs_; slab != nullptr; slab = slab->next) {
    for (BubbleMember& member : slab->members) {
      if (member.goroutine != nullptr) all.push_back(&member);
    }
  }
  std::ranges::sort(all, {}, &BubbleMember::number);
  // Parents come before their children.
  absl::flat_hash_set<int64_t> with_all_ancestors;
  for (BubbleMember* member : all) {
    const Goroutine& goroutine = *member->goroutine;
    member->orphan =
        !member->is_root && !with_all_ancestors.contains(goroutine.parent_id);
    if (!member->orphan) with_all_ancestors.insert(goroutine.id);
  }
  return all;
}

namespace {

constexpr uint32_t kShortestGuess = 8;
constexpr uint32_t kGuessDoublings = 10;
constexpr int64_t kLeastHorizon = 256;
constexpr uint32_t kFarHorizonOdds = 16;
// Rare enough for work to finish, yet a loop that polls for a timer ends.
constexpr int64_t kFairStepsPerTimer = 1024;

BubbleMember& Highest(const List<BubbleMember>& ready) {
  BubbleMember* best = ready.front();
  for (BubbleMember* member = best; member != nullptr;
       member = member->links.next) {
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

void RandomStrategy::OnSpawn(BubbleMember& member) {
  member.priority = Below(UINT32_MAX);
}

BubbleMember* RandomStrategy::Pick(const Candidates& candidates) {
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

BubbleMember& RandomStrategy::PickAny(const List<BubbleMember>& ready) {
  uint32_t count = 0;
  for (BubbleMember* m = ready.front(); m != nullptr; m = m->links.next)
    ++count;
  BubbleMember* chosen = ready.front();
  for (uint32_t skip = Below(count); skip > 0; --skip) {
    chosen = chosen->links.next;
  }
  return *chosen;
}

}  // namespace gort::internal
