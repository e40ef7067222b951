#include "gort/testing/internal/races.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "gort/testing/internal/footprint.h"
#include "gort/testing/internal/objects.h"

namespace gort::internal {
namespace {

// The steps that last used an object.
struct Uses {
  std::optional<size_t> write;
  std::vector<size_t> reads;  // Since that write.
};

// Notes the access, and appends the steps that it directly conflicts with.
void Use(Uses& uses, size_t step, bool writes, std::vector<size_t>& conflicts) {
  if (uses.write) conflicts.push_back(*uses.write);
  if (!writes) return uses.reads.push_back(step);
  conflicts.insert(conflicts.end(), uses.reads.begin(), uses.reads.end());
  uses = {step, {}};
}

}  // namespace

StepRaces::StepRaces(const RunLog& log, size_t steps, bool last_ends_run) {
  for (const LogEntry& entry : log.entries()) {
    if (entry.kind == LogEntry::Kind::kStep) {
      if (steps_.size() == steps) break;
      steps_.push_back({.entries = {&entry, 1}});
    } else if (!steps_.empty()) {
      std::span<const LogEntry>& entries = steps_.back().entries;
      entries = {entries.data(), entries.size() + 1};
    }
  }

  std::map<const void*, Uses> objects;
  // By actor: the step that started or last woke it, and its own last step.
  std::map<Actor, size_t> enablers;
  std::map<Actor, size_t> previous;
  for (size_t step = 0; step < steps_.size(); ++step) {
    const Actor actor = ActorOf(step);
    for (const auto* edges : {&previous, &enablers}) {
      const auto edge = edges->find(actor);
      if (edge != edges->end()) Order(edge->second, step);
    }
    previous[actor] = step;

    std::vector<size_t> conflicts;
    const auto use = [&](Access access) {
      Use(objects[access.object], step, access.writes, conflicts);
    };
    if (last_ends_run && step + 1 == steps_.size()) use({kEverything, true});
    for (const LogEntry& entry : steps_[step].entries) {
      EraseDead(entry, objects);
      VisitAccesses(entry, log, use);
      if (entry.kind == LogEntry::Kind::kWake ||
          entry.kind == LogEntry::Kind::kSpawn) {
        enablers[static_cast<Actor>(entry.value)] = step;
      }
    }
    // Latest first, since that may be the chain that orders the others.
    std::ranges::sort(conflicts, std::greater<>());
    for (const size_t other : conflicts) {
      if (other != step && Order(other, step)) {
        steps_[step].races.push_back(other);
      }
    }
    std::vector<size_t>& clock = steps_[step].clock;
    clock.resize(std::max(clock.size(), static_cast<size_t>(actor) + 1));
    clock[static_cast<size_t>(actor)] = step + 1;
  }
}

bool StepRaces::Order(size_t earlier, size_t later) {
  const std::vector<size_t>& from = steps_[earlier].clock;
  std::vector<size_t>& to = steps_[later].clock;
  to.resize(std::max(to.size(), from.size()));
  if (to[static_cast<size_t>(ActorOf(earlier))] > earlier) return false;
  for (size_t i = 0; i < from.size(); ++i) to[i] = std::max(to[i], from[i]);
  steps_[later].after = std::max(steps_[later].after, earlier + 1);
  return true;
}

// The reversed run takes the steps in between that do not follow `earlier`, and
// then `later`. It can begin with any of those that follows none of the others.
std::vector<Actor> StepRaces::Reversers(size_t earlier, size_t later) const {
  std::vector<Actor> actors;
  if (steps_[later].after == earlier + 1) actors.push_back(ActorOf(later));
  for (size_t step = earlier + 1; step < later; ++step) {
    if (steps_[step].after <= earlier) actors.push_back(ActorOf(step));
  }
  return actors;
}

}  // namespace gort::internal
