// The main function of gort's own tests.

#include <csignal>
#include <cstdlib>
#include <ctime>

#include "gort/testing/leaks.h"
#include "gtest/gtest.h"

namespace {

// Shortly before Bazel gives up on a test that hangs, SIGQUIT makes it fail
// with every goroutine's stack. A thread for this would rule out deadlock
// reports.
void DumpBeforeTheTimeOut() {
  const char* seconds = std::getenv("TEST_TIMEOUT");
  sigevent event = {};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGQUIT;
  timer_t timer = {};
  if (seconds == nullptr || timer_create(CLOCK_MONOTONIC, &event, &timer) != 0)
    return;
  itimerspec once = {};
  once.it_value.tv_sec = std::atoi(seconds) * 9 / 10;
  timer_settime(timer, 0, &once, nullptr);
}

}  // namespace

// The system's Abseil is not instrumented, so TSan misses the reference count
// that orders the freeing of a Status after its other users.
// NOLINTNEXTLINE(*-reserved-identifier, cert-dcl*, *-identifier-naming)
extern "C" const char* __tsan_default_suppressions() {
  return "race:Status::Unref";
}

int main(int argc, char** argv) {
  // A forked child cannot use the runtime, so death tests start a new process.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  testing::InitGoogleTest(&argc, argv);
  gort::synctest::CheckEachTestForLeaks();
  DumpBeforeTheTimeOut();
  return RUN_ALL_TESTS();
}
