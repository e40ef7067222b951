// What the tests of sync and atomic share.

#ifndef GORT_SYNC_TEST_SUPPORT_H_
#define GORT_SYNC_TEST_SUPPORT_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

#include "gort/internal/base/clock.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/timer.h"
#include "gort/sync/wait_group.h"
#include "gtest/gtest.h"

namespace gort::sync {

// Takes the place of a destroyed object, so that a late touch shows.
inline constexpr uint64_t kPattern = 0x5a5a'5a5a'5a5a'5a5b;

// Runs `body(0)` to `body(count - 1)` at once, the last on a plain thread and
// the others on goroutines, and waits for them.
inline void InParallel(int count, const std::function<void(int)>& body) {
  WaitGroup wg;
  for (int i = 0; i < count - 1; ++i) wg.Go([&body, i] { body(i); });
  body(count - 1);
  wg.Wait();
}

inline void SleepFor(std::chrono::nanoseconds duration) {
  internal::SleepUntil(internal::DeadlineAfter(duration.count()));
}

inline void ExpectFatal(const std::function<void()>& misuse,
                        const std::string& text) {
  EXPECT_EXIT(misuse(), testing::ExitedWithCode(2),
              "fatal error: " + text + "\n");
}

}  // namespace gort::sync

#endif  // GORT_SYNC_TEST_SUPPORT_H_
