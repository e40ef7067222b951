#include "gort/testing/internal/schedule.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace gort::internal {

namespace {

// How many stints a replay looks ahead for an actor that is not blocked.
constexpr size_t kLookahead = 64;

}  // namespace

Schedule Schedule::Of(const RunLog& log, uint64_t seed) {
  Schedule schedule;
  std::vector<Stint>& stints = schedule.stints;
  for (const LogEntry& entry : log.entries()) {
    if (entry.kind == LogEntry::Kind::kDraw) {
      schedule.draws.push_back(
          {entry.actor, static_cast<uint32_t>(entry.value)});
    } else if (entry.kind == LogEntry::Kind::kRand) {
      schedule.seed = seed;
    } else if (entry.kind == LogEntry::Kind::kStep) {
      const bool preempts = entry.value != 0;
      if (stints.empty() || stints.back().actor != entry.actor || preempts) {
        stints.push_back({entry.actor, 0, preempts});
      }
      ++stints.back().steps;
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
      schedule.stints.push_back({actor, number});
    } else {
      schedule.draws.push_back({actor, number});
    }
  }
  return schedule;
}

void PrintSchedule(Printer& out, const RunLog& log, uint64_t seed) {
  Schedule::Stint stint = {kOutside, 0};
  const auto end_stint = [&](std::string_view separator) {
    if (stint.steps == 0) return;
    out << int64_t{stint.actor};
    if (stint.steps > 1) out << "x" << stint.steps;
    out << separator;
  };
  for (const LogEntry& entry : log.entries()) {
    if (entry.kind != LogEntry::Kind::kStep) continue;
    if (entry.actor != stint.actor) {
      end_stint(".");
      stint = {entry.actor, 0};
    }
    ++stint.steps;
  }
  end_stint("");
  bool uses_seed = false;
  for (const LogEntry& entry : log.entries()) {
    uses_seed |= entry.kind == LogEntry::Kind::kRand;
    if (entry.kind != LogEntry::Kind::kDraw) continue;
    out << "." << int64_t{entry.actor} << ":" << entry.value;
  }
  if (uses_seed) out << ".r" << Decimal(seed).view();
}

int64_t Schedule::Steps() const {
  int64_t steps = 0;
  for (const Stint& stint : stints) steps += stint.steps;
  return steps;
}

int64_t Schedule::Preemptions() const {
  return std::ranges::count_if(stints, &Stint::preempts);
}

ReplayStrategy::ReplayStrategy(const Schedule& schedule, int64_t max_steps)
    : stints_(schedule.stints),
      length_(schedule.Steps()),
      max_steps_(max_steps),
      rest_(/*seed=*/0, max_steps, RandomStrategy::Mode::kFair) {
  for (size_t i = schedule.draws.size(); i-- > 0;) {
    draws_[schedule.draws[i].actor].push_back(schedule.draws[i].value);
  }
}

BubbleMember* ReplayStrategy::Pick(const Candidates& candidates) {
  ++steps_;
  BubbleMember* member = nullptr;
  if (const std::optional<size_t> stint = NextStint(candidates)) {
    stint_ = *stint;
    --stints_[stint_].steps;
    member = candidates.Find(stints_[stint_].actor);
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

// A schedule of `max_steps` or more may be that of a run which met the limit.
// Its replay must then end where that run did.
bool ReplayStrategy::OutOfSteps() const {
  return length_ >= max_steps_ ? steps_ >= length_ : rest_.OutOfSteps();
}

bool ReplayStrategy::CanTake(size_t stint, const Candidates& candidates) const {
  if (stint >= stints_.size() || stints_[stint].steps == 0) return false;
  return stints_[stint].actor == kClock
             ? candidates.clock != Candidates::Clock::kStopped
             : candidates.Find(stints_[stint].actor) != nullptr;
}

std::optional<size_t> ReplayStrategy::NextStint(const Candidates& candidates) {
  if (CanTake(stint_, candidates)) return stint_;
  while (first_stint_ < stints_.size() && stints_[first_stint_].steps == 0) {
    ++first_stint_;
  }
  for (size_t stint = first_stint_; stint < stints_.size(); ++stint) {
    // Gives up on an actor that has ended, or will never get there.
    if (stint - first_stint_ > kLookahead) ++first_stint_;
    if (CanTake(stint, candidates)) return stint;
  }
  return std::nullopt;
}

// ---- Shrinking ----

// The method is delta debugging. A window slides along the schedule, first a
// wide one and then narrower ones. The stints in the window are dropped, or
// gathered so that each actor has only one. An edit is kept if the run still
// fails in the same way, and has become simpler.

namespace {

using Stint = Schedule::Stint;

constexpr size_t kMostRuns = 400;
constexpr int64_t kMostSteps = 1'000'000;

enum class Edit : uint8_t { kDrop, kGatherAtFirst, kGatherAtLast };

std::vector<Stint> Edited(std::span<const Stint> window, Edit edit) {
  if (edit == Edit::kDrop) return {};
  std::vector<Stint> gathered;
  absl::flat_hash_map<Actor, size_t> places;
  for (size_t i = 0; i < window.size(); ++i) {
    const Stint& stint =
        window[edit == Edit::kGatherAtFirst ? i : window.size() - 1 - i];
    const auto [place, is_new] = places.emplace(stint.actor, gathered.size());
    if (is_new) gathered.push_back({stint.actor, 0});
    gathered[place->second].steps += stint.steps;
  }
  if (edit == Edit::kGatherAtLast) std::ranges::reverse(gathered);
  return gathered;
}

auto Complexity(const Schedule& schedule) {
  return std::tuple(schedule.Preemptions(), schedule.stints.size());
}

class Shrinker {
 public:
  Shrinker(Schedule failing, absl::FunctionRef<Trial(const Schedule&)> run)
      : best_(std::move(failing)), run_(run), tried_({best_.stints}) {}

  Schedule Run() && {
    for (bool improved = true; improved;) {
      improved = false;
      for (size_t width = best_.stints.size(); width > 0;
           width = width > 6 ? width / 2 : width - 1) {
        improved |= Sweep(width);
      }
    }
    return std::move(best_);
  }

 private:
  bool Finished() const {
    return stopped_ || tried_.size() > kMostRuns || steps_ > kMostSteps ||
           best_.Preemptions() == 0;
  }

  bool Sweep(size_t width) {
    bool improved = false;
    for (size_t first = 0; first < best_.stints.size() && !Finished();) {
      if (Try(first, width, Edit::kDrop) ||
          Try(first, width, Edit::kGatherAtFirst) ||
          Try(first, width, Edit::kGatherAtLast)) {
        improved = true;
      } else {
        first += width > 6 ? width / 2 : 1;
      }
    }
    return improved;
  }

  bool Try(size_t first, size_t width, Edit edit) {
    const std::span<const Stint> stints = best_.stints;
    const size_t end = std::min(first + width, stints.size());
    Schedule edited = {.stints = {}, .draws = best_.draws, .seed = best_.seed};
    const auto append = [&](std::span<const Stint> some) {
      edited.stints.insert(edited.stints.end(), some.begin(), some.end());
    };
    append(stints.first(first));
    append(Edited(stints.subspan(first, end - first), edit));
    append(stints.subspan(end));
    if (Finished() || !tried_.insert(edited.stints).second) return false;
    Trial trial = run_(edited);
    steps_ += trial.steps;
    stopped_ = trial.is_last;
    if (!trial.failing || Complexity(*trial.failing) >= Complexity(best_)) {
      return false;
    }
    best_ = *std::move(trial.failing);
    return true;
  }

  Schedule best_;
  const absl::FunctionRef<Trial(const Schedule&)> run_;
  absl::flat_hash_set<std::vector<Stint>> tried_;
  int64_t steps_ = 0;
  bool stopped_ = false;
};

}  // namespace

Schedule Shrink(Schedule failing,
                absl::FunctionRef<Trial(const Schedule&)> run) {
  return Shrinker(std::move(failing), run).Run();
}

}  // namespace gort::internal
