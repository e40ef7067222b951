#include "gort/testing/internal/schedule.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace gort::internal {
namespace {

// How many turns a replay looks ahead for an actor that is not blocked.
constexpr size_t kLookahead = 64;

}  // namespace

Schedule Schedule::Of(const RunLog& log, uint64_t seed) {
  Schedule schedule;
  std::vector<Turn>& turns = schedule.turns;
  for (const LogEntry& entry : log.entries()) {
    if (entry.kind == LogEntry::Kind::kDraw) {
      schedule.draws.push_back(
          {entry.actor, static_cast<uint32_t>(entry.value)});
    } else if (entry.kind == LogEntry::Kind::kRand) {
      schedule.seed = seed;
    } else if (entry.kind == LogEntry::Kind::kStep) {
      const bool preempts = entry.value != 0;
      if (turns.empty() || turns.back().actor != entry.actor || preempts) {
        turns.push_back({entry.actor, 0, preempts});
      }
      ++turns.back().steps;
    }
  }
  return schedule;
}

std::optional<Schedule> Schedule::Parse(std::string_view text) {
  Schedule schedule;
  const std::vector<std::string> items = absl::StrSplit(std::string(text), '.');
  for (const std::string& item : items) {
    if (item.starts_with('r') &&
        absl::SimpleAtoi(item.substr(1), &schedule.seed.emplace())) {
      continue;
    }
    const size_t mark = item.find_first_of("x:");
    const bool plain = mark == std::string::npos;
    Actor actor = 0;
    uint32_t number = 1;
    if (!absl::SimpleAtoi(item.substr(0, mark), &actor) || actor < 0 ||
        (!plain && !absl::SimpleAtoi(item.substr(mark + 1), &number))) {
      return std::nullopt;
    }
    if (plain || item[mark] == 'x') {
      schedule.turns.push_back({actor, number});
    } else {
      schedule.draws.push_back({actor, number});
    }
  }
  return schedule;
}

std::string Schedule::ToString() const {
  std::string text;
  for (const Turn& turn : turns) {
    absl::StrAppend(&text, text.empty() ? "" : ".", turn.actor);
    if (turn.steps != 1) absl::StrAppend(&text, "x", turn.steps);
  }
  for (const Draw& draw : draws) {
    absl::StrAppend(&text, ".", draw.actor, ":", draw.value);
  }
  if (seed) absl::StrAppend(&text, ".r", *seed);
  return text;
}

int64_t Schedule::Steps() const {
  int64_t steps = 0;
  for (const Turn& turn : turns) steps += turn.steps;
  return steps;
}

int64_t Schedule::Preemptions() const {
  return std::ranges::count_if(turns, &Turn::preempts);
}

ReplayStrategy::ReplayStrategy(const Schedule& schedule, int64_t max_steps)
    : turns_(schedule.turns),
      length_(schedule.Steps()),
      max_steps_(max_steps),
      rest_(/*seed=*/0, max_steps, RandomStrategy::Mode::kFair) {
  for (size_t i = schedule.draws.size(); i-- > 0;) {
    draws_[schedule.draws[i].actor].push_back(schedule.draws[i].value);
  }
}

Member* ReplayStrategy::Pick(const Candidates& candidates) {
  ++steps_;
  Member* member = nullptr;
  if (const std::optional<size_t> turn = NextTurn(candidates)) {
    turn_ = *turn;
    --turns_[turn_].steps;
    member = candidates.Find(turns_[turn_].actor);
  } else if (steps_ - length_ < max_steps_ / 10) {
    member = candidates.WithoutPreemption();
  } else {
    member = rest_.Pick(candidates);
  }
  actor_ = ActorOf(member);
  return member;
}

uint32_t ReplayStrategy::Below(uint32_t bound) {
  const auto own = draws_.find(actor_);
  if (own == draws_.end() || own->second.empty()) return rest_.Below(bound);
  const uint32_t value = own->second.back();
  own->second.pop_back();
  return value < bound ? value : 0;
}

// A schedule that long may be of a run that met the limit, and ends where it
// did.
bool ReplayStrategy::OutOfSteps() const {
  return length_ >= max_steps_ ? steps_ >= length_ : rest_.OutOfSteps();
}

bool ReplayStrategy::CanTake(size_t turn, const Candidates& candidates) const {
  if (turn >= turns_.size() || turns_[turn].steps == 0) return false;
  return turns_[turn].actor == kClock
             ? candidates.clock != Candidates::Clock::kStopped
             : candidates.Find(turns_[turn].actor) != nullptr;
}

std::optional<size_t> ReplayStrategy::NextTurn(const Candidates& candidates) {
  if (CanTake(turn_, candidates)) return turn_;
  while (first_turn_ < turns_.size() && turns_[first_turn_].steps == 0) {
    ++first_turn_;
  }
  for (size_t turn = first_turn_; turn < turns_.size(); ++turn) {
    // Gives up on an actor that has ended, or will never get there.
    if (turn - first_turn_ > kLookahead) ++first_turn_;
    if (CanTake(turn, candidates)) return turn;
  }
  return std::nullopt;
}

}  // namespace gort::internal
