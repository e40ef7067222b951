// The choices of one run, all drawn from its seed.
//
// Half the seeds make a random walk: any ready goroutine is as likely as any
// other. The rest use PCT, probabilistic concurrency testing: goroutines get
// random priorities, the highest runs, and at a few random steps it drops to
// the bottom. That finds bugs which need one goroutine to lag far behind.
//
// PCT wants to know a run's length. Learning it from earlier runs would make a
// seed depend on them, so each seed makes its own guess.
//
// Priorities and frequent early timers are unfair, and could starve a correct
// program for ever. They end at a horizon, after which the run is a random walk
// of at most `max_steps`. A program that spins is slow until then, so most
// horizons are near. Priorities last for `max_steps` in a few runs, and in all
// if the user has raised that limit.

#ifndef GORT_TESTING_INTERNAL_RANDOM_STRATEGY_H_
#define GORT_TESTING_INTERNAL_RANDOM_STRATEGY_H_

#include <array>
#include <cstdint>
#include <random>

#include "gort/testing/internal/member.h"
#include "gort/testing/internal/strategy.h"

namespace gort::internal {

// The standard fixes this engine's output, but no distribution's.
class SeededRandom {
 public:
  explicit SeededRandom(uint64_t seed) : engine_(seed) {}
  uint64_t Bits() { return engine_(); }
  uint32_t Below(uint32_t bound) {
    return static_cast<uint32_t>((engine_() >> 32) * bound >> 32);
  }

 private:
  std::mt19937_64 engine_;
};

class RandomStrategy final : public Strategy {
 public:
  enum class Mode : uint8_t {
    kAnyTimer,
    // A distant timer fires early only after `max_steps`, since the program may
    // be polling for it. The run then gets as many steps again.
    kNearTimers,
    // The same, with no unfair steps: the end of another strategy's run.
    kFair,
  };

  RandomStrategy(uint64_t seed, int64_t max_steps, Mode mode);

  void OnSpawn(Member& member) override;
  Member* Pick(const Candidates& candidates) override;
  uint32_t Below(uint32_t bound) override { return random_.Below(bound); }
  bool OutOfSteps() const override;

 private:
  bool ClockGoesFirst(const Candidates& candidates);
  Member& PickAny(const List<Member>& ready);
  void Demote(Member& member) { member.priority = --lowest_priority_; }

  SeededRandom random_;
  const int64_t max_steps_;
  const Mode mode_;
  int64_t timer_horizon_ = 0;
  int64_t priority_horizon_ = 0;
  std::array<int64_t, 3> change_points_ = {};  // 0 is no step.
  uint32_t timer_odds_ = 0;                    // One in so many steps.
  int64_t lowest_priority_ = 0;
  int64_t steps_ = 0;
  int64_t fair_steps_ = 0;
  bool held_a_timer_back_ = false;
};

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_RANDOM_STRATEGY_H_
