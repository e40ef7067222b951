// Where a crash report goes, and how the process then ends.

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "gort/debug/debug.h"
#include "gort/gort.h"
#include "gort/internal/base/printer.h"
#include "gort/internal/base/race.h"
#include "gort/internal/process/test_program.h"
#include "gort/testing/support/helpers.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

TEST(CrashTest, ReportAlsoGoesToTheLatestCrashOutput) {
  std::array<int, 2> replaced{};
  std::array<int, 2> latest{};
  ASSERT_EQ(pipe(replaced.data()) + pipe(latest.data()), 0);
  const std::string report = RunProgram([&] {
    if (!debug::SetCrashOutput(replaced[1]).ok() ||
        !debug::SetCrashOutput(latest[1]).ok() || close(latest[1]) != 0 ||
        debug::SetCrashOutput(latest[1]).ok()) {
      return 1;
    }
    return Main([] { throw Panic("boom"); });
  });
  const std::string removed = RunProgram([&] {
    if (!debug::SetCrashOutput(replaced[1]).ok() ||
        !debug::SetCrashOutput(-1).ok())
      return 1;
    return Main([] { throw Panic("boom"); });
  });
  close(replaced[1]), close(latest[1]);
  EXPECT_TRUE(Has(report, {"panic: boom", "goroutine 1 ["}));
  EXPECT_EQ(ReadToEnd(latest[0]) + "[2]", report);
  EXPECT_TRUE(Has(removed, {"panic: boom", "[2]"}));
  EXPECT_EQ(ReadToEnd(replaced[0]), "");
  close(replaced[0]), close(latest[0]);
}

TEST(CrashTest, CrashLevelRunsTheProgramsAbortHandler) {
  EXPECT_TRUE(Has(RunProgram([] {
                    const rlimit no_core = {0, 0};
                    setrlimit(RLIMIT_CORE, &no_core);
                    setenv("GOTRACEBACK", "crash", 1);
                    std::signal(SIGABRT, [](int) {
                      internal::WriteFully(STDOUT_FILENO, "<handler>");
                    });
                    return Main([] { throw Panic("boom"); });
                  }),
                  {"panic: boom", "<handler>[signal 6]"}));
}

TEST(CrashTest, PthreadExitOnAGoroutineIsNamed) {
  if (internal::kRaceDetector) GTEST_SKIP() << "TSan refuses it first";
  EXPECT_TRUE(Has(
      RunProgram([] { return Main([] { pthread_exit(nullptr); }); }),
      {"fatal error: pthread_exit", "gort::Goexit", "goroutine 1 [", "[2]"}));
}

}  // namespace
}  // namespace gort
