// Children of a process whose runtime has started.

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/process/test_program.h"
#include "gort/internal/sched/stack/context.h"
#include "gort/net/net.h"
#include "gort/test_support.h"
#include "gort/testing/support/helpers.h"
#include "gort/time/time.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using namespace std::chrono_literals;

TEST(ForkTest, ExecWorksWhenBusyAndInheritsNoDescriptor) {
  const auto list = [] {
    return std::system("ls /proc/self/fd");  // NOLINT(cert-env33-c)
  };
  EXPECT_EQ(RunProgram([&] {
              return Main([&] {
                for (int i = 0; i < 3; ++i) Go(Spin);
                if (fork() == 0) execlp("ls", "ls", "/proc/self/fd", nullptr);
                wait(nullptr);
              });
            }),
            RunProgram(list));
}

TEST(ForkTest, UseInALaterChildIsFatal) {
  for (void (*use)() : std::to_array<void (*)()>(
           {[] { Go([] {}); }, [] { MakeChan<int>().Recv(); },
            [] { time::Sleep(1ms); }})) {
    EXPECT_TRUE(Has(RunProgram([=] {
                      OnThreadAndGoroutine([=] {
                        GOMAXPROCS(0);
                        if (fork() == 0) use(), _exit(0);
                        int status = 0;
                        wait(&status);
                        std::printf("<%d>", WEXITSTATUS(status));
                      });
                      return 0;
                    }),
                    {"cannot be used in the child of a fork", "<2><2>[0]"}));
  }
}

struct Worker {
  ~Worker() {
    OnGoroutine([] {});
  }
};

TEST(ForkTest, ChildExitsPastStaticsAndLeavesTheParentUnharmed) {
  if (internal::kSanitized) GTEST_SKIP() << "they miss the parent's threads";
  const std::string path = "./fork_test_" + std::to_string(getpid());
  EXPECT_EQ(RunProgram([&] {
              std::atexit([] { std::printf("handler "); });
              static const Worker worker;
              static const net::Listener listener = *net::Listen("unix", path);
              static const time::Ticker ticker = time::NewTicker(1h);
              std::setvbuf(stdout, nullptr, _IONBF, 0);
              OnThreadAndGoroutine([] {
                const pid_t child = fork();
                if (child == 0) std::exit(127);
                std::printf("%s ", Outcome(child).c_str());
              });
              const auto accepted = MakeChan<bool>();
              Go([=] { accepted.Send(listener.Accept().ok()); });
              Await(internal::AllOthersBlocked);
              return net::Dial("unix", path).ok() && accepted.Recv() ? 0 : 1;
            }),
            "handler [127] handler [127] handler [0]");
}

}  // namespace
}  // namespace gort
