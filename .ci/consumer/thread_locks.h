#ifndef GORT_CI_CONSUMER_THREAD_LOCKS_H_
#define GORT_CI_CONSUMER_THREAD_LOCKS_H_

#include <atomic>
#include <cstdio>
#include <mutex>

#include "gort/gort.h"
#include "gort/sync/sync.h"

// Whether this program was linked so that gort sees pthread locks. If it does
// not, a goroutine that yields leaves its thread, and with it the recursive
// mutex, to the next one.
inline bool LocksKeepTheirThread() {
  const int procs = gort::GOMAXPROCS(1);
  std::recursive_mutex mu;
  std::atomic<int> holders = 0, intrusions = 0;
  gort::sync::WaitGroup wg;
  for (int i = 0; i < 8; ++i) {
    wg.Go([&] {
      const std::lock_guard hold(mu);
      if (++holders > 1) ++intrusions;
      gort::Gosched();
      --holders;
    });
  }
  wg.Wait();
  gort::GOMAXPROCS(procs);
  std::printf("%d goroutines entered a held mutex\n", intrusions.load());
  return intrusions == 0;
}

#endif  // GORT_CI_CONSUMER_THREAD_LOCKS_H_
