// Who makes the choices of an explored run.
//
// Before each step the bubble shows a strategy the candidates, which are the
// goroutines that could run and perhaps the clock, and the strategy picks one.
// The random strategy is here. The others replay a schedule (schedule.h) or try
// all schedules (exhaustive.h).

#ifndef GORT_TESTING_INTERNAL_STRATEGY_H_
#define GORT_TESTING_INTERNAL_STRATEGY_H_

#include <array>
#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include "gort/internal/base/clock.h"
#include "gort/internal/base/list.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/operation.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/testing/internal/run_log.h"

namespace gort::internal {

// A std::mutex, std::shared_mutex or std::once_flag that a goroutine holds.
struct StdHold {
  void* lock;
  Op taken_by;
};

// A goroutine's dealings with the standard library; see std_primitives.cc.
struct StdState {
  std::array<StdHold, 16> holds;
  uint32_t hold_count = 0;
  // How many of the thread's locks, as the runtime counts them, do not stop the
  // goroutine from taking steps.
  int known_locks = 0;
  // How many calls it is in that C++ takes to be noexcept, and that a failed
  // run therefore cannot unwind.
  int noexcept_calls = 0;
  // While it is not 0, calls go straight to libc.
  int bypasses = 0;
  // The latest readings of the system clock and of the steady clock.
  std::array<Nanos, 2> readings = {};
  // The real time limit of the latest timed wait, and its virtual equivalent.
  Nanos real_limit = 0;
  Nanos virtual_limit = 0;
  bool timed_out = false;  // Until the next step or reading of a clock.
};

// Raises one of those counts for as long as it lives.
class [[nodiscard]] Raised {
 public:
  explicit Raised(int& count) : count_(++count) {}
  Raised(const Raised&) = delete;
  Raised& operator=(const Raised&) = delete;
  ~Raised() { --count_; }

 private:
  int& count_;
};

// What a bubble knows about one of its goroutines.
struct BubbleMember {
  enum class State : uint8_t {
    kRunning,  // The bubble has admitted it: handed it to the scheduler.
    kWoken,    // The same, and the wait that it is beginning has already ended.
    kReady,    // It could run, if the bubble admitted it.
    kParked,
  };

  // These are guarded by the bubble's lock.
  Goroutine* goroutine = nullptr;  // Null while the record is free.
  Actor number = 0;
  Actor parent = 0;  // 0 unless its creator started it directly.
  // The main goroutine, or one that a timer starts for the runtime's own ends.
  bool is_root = false;
  BubbleMember* newest_child = nullptr;
  State state = State::kReady;
  ListLinks<BubbleMember> links;
  std::optional<Withdraw> withdraw;  // Cancels its wait. It works only once.
  int64_t last_step = 0;             // When it was last admitted.
  int64_t priority = 0;              // For the strategy.
  // How many looks in a row have found its thread blocked in the kernel.
  int kernel_sightings = 0;
  bool was_in_kernel = false;  // In this step, and the others went on.
  Task::Act act = nullptr;     // Its function, if the run's plan wraps that.

  // These are the goroutine's own while it runs.
  Intent intent;
  Intent next_select;  // Gathers the cases ahead of a select's schedule point.
  int locks = 0;       // Those that it has taken, less those it has released.
  StdState std_state;

  // The rest is for the end of a failed run; see teardown.cc.
  bool stops_at_unlock = false;  // It has failed under GoogleTest's mutex.
  bool orphan = false;           // An ancestor has ended.
  bool at_safe_point = false;
  bool unwound = false;  // It has had its one chance to unwind.
  int points_since_failure = 0;
};

// The records of one bubble's goroutines. A goroutine is started by pinned
// code, which may not call malloc, so they come from mapped pages. They are
// reused and never freed.
class MemberTable {
 public:
  void Reset() { started_ = 0; }

  BubbleMember& Add(Goroutine& goroutine);
  void Remove(BubbleMember& member);

  int64_t size() const { return size_; }

  // Returns them oldest first, with `orphan` up to date. It allocates.
  std::vector<BubbleMember*> All();

 private:
  struct Slab {
    Slab* next = nullptr;
    std::array<BubbleMember, 256> members;
  };

  Slab* slabs_ = nullptr;
  List<BubbleMember> free_;
  int64_t size_ = 0;
  int64_t started_ = 0;
};

// The actors that could take the next step. Where a BubbleMember* names one,
// null is the clock.
struct Candidates {
  enum class Clock : uint8_t {
    kStopped,  // It is no candidate.
    kDue,      // A timer is due already.
    kAhead,    // It would jump to the next timer.
  };

  // The goroutine that would run on if nothing interfered, or null.
  BubbleMember* running() const {
    return last != nullptr && last->intent.op != Op::kGosched ? last : nullptr;
  }

  // Whether a step of `member` stops a goroutine that neither blocks nor
  // yields, or moves the clock past one that could run.
  bool Preempts(const BubbleMember* member) const {
    if (member == nullptr && clock == Clock::kAhead) return !ready.empty();
    return running() != nullptr && member != running();
  }

  // A choice that is no preemption.
  BubbleMember* WithoutPreemption() const {
    if (running() != nullptr) return running();
    return clock == Clock::kDue ? nullptr : ready.front();
  }

  // Null if that goroutine is not ready.
  BubbleMember* Find(Actor number) const {
    BubbleMember* member = ready.front();
    while (member != nullptr && member->number != number) {
      member = member->links.next;
    }
    return member;
  }

  const List<BubbleMember>& ready;
  // It took the last step, and is at a schedule point. May be null.
  BubbleMember* last;
  Clock clock;
  // Whether the clock's step would make a total of `guard` or more that early
  // timers have skipped.
  bool clock_is_distant;
};

inline Actor ActorOf(const BubbleMember* member) {
  return member == nullptr ? kClock : member->number;
}

// All calls come pinned and under the bubble's lock, so none may call malloc.
// None comes once the run has failed.
class Strategy {
 public:
  virtual void OnSpawn(BubbleMember& /*member*/) {}
  // Called for every step, also if there is only one candidate.
  virtual BubbleMember* Pick(const Candidates& candidates) = 0;
  // Draws a select's case, or the order of timers that are due together.
  virtual uint32_t Below(uint32_t bound) = 0;
  // Whether the run has had all the steps that it may.
  virtual bool OutOfSteps() const = 0;

 protected:
  ~Strategy() = default;
};

// Gives the same numbers with any standard library. The standard fixes this
// engine's output, but not that of any distribution.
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
class RandomStrategy final : public Strategy {
 public:
  enum class Mode : uint8_t {
    kAnyTimer,
    // A distant timer, whose early firing would skip `guard` or more, fires
    // early only after `max_steps`, in case the program is polling for it. The
    // run then gets as many steps again.
    kNearTimers,
    // The same, with no unfair steps: the end of another strategy's run.
    kFair,
  };

  RandomStrategy(uint64_t seed, int64_t max_steps, Mode mode);

  void OnSpawn(BubbleMember& member) override;
  BubbleMember* Pick(const Candidates& candidates) override;
  uint32_t Below(uint32_t bound) override { return random_.Below(bound); }
  bool OutOfSteps() const override;

 private:
  bool ClockGoesFirst(const Candidates& candidates);
  BubbleMember& PickAny(const List<BubbleMember>& ready);
  void Demote(BubbleMember& member) { member.priority = --lowest_priority_; }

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

#endif  // GORT_TESTING_INTERNAL_STRATEGY_H_
