// The choices of one explored run, all drawn from its seed.
//
// Half the seeds make a random walk: any ready goroutine is as likely as any
// other. The rest use PCT, probabilistic concurrency testing: goroutines get
// random priorities, the highest runs, and at a few random steps it drops to
// the bottom. That finds bugs which need one goroutine to lag far behind.
//
// PCT wants to know a run's length. Learning it from earlier runs would make a
// seed depend on them, so each seed makes its own guess.
//
// Priorities and early timers are unfair, and could starve a correct program
// for ever. They end at a horizon, after which every run is a random walk.

#ifndef GORT_TESTING_INTERNAL_STRATEGY_H_
#define GORT_TESTING_INTERNAL_STRATEGY_H_

#include <array>
#include <cstdint>
#include <random>

#include "gort/internal/base/list.h"
#include "gort/testing/internal/member.h"

namespace gort::internal {

// The standard fixes this engine's output, but no distribution's.
class SeededRandom {
 public:
  void Seed(uint64_t seed) { engine_.seed(seed); }
  uint64_t Bits() { return engine_(); }
  uint32_t Below(uint32_t bound) {
    return static_cast<uint32_t>((engine_() >> 32) * bound >> 32);
  }

 private:
  std::mt19937_64 engine_;
};

class Strategy {
 public:
  explicit Strategy(SeededRandom& random);

  void OnSpawn(Member& member) { member.priority = random_.Below(UINT32_MAX); }
  void Demote(Member& member) { member.priority = --lowest_priority_; }

  // Each step is counted, and then goes to a timer or to a goroutine.
  void CountStep() { ++steps_; }
  bool TimerGoesFirst();
  Member& Pick(const List<Member>& ready);

  int64_t steps() const { return steps_; }
  int64_t fair_steps() const { return steps_ - horizon_; }

 private:
  Member& PickAny(const List<Member>& ready);

  SeededRandom& random_;
  bool by_priority_;
  int64_t horizon_;
  std::array<int64_t, 3> change_points_ = {};  // 0 is no step.
  uint32_t timer_odds_;                        // One in so many steps.
  int64_t lowest_priority_ = 0;
  int64_t steps_ = 0;
};

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_STRATEGY_H_
