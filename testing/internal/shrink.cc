// Delta debugging over turns. A window slides along the schedule, first a wide
// one and then narrower ones, and its turns are dropped, or gathered so that
// each actor has only one. An edit stays if the run still fails, and has become
// simpler.

#include "gort/testing/internal/shrink.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace gort::internal {
namespace {

using Turn = Schedule::Turn;

constexpr size_t kMostRuns = 400;
constexpr int64_t kMostSteps = 1'000'000;

enum class Edit : uint8_t { kDrop, kGatherAtFirst, kGatherAtLast };

std::vector<Turn> Edited(std::span<const Turn> window, Edit edit) {
  if (edit == Edit::kDrop) return {};
  std::vector<Turn> gathered;
  absl::flat_hash_map<Actor, size_t> places;
  for (size_t i = 0; i < window.size(); ++i) {
    const Turn& turn =
        window[edit == Edit::kGatherAtFirst ? i : window.size() - 1 - i];
    const auto [place, is_new] = places.emplace(turn.actor, gathered.size());
    if (is_new) gathered.push_back({turn.actor, 0});
    gathered[place->second].steps += turn.steps;
  }
  if (edit == Edit::kGatherAtLast) std::ranges::reverse(gathered);
  return gathered;
}

auto Complexity(const Schedule& schedule) {
  return std::tuple(schedule.Preemptions(), schedule.turns.size());
}

class Shrinker {
 public:
  Shrinker(Schedule failing, absl::FunctionRef<Trial(const Schedule&)> run)
      : best_(std::move(failing)), run_(run), tried_({best_.ToString()}) {}

  Schedule Run() && {
    for (bool improved = true; improved;) {
      improved = false;
      for (size_t width = best_.turns.size(); width > 0;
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
    for (size_t first = 0; first < best_.turns.size() && !Finished();) {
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
    const std::span<const Turn> turns = best_.turns;
    const size_t end = std::min(first + width, turns.size());
    Schedule edited = {.turns = {}, .draws = best_.draws, .seed = best_.seed};
    const auto append = [&](std::span<const Turn> some) {
      edited.turns.insert(edited.turns.end(), some.begin(), some.end());
    };
    append(turns.first(first));
    append(Edited(turns.subspan(first, end - first), edit));
    append(turns.subspan(end));
    if (Finished() || !tried_.insert(edited.ToString()).second) return false;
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
  absl::flat_hash_set<std::string> tried_;
  int64_t steps_ = 0;
  bool stopped_ = false;
};

}  // namespace

Schedule Shrink(Schedule failing,
                absl::FunctionRef<Trial(const Schedule&)> run) {
  return Shrinker(std::move(failing), run).Run();
}

}  // namespace gort::internal
