#include "gort/testing/internal/exhaustive.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "gort/internal/sched/wait/operation.h"
#include "gort/testing/internal/run_log.h"

namespace gort::internal {

// ---- Footprints ----

// A step's footprint is what it reads and writes. Two steps commute unless one
// writes what the other uses.
//
// Only synchronization objects count. A program without data races reaches its
// other memory through those, so steps that commute on them commute altogether.
//
// Every step reads the time, so the clock's steps commute with none. Every
// operation also reads the imaginary object `kEverything`. An operation whose
// reach is unknown, such as a cancellation or a timer's Stop, writes that
// object, and so commutes with no other.

namespace {

struct Access {
  const void* object;
  bool writes;
};

constexpr const void* kEverything = nullptr;

bool Conflict(Access a, Access b) {
  return a.object == b.object && (a.writes || b.writes);
}

// None of the following calls malloc.
using AccessVisitor = absl::FunctionRef<void(Access)>;

void VisitObjects(const Intent& intent, const RunLog& log, bool writes,
                  AccessVisitor visit) {
  const OpTraits::Reach reach = TraitsOf(intent.op).reach;
  visit({kEverything, reach == OpTraits::kUnknown});
  if (reach != OpTraits::kOwnObjects) return;
  if (intent.object != nullptr) visit({intent.object, writes});
  for (const LoggedCase& each : log.CasesOf(intent)) {
    if (each.channel != nullptr) visit({each.channel, writes});
  }
}

// Its address stands for the time.
constexpr char kTime = 0;

// Visits what is known of a step's footprint before the step is taken.
// `only_reads` says that it will not change its objects.
void VisitIntended(const Intent& intent, const RunLog& log, bool only_reads,
                   AccessVisitor visit) {
  visit({&kTime, false});
  switch (intent.kind) {
    case Intent::Kind::kStart:
      return;
    case Intent::Kind::kCallbackStart:
      return visit({kEverything, true});
    case Intent::Kind::kResume:
      // Whoever ends a wait for a channel also completes the transfer.
      if (TraitsOf(intent.op).kind == kChannelKind) return;
      break;
    case Intent::Kind::kOperation:
      if (intent.op == Op::kGo || intent.op == Op::kGosched) return;
      break;
  }
  const bool writes = TraitsOf(intent.op).effect != OpTraits::kReads;
  VisitObjects(intent, log, writes && !only_reads, visit);
}

// Visits what a step writes by blocking in `wait`, or by ending that wait. To
// end a select's wait is to take it off all its channels.
void VisitWaitedFor(const Intent& wait, const RunLog& log,
                    AccessVisitor visit) {
  VisitObjects(wait, log, /*writes=*/true, visit);
}

// Visits the part of a step's footprint that one of its entries stands for.
void VisitAccesses(const LogEntry& entry, const RunLog& log,
                   AccessVisitor visit) {
  switch (entry.kind) {
    case LogEntry::Kind::kStep:
      // What a select writes follows from its other entries.
      return VisitIntended(entry.intent, log,
                           /*only_reads=*/entry.intent.op == Op::kSelect,
                           visit);
    case LogEntry::Kind::kSelected: {
      if (entry.intent.kind == Intent::Kind::kResume) return;
      const std::span<const LoggedCase> cases = log.CasesOf(entry.intent);
      const auto position = static_cast<size_t>(entry.value);
      if (position < cases.size() && cases[position].channel != nullptr) {
        visit({cases[position].channel, true});
      }
      return;
    }
    case LogEntry::Kind::kBlock:
    case LogEntry::Kind::kWake:
      return VisitWaitedFor(entry.intent, log, visit);
    case LogEntry::Kind::kTouch:
      visit({kEverything, false});
      [[fallthrough]];
    case LogEntry::Kind::kRand:
      return visit({entry.intent.object, true});
    case LogEntry::Kind::kSpawn:
      // It has set off a callback, which may have been waiting for anything.
      if (entry.intent.kind == Intent::Kind::kCallbackStart) {
        visit({kEverything, true});
      }
      return;
    case LogEntry::Kind::kTimer:
    case LogEntry::Kind::kEarlyTimer:
      return visit({&kTime, true});
    case LogEntry::Kind::kMade:
    case LogEntry::Kind::kExit:
    case LogEntry::Kind::kDraw:
      return;
  }
}

}  // namespace

// ---- Races ----

// A race is a pair of steps that could have come in the other order, to some
// effect.
//
// A step happens before a later one if one actor takes both, if it starts or
// wakes the later one's goroutine, if the two do not commute, or by a chain of
// these. They race if the only reason is that they do not commute.

class StepRaces {
 public:
  // Looks at the first `steps` steps. If `last_ends_run`, the last of them
  // failed, and so commutes with none.
  StepRaces(const RunLog& log, size_t steps, bool last_ends_run);

  size_t size() const { return steps_.size(); }
  // The first is the kStep.
  std::span<const LogEntry> EntriesOf(size_t step) const {
    return steps_[step].entries;
  }
  // The earlier steps that race with it.
  std::span<const size_t> RacesOf(size_t step) const {
    return steps_[step].races;
  }

  // The actors whose step, in place of `earlier`, can lead to `later` coming
  // before it. Any one of them will do.
  std::vector<Actor> Reversers(size_t earlier, size_t later) const;

 private:
  struct Step {
    std::span<const LogEntry> entries;
    // A vector clock: by actor, 1 + its last step that happens before this one
    // or is this one.
    std::vector<size_t> clock = {};
    size_t after = 0;  // 1 + the last step that happens before this one.
    std::vector<size_t> races = {};
  };

  Actor ActorOf(size_t step) const { return steps_[step].entries[0].actor; }
  // Returns false if that was known.
  bool Order(size_t earlier, size_t later);

  std::vector<Step> steps_;
};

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

// ---- The search ----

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

BubbleMember* ExhaustiveSearch::Pick(const Candidates& candidates) {
  RunState& run = *run_;
  const size_t step = run.steps++;
  if (step < run.end) {
    if (step > 0 && step >= path_.size()) UpdateSleepSet(step - 1);
    run.step_entry = log_.entries().size();
    run.draws = 0;
    BubbleMember* chosen = nullptr;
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
                              BubbleMember*& chosen) {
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
                              BubbleMember*& chosen) {
  if (std::cmp_greater_equal(step, std::min(kMostSearchedSteps, max_steps_))) {
    complete_ = false;
    return false;
  }
  const bool has_clock = candidates.clock != Clock::kStopped;
  const bool all_wanted =
      max_preemptions_ && (has_clock || candidates.running() == nullptr);
  BubbleMember* const usual = candidates.WithoutPreemption();
  const bool spins = run_->streak >= kLongestStreak;
  bool found = false;
  const auto offer = [&](BubbleMember* member) {
    if (!IsWithinBound(candidates, member)) return;
    new_options_.PushBack(
        {step, ActorOf(member), /*wanted=*/all_wanted || member == nullptr});
    if (Sleeps(ActorOf(member), step)) return;
    if (!std::exchange(found, true) || (spins ? chosen : member) == usual) {
      chosen = member;
    }
  };
  for (BubbleMember* m = candidates.ready.front(); m != nullptr;
       m = m->links.next) {
    offer(m);
  }
  if (has_clock) offer(nullptr);
  return found;
}

bool ExhaustiveSearch::IsWithinBound(const Candidates& candidates,
                                     const BubbleMember* member) const {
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

// Wakes the sleepers that conflict with `step`, which has just ended.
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
