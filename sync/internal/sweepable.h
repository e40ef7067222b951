// Containers that hold on to objects which nobody may ever ask for again. One
// background task visits them all, in place of Go's collector.

#ifndef GORT_SYNC_INTERNAL_SWEEPABLE_H_
#define GORT_SYNC_INTERNAL_SWEEPABLE_H_

#include <atomic>

#include "gort/internal/base/list.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/spawn/spawn.h"

namespace gort::internal {

class Sweepable {
 public:
  Sweepable(const Sweepable&) = delete;
  Sweepable& operator=(const Sweepable&) = delete;

  ListLinks<Sweepable> links;

 protected:
  constexpr Sweepable() = default;
  ~Sweepable() = default;

  // Asks for one Sweep, in about a second. The object must be sure to be
  // destroyed, which one on the stack of a goroutine in a bubble is not.
  void RequestSweep() {
    if (!SweepRequested()) Enlist();
  }

  // Becomes false just before Sweep is called.
  bool SweepRequested() const {
    RaceHidden hidden;
    return requested_.load();
  }

  // For the destructor. Afterwards no Sweep is running, unless it is the
  // caller.
  void CancelSweep();

 private:
  // Runs on a system goroutine. It must destroy users' objects last, since one
  // of them may own the container.
  virtual void Sweep() = 0;

  void Enlist();
  static Sweepable* NextToSweep();
  static void SweepAll();

  static void ScheduleSweep();

  std::atomic<bool> requested_ = false;
  std::atomic<bool> ever_requested_ = false;
  int list_ = 0;  // Which of the two it is on.
};

}  // namespace gort::internal

#endif  // GORT_SYNC_INTERNAL_SWEEPABLE_H_
