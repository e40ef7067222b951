// Children of a process whose runtime has started.

#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

#include "gort/chan/chan.h"
#include "gort/debug/debug.h"
#include "gort/gort.h"
#include "gort/internal/process/test_program.h"
#include "gort/internal/sched/stack/context.h"
#include "gort/internal/sched/wait/plain_thread.h"
#include "gort/net/net.h"
#include "gort/sync/sync.h"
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

// Each starts a program that prints its signal mask, and waits for it.
char* const kPrintMask[] = {const_cast<char*>("grep"),
                            const_cast<char*>("SigBlk"),
                            const_cast<char*>("/proc/self/status"), nullptr};
constexpr const char* kPrintMaskCommand = "exec grep SigBlk /proc/self/status";
// NOLINTBEGIN(cert-env33-c)
constexpr auto kStarters = std::to_array<void (*)()>({
    [] { static_cast<void>(std::system(kPrintMaskCommand) == 0); },
    [] { pclose(popen(kPrintMaskCommand, "w")); },
    [] {
      posix_spawnp(nullptr, "grep", nullptr, nullptr, kPrintMask, environ);
      wait(nullptr);
    },
    [] {
      if (fork() == 0) syscall(SYS_execve, "/bin/grep", kPrintMask, environ);
      wait(nullptr);
    },
    [] { execvp("grep", kPrintMask); },
    [] { execveat(AT_FDCWD, "/bin/grep", kPrintMask, environ, 0); },
    [] { execv("/bin/grep", kPrintMask); },
    [] { execlp("grep", "grep", "SigBlk", "/proc/self/status", nullptr); },
    [] {
      execle("/bin/grep", "grep", "SigBlk", "/proc/self/status", nullptr,
             environ);
    },
    [] {
      fexecve(open("/bin/grep", O_RDONLY | O_CLOEXEC), kPrintMask, environ);
    },
});
// NOLINTEND(cert-env33-c)

TEST(ForkTest, ChildrenOfGoroutinesGetTheProgramsSignalMask) {
  for (size_t i = 0; i < kStarters.size(); ++i) {
    const auto run = [&](void (*on)(void (*)())) {
      return RunProgram([&] {
        sigset_t set;
        sigemptyset(&set);
        sigaddset(&set, SIGUSR2);
        pthread_sigmask(SIG_SETMASK, &set, nullptr);
        return on(kStarters[i]), 0;
      });
    };
    const std::string on_thread = run([](void (*start)()) { start(); });
    EXPECT_TRUE(Has(on_thread, {"SigBlk:"})) << i;
    EXPECT_EQ(run([](void (*start)()) { OnGoroutine(start); }), on_thread) << i;
  }
}

TEST(ForkTest, ChildInheritsASignalThatItsGoroutineHasBlocked) {
  EXPECT_TRUE(
      Has(RunProgram([] {
            return Main([] {
              const LockedOSThread locked;
              sigset_t set;
              sigemptyset(&set);
              sigaddset(&set, SIGUSR1);
              pthread_sigmask(SIG_SETMASK, &set, nullptr);
              kStarters[2]();
              std::thread(kStarters[2]).join();
            });
          }),
          {"SigBlk:\t0000000000000200\nSigBlk:\t0000000000000200\n[0]"}));
}

// The oldest version of posix_spawn in libc would have /bin/sh run the file.
TEST(ForkTest, SpawnRefusesAScriptWithoutAnInterpreter) {
  const std::string path =
      testing::TempDir() + "script_" + std::to_string(getpid());
  std::ofstream(path) << "exit 0\n";
  chmod(path.c_str(), S_IRWXU);
  EXPECT_EQ(
      posix_spawn(nullptr, path.c_str(), nullptr, nullptr, kPrintMask, environ),
      ENOEXEC);
  unlink(path.c_str());
}

TEST(ForkTest, SystemLeavesAnInterruptToItsCommand) {
  EXPECT_EQ(RunProgram([] {
              std::signal(SIGINT, SIG_DFL);
              OnGoroutine([] {
                // NOLINTNEXTLINE(cert-env33-c)
                const int status = std::system("kill -INT $PPID $$");
                dprintf(STDOUT_FILENO, "%d", WTERMSIG(status));
              });
              return std::raise(SIGINT);
            }),
            "2[signal 2]");
}

TEST(ForkTest, ChildOfAnEarlyForkForgetsTheParentsBlockedThreads) {
  if (internal::kRaceDetector) GTEST_SKIP() << "no new thread after a fork";
  EXPECT_EQ(RunProgram([] {
              std::thread([] { MakeChan<int>().Recv(); }).detach();
              while (internal::PlainThread::TakeCensus().count == 0)
                usleep(100);
              if (const pid_t child = fork(); child != 0) {
                std::printf("%s", Outcome(child).c_str());
                return 0;
              }
              const auto blocked = internal::PlainThread::TakeCensus().count;
              _exit(debug::AllStacks().find("chan receive") == std::string::npos
                        ? static_cast<int>(blocked)
                        : 9);
            }),
            "[0][0]");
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
