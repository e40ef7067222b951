// A depth-first search of all schedules, which skips those that differ only in
// the order of steps that commute. The method is source-set dynamic
// partial-order reduction, with sleep sets.
//
// Each run repeats the one before it up to some step, and there chooses another
// actor. An actor is "wanted" at a step only if some run has shown a race, two
// conflicting steps in no forced order, that choosing it would reverse. Once an
// actor has been tried at a step it "sleeps": it is not chosen again until a
// step that conflicts with its own, because any run that chose it sooner would
// be equivalent to one that has been made.
//
// The method assumes that no actor can stop another from being a candidate.
// That holds among goroutines. But a goroutine can stop a timer, so the clock
// is wanted wherever it is a candidate.
//
// With a bound on preemptions, the run that would stand in for a skipped one
// may itself be out of bounds. So then nobody sleeps, and just one thing is
// skipped: a preemption ahead of a step that races with no later one. That is
// safe, since the same preemption after that step has the same effect.

#ifndef GORT_TESTING_INTERNAL_EXHAUSTIVE_H_
#define GORT_TESTING_INTERNAL_EXHAUSTIVE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "gort/testing/explore.h"
#include "gort/testing/internal/run_log.h"
#include "gort/testing/internal/strategy.h"

namespace gort::internal {

class StepRaces;

class ExhaustiveSearch final : public Strategy {
 public:
  // Every run is logged in `log`.
  ExhaustiveSearch(const synctest::ExploreOptions& options, const RunLog& log);

  // Call it after each run. `cut_short` says that a failure ended the run while
  // goroutines could go on. Returns whether there is another run to make.
  bool Advance(bool cut_short);

  // False if some schedules could not be tried: a run was too long, did not
  // repeat the one before, or depended on something that the search cannot
  // vary.
  bool complete() const { return complete_; }
  void NoteIncomplete() { complete_ = false; }

  void OnSpawn(BubbleMember& member) override { members_.PushBack(&member); }
  BubbleMember* Pick(const Candidates& candidates) override;
  uint32_t Below(uint32_t bound) override;
  bool OutOfSteps() const override { return run_->rest.OutOfSteps(); }

 private:
  static constexpr size_t kEndless = SIZE_MAX;

  struct Draw {
    size_t step;
    uint32_t value;
    uint32_t bound;
  };
  struct Option {
    size_t step;
    Actor actor;
    bool wanted;
    bool tried = false;
  };
  // Addresses differ between runs, so a sleeping actor's footprint is worked
  // out anew from its intent, and from those of the goroutines that its step
  // woke.
  struct SleepEntry {
    Actor actor = kClock;
    std::vector<Actor> wakes = {};
    bool only_reads = true;
    bool exceeds_intent = false;  // Then any step wakes it.
    size_t from = 0;              // The steps at which it sleeps, inclusive.
    size_t until = kEndless;
  };
  // A step of the current run.
  struct Node {
    std::vector<Option> options = {};
    std::vector<Draw> draws = {};
    SleepEntry taken = {};  // Over all the values of `draws` so far.
  };
  struct RunState {
    explicit RunState(int64_t max_steps)
        : rest(/*seed=*/0, max_steps, RandomStrategy::Mode::kFair) {}

    RandomStrategy rest;    // Makes the steps from `end` on.
    size_t end = kEndless;  // Where the search lost interest in this run.
    size_t steps = 0;
    size_t step_entry = 0;  // Where the latest step begins in the log.
    size_t draws = 0;       // In that step.
    int preemptions = 0;
    int streak = 0;  // Steps in a row by one goroutine.
  };

  // During a run.
  bool Choose(const Candidates& candidates, size_t step, BubbleMember*& chosen);
  bool Follow(const Candidates& candidates, size_t step, BubbleMember*& chosen);
  bool IsWithinBound(const Candidates& candidates,
                     const BubbleMember* member) const;
  void UpdateSleepSet(size_t step);
  bool Wakes(const SleepEntry& asleep, std::span<const LogEntry> step) const;
  bool Sleeps(Actor actor, size_t step) const;

  // Between runs.
  void AnalyzeRun(bool cut_short);
  void NoteEffects(Node& node, std::span<const LogEntry> entries) const;
  void AddBacktrackPoint(const StepRaces& races, size_t earlier, size_t later);
  bool Backtrack();

  const std::optional<int> max_preemptions_;
  const int64_t max_steps_;
  const bool early_timers_;
  const RunLog& log_;
  bool complete_ = true;

  std::vector<Node> path_;  // The next run follows these.
  std::vector<SleepEntry> sleep_set_;
  std::optional<RunState> run_;
  // What the run finds beyond `path_`, and its goroutines by number.
  MappedVector<Option> new_options_;
  MappedVector<Draw> new_draws_;
  MappedVector<const BubbleMember*> members_;
};

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_EXHAUSTIVE_H_
