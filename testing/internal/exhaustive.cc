#include "gort/testing/internal/exhaustive.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "gort/internal/sched/wait/operation.h"
#include "gort/testing/internal/footprint.h"

namespace gort::internal {
namespace {

using Clock = Candidates::Clock;

// A longer run is finished fairly, and the rest of it is not searched.
constexpr int64_t kMostSearchedSteps = 10'000;
// After so many steps in a row a goroutine may be spinning, so another is tried
// first.
constexpr int kLongestStreak = 100;

// Whether the step could come only once all goroutines were blocked.
bool NeedsAllBlocked(std::span<const LogEntry> entries, bool early_timers,
                     bool time_moved) {
  const LogEntry& step = entries.front();
  if (step.actor == kClock) return !early_timers && time_moved;
  return step.intent.kind == Intent::Kind::kResume &&
         step.intent.op == Op::kSynctestWait;
}

}  // namespace

ExhaustiveSearch::ExhaustiveSearch(const synctest::ExploreOptions& options,
                                   const RunLog& log)
    : max_preemptions_(options.max_preemptions),
      max_steps_(options.max_steps),
      early_timers_(options.early_timers),
      log_(log),
      run_(std::in_place, max_steps_) {}

Member* ExhaustiveSearch::Pick(const Candidates& candidates) {
  RunState& run = *run_;
  const size_t step = run.steps++;
  if (step < run.end) {
    if (step > 0 && step >= path_.size()) UpdateSleepSet(step - 1);
    run.step_entry = log_.entries().size();
    run.draws = 0;
    Member* chosen = nullptr;
    if (step < path_.size() ? Follow(candidates, step, chosen)
                            : Choose(candidates, step, chosen)) {
      if (candidates.Preempts(chosen)) ++run.preemptions;
      run.streak = chosen == candidates.last ? run.streak + 1 : 0;
      return chosen;
    }
    run.end = step;
  }
  return run.rest.Pick(candidates);
}

bool ExhaustiveSearch::Follow(const Candidates& candidates, size_t step,
                              Member*& chosen) {
  const auto is_candidate = [&](const Option& option) {
    return option.actor == kClock ? candidates.clock != Clock::kStopped
                                  : candidates.Find(option.actor) != nullptr;
  };
  if (!std::ranges::all_of(path_[step].options, is_candidate)) {
    complete_ = false;
    return false;
  }
  chosen = candidates.Find(path_[step].taken.actor);
  return true;
}

// Returns false if the rest of the run has nothing new, or is out of reach.
bool ExhaustiveSearch::Choose(const Candidates& candidates, size_t step,
                              Member*& chosen) {
  if (std::cmp_greater_equal(step, std::min(kMostSearchedSteps, max_steps_))) {
    complete_ = false;
    return false;
  }
  const bool has_clock = candidates.clock != Clock::kStopped;
  const bool all_wanted =
      max_preemptions_ && (has_clock || candidates.running() == nullptr);
  Member* const usual = candidates.WithoutPreemption();
  const bool spins = run_->streak >= kLongestStreak;
  bool found = false;
  const auto offer = [&](Member* member) {
    if (!IsWithinBound(candidates, member)) return;
    new_options_.PushBack(
        {step, ActorOf(member), /*wanted=*/all_wanted || member == nullptr});
    if (Sleeps(ActorOf(member), step)) return;
    if (!std::exchange(found, true) || (spins ? chosen : member) == usual) {
      chosen = member;
    }
  };
  for (Member* m = candidates.ready.front(); m != nullptr; m = m->links.next) {
    offer(m);
  }
  if (has_clock) offer(nullptr);
  return found;
}

bool ExhaustiveSearch::IsWithinBound(const Candidates& candidates,
                                     const Member* member) const {
  return !max_preemptions_ || run_->preemptions < *max_preemptions_ ||
         !candidates.Preempts(member);
}

uint32_t ExhaustiveSearch::Below(uint32_t bound) {
  RunState& run = *run_;
  const size_t step = run.steps - 1;
  if (step >= run.end) return run.rest.Below(bound);
  const size_t index = run.draws++;
  if (step >= path_.size() || index >= path_[step].draws.size()) {
    new_draws_.PushBack({step, 0, bound});
    return 0;
  }
  const Draw& draw = path_[step].draws[index];
  if (draw.bound == bound) return draw.value;
  complete_ = false;
  return 0;
}

// `step` is the one that has just ended.
void ExhaustiveSearch::UpdateSleepSet(size_t step) {
  if (!log_.whole()) return;
  const std::span<const LogEntry> entries =
      log_.entries().subspan(run_->step_entry);
  for (SleepEntry& asleep : sleep_set_) {
    if (asleep.until == kEndless && Wakes(asleep, entries)) {
      asleep.until = step;
    }
  }
}

bool ExhaustiveSearch::Wakes(const SleepEntry& asleep,
                             std::span<const LogEntry> step) const {
  if (asleep.exceeds_intent) return true;
  bool conflict = false;
  const auto compare = [&](Access own) {
    for (const LogEntry& entry : step) {
      VisitAccesses(entry, log_,
                    [&](Access other) { conflict |= Conflict(own, other); });
    }
  };
  // Only a body that does not repeat itself can lack the goroutine.
  const auto intent_of = [&](Actor actor) {
    const auto index = static_cast<size_t>(actor - kMain);
    return index < members_.size() ? members_.items()[index]->intent : Intent();
  };
  VisitIntended(intent_of(asleep.actor), log_, asleep.only_reads, compare);
  for (const Actor woken : asleep.wakes) {
    VisitWaitedFor(intent_of(woken), log_, compare);
  }
  return conflict;
}

bool ExhaustiveSearch::Sleeps(Actor actor, size_t step) const {
  return std::ranges::any_of(sleep_set_, [&](const SleepEntry& asleep) {
    return asleep.actor == actor && asleep.from <= step && step <= asleep.until;
  });
}

bool ExhaustiveSearch::Advance(bool cut_short) {
  if (log_.whole()) {
    AnalyzeRun(cut_short);
  } else {
    complete_ = false;
  }
  new_options_.Clear();
  new_draws_.Clear();
  members_.Clear();
  run_.emplace(max_steps_);
  return Backtrack();
}

void ExhaustiveSearch::AnalyzeRun(bool cut_short) {
  const size_t steps = std::min(run_->steps, run_->end);
  const bool last_ends_run = cut_short && steps > 0 && steps == run_->steps;
  const StepRaces races(log_, steps, last_ends_run);
  if (steps < path_.size()) complete_ = false;
  const size_t first_new = path_.empty() ? 0 : path_.size() - 1;
  path_.resize(steps);
  for (const Option& option : new_options_.items()) {
    if (option.step < steps) path_[option.step].options.push_back(option);
  }
  for (const Draw& draw : new_draws_.items()) {
    path_[draw.step].draws.push_back(draw);
  }
  int64_t time = 0;
  for (size_t step = 0; step < steps; ++step) {
    const std::span<const LogEntry> entries = races.EntriesOf(step);
    const bool time_moved =
        entries[0].actor == kClock && entries.size() > 1 &&
        std::exchange(time, entries[1].value) != entries[1].value;
    if (step < first_new) continue;
    NoteEffects(path_[step], entries);
    if (NeedsAllBlocked(entries, early_timers_, time_moved)) continue;
    for (const size_t earlier : races.RacesOf(step)) {
      AddBacktrackPoint(races, earlier, step);
    }
  }
  if (last_ends_run) {
    path_.back().taken.exceeds_intent = true;
    for (Option& option : path_.back().options) option.wanted = true;
  }
}

void ExhaustiveSearch::NoteEffects(Node& node,
                                   std::span<const LogEntry> entries) const {
  const LogEntry& step = entries.front();
  node.taken.actor = step.actor;
  for (Option& option : node.options) {
    if (option.actor == step.actor) option.wanted = option.tried = true;
  }
  for (const LogEntry& entry : entries) {
    VisitAccesses(entry, log_,
                  [&](Access made) { node.taken.only_reads &= !made.writes; });
    if (entry.kind == LogEntry::Kind::kWake) {
      node.taken.wakes.push_back(static_cast<Actor>(entry.value));
      continue;
    }
    VisitAccesses(entry, log_, [&](Access made) {
      bool foreseen = false;
      VisitIntended(step.intent, log_, /*only_reads=*/false,
                    [&](Access intended) {
                      foreseen |= intended.object == made.object &&
                                  (intended.writes || !made.writes);
                    });
      node.taken.exceeds_intent |= !foreseen;
    });
  }
}

void ExhaustiveSearch::AddBacktrackPoint(const StepRaces& races, size_t earlier,
                                         size_t later) {
  std::vector<Option>& options = path_[earlier].options;
  if (max_preemptions_) {
    for (Option& option : options) option.wanted = true;
    return;
  }
  Option* first = nullptr;
  for (const Actor actor : races.Reversers(earlier, later)) {
    const auto option = std::ranges::find(options, actor, &Option::actor);
    if (option == options.end()) continue;
    if (option->wanted || Sleeps(actor, earlier)) return;
    if (first == nullptr) first = &*option;
  }
  if (first != nullptr) first->wanted = true;
}

// Changes the last choice that has an alternative, and drops those after it.
bool ExhaustiveSearch::Backtrack() {
  for (; !path_.empty(); path_.pop_back()) {
    const size_t step = path_.size() - 1;
    Node& node = path_.back();
    while (!sleep_set_.empty() && sleep_set_.back().from > step) {
      sleep_set_.pop_back();
    }
    while (!node.draws.empty() &&
           ++node.draws.back().value >= node.draws.back().bound) {
      node.draws.pop_back();
    }
    if (node.draws.empty()) {
      const auto next =
          std::ranges::find_if(node.options, [&](const Option& o) {
            return o.wanted && !o.tried && !Sleeps(o.actor, step);
          });
      if (next == node.options.end()) continue;
      next->tried = true;
      node.taken.from = step;
      SleepEntry done = std::exchange(node.taken, {.actor = next->actor});
      if (!max_preemptions_) sleep_set_.push_back(std::move(done));
    }
    for (SleepEntry& asleep : sleep_set_) {
      if (asleep.until >= step) asleep.until = kEndless;
    }
    return true;
  }
  return false;
}

}  // namespace gort::internal
