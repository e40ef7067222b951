// What the scheduler's tests share.

#ifndef GORT_INTERNAL_SCHED_TEST_SUPPORT_H_
#define GORT_INTERNAL_SCHED_TEST_SUPPORT_H_

#include <atomic>
#include <functional>

#include "gort/internal/sched/events.h"
#include "gort/sync/sync.h"
#include "gort/test_support.h"

namespace gort {

// Goroutines that repeat `step` until the end of the scope.
class Loopers {
 public:
  enum Start { kAwaitAll, kInTheirTurn };

  Loopers(int count, const std::function<void()>& step,
          Start start = kAwaitAll) {
    for (int i = 0; i < count; ++i) {
      group_.Go([this, step] {
        ++started_;
        while (!stop_) step();
      });
    }
    if (start == kAwaitAll) Await([&] { return started_ == count; });
  }
  ~Loopers() {
    stop_ = true;
    group_.Wait();
  }

 private:
  std::atomic<int> started_ = 0;
  std::atomic<bool> stop_ = false;
  sync::WaitGroup group_;
};

inline int PausedThreads() {
  return internal::ReadSchedulerCounts().paused_threads;
}

}  // namespace gort

#endif  // GORT_INTERNAL_SCHED_TEST_SUPPORT_H_
