// One call of Explore: its runs, and the replays and the report of each
// failure.

#ifndef GORT_TESTING_INTERNAL_EXPLORER_H_
#define GORT_TESTING_INTERNAL_EXPLORER_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "gort/testing/explore.h"
#include "gort/testing/internal/outcome.h"
#include "gort/testing/internal/schedule.h"
#include "gort/testing/internal/strategy.h"
#include "gort/testing/internal/test_bubble.h"

namespace gort::internal {

class Explorer {
 public:
  Explorer(const synctest::ExploreOptions& options,
           absl::FunctionRef<void()> body)
      : options_(options), body_(body) {}

  // Each is called on a goroutine, once.
  synctest::Report TrySeeds() &&;
  synctest::Report TryAllSchedules() &&;
  synctest::Report Replay(const Schedule& schedule) &&;

 private:
  // How to make a run again: by its seed, or else by its schedule.
  struct RunSpec {
    uint64_t seed;
    RandomStrategy::Mode mode = RandomStrategy::Mode::kAnyTimer;
    std::optional<Schedule> schedule = {};
  };

  RunPlan PlanFor(uint64_t seed) const;
  void Run(const RunSpec& spec, RunPlan plan, RunOutcome& outcome) const;
  // The plan of a replay of `found_`.
  RunPlan ReplayPlan(uint64_t seed) const;

  bool WantsMoreRuns() const;
  // These concern `found_`.
  void NoteFailure(const RunSpec& spec, bool replays);
  std::string ReplayFailure(const RunSpec& spec);
  void ShrinkFailure(uint64_t seed);
  synctest::Failure Describe(const RunSpec& spec,
                             const std::string& difference);
  std::string HeadlineOf(const RunOutcome& outcome) const;

  const synctest::ExploreOptions options_;
  const absl::FunctionRef<void()> body_;
  synctest::Report report_;
  // The position in `report_.failures`.
  std::map<RunOutcome::Signature, size_t> known_;
  RunOutcome found_;  // Of the latest run of the search.
};

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_EXPLORER_H_
