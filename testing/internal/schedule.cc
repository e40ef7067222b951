#include "gort/testing/internal/schedule.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace gort::internal {

Schedule Schedule::Of(const RunResult& run) {
  return Parse(ScheduleText(run)).value_or(Schedule());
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
  if (uses_seed) PrintSeed(out << ".r", seed);
}

std::string ScheduleText(const RunResult& run) {
  return PrintToString([&](Printer& out) {
    if (run.log.whole()) PrintSchedule(out, run.log, run.plan.seed);
  });
}

void PrintSeed(Printer& out, uint64_t seed) {
  const absl::AlphaNum digits(seed);
  out << std::string_view(digits.data(), digits.size());
}

int64_t Schedule::Steps() const {
  int64_t steps = 0;
  for (const Stint& stint : stints) steps += stint.steps;
  return steps;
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
  // How many stints it looks ahead for an actor that is not blocked.
  constexpr size_t kLookahead = 64;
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

// Returns `schedule`, with `edit` made to at most `width` stints from `first`.
Schedule Edited(Schedule schedule, size_t first, size_t width, Edit edit) {
  std::vector<Stint>& stints = schedule.stints;
  const std::span window =
      std::span(stints).subspan(first, std::min(width, stints.size() - first));
  std::vector<Stint> gathered;
  absl::flat_hash_map<Actor, size_t> places;
  if (edit == Edit::kGatherAtLast) std::ranges::reverse(window);
  for (const Stint& stint : edit == Edit::kDrop ? window.first(0) : window) {
    const auto [place, is_new] = places.emplace(stint.actor, gathered.size());
    if (is_new) gathered.push_back({stint.actor, 0});
    gathered[place->second].steps += stint.steps;
  }
  if (edit == Edit::kGatherAtLast) std::ranges::reverse(gathered);
  const auto at = stints.begin() + static_cast<ptrdiff_t>(first);
  stints.insert(stints.erase(at, at + std::ssize(window)), gathered.begin(),
                gathered.end());
  return schedule;
}

}  // namespace

void Shrink(RunResult& failure, Replayer replay) {
  const RunResult::Signature signature = failure.MakeSignature();
  RunResult trial;
  const auto fails_alike = [&](const Schedule& schedule, bool locate) {
    replay(schedule, locate, trial);
    return trial.MakeSignature() == signature && trial.log.whole() &&
           (!trial.by_guard || failure.by_guard);
  };

  Schedule best = Schedule::Of(failure);
  const std::pair original(failure.log.Preemptions(), best.stints.size());
  std::pair complexity = original;
  std::set<std::vector<Stint>> tried = {best.stints};
  int64_t steps = 0;
  // A trial that has left a goroutine or a lock behind would spoil the next.
  const auto finished = [&] {
    return complexity.first == 0 || tried.size() > kMostRuns ||
           steps > kMostSteps || trial.verdict == Verdict::kStuck ||
           trial.verdict == Verdict::kLeftLock;
  };
  const auto improves = [&](const Schedule& edited) {
    if (finished() || !tried.insert(edited.stints).second) return false;
    const bool fails = fails_alike(edited, /*locate=*/false);
    steps += trial.steps;
    if (!fails) return false;
    Schedule actual = Schedule::Of(trial);
    const std::pair measure(trial.log.Preemptions(), actual.stints.size());
    if (measure >= complexity) return false;
    best = std::move(actual);
    complexity = measure;
    return true;
  };

  for (bool improved = true; std::exchange(improved, false);) {
    for (size_t width = best.stints.size(); width > 0;
         width = width > 6 ? width / 2 : width - 1) {
      for (size_t first = 0; first < best.stints.size() && !finished();) {
        if (improves(Edited(best, first, width, Edit::kDrop)) ||
            improves(Edited(best, first, width, Edit::kGatherAtFirst)) ||
            improves(Edited(best, first, width, Edit::kGatherAtLast))) {
          improved = true;
        } else {
          first += width > 6 ? width / 2 : 1;
        }
      }
    }
  }
  if (complexity < original && fails_alike(best, /*locate=*/true)) {
    failure = std::move(trial);
  }
}

}  // namespace gort::internal
