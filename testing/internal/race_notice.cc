#include "gort/testing/internal/race_notice.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <cstdio>

#include "gort/internal/base/race.h"
#include "gort/internal/base/thread_state.h"
#include "gort/testing/internal/test_bubble.h"

namespace gort::internal {

void RaceNotice::Arm(uint64_t seed) {
  if (!kRaceDetector) return;
  size = static_cast<size_t>(std::snprintf(
      text, sizeof text,
      "gort: Explore met this report in the run with seed %" PRIu64 "\n",
      seed));
}

}  // namespace gort::internal

#ifdef GORT_INTERNAL_TSAN
// The sanitizer calls this on the racing thread, once it has printed a report
// and while it holds its own locks. `write` would be intercepted.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" __attribute__((no_sanitize("thread"))) void __tsan_on_report(
    const void* /*report*/) {
  auto* bubble = static_cast<gort::internal::TestBubble*>(
      gort::internal::ThisThread().bubble);
  if (bubble == nullptr || bubble->race_notice.size == 0) return;
  bubble->race_notice.seen = true;
  syscall(SYS_write, STDERR_FILENO, bubble->race_notice.text,
          bubble->race_notice.size);
}
#endif
