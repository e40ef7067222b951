// For tests that need a process of their own. The test's process itself never
// starts the runtime, so that it may fork.

#ifndef GORT_INTERNAL_PROCESS_TEST_PROGRAM_H_
#define GORT_INTERNAL_PROCESS_TEST_PROGRAM_H_

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#include "gtest/gtest.h"

namespace gort {

// Waits for `child`, and returns "[exit code]" or "[signal n]".
inline std::string Outcome(pid_t child) {
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status)
             ? "[" + std::to_string(WEXITSTATUS(status)) + "]"
             : "[signal " + std::to_string(WTERMSIG(status)) + "]";
}

inline std::string ReadToEnd(int fd) {
  std::string text;
  std::array<char, 4096> buffer{};
  for (ssize_t n = 0; (n = read(fd, buffer.data(), buffer.size())) > 0;) {
    text.append(buffer.data(), static_cast<size_t>(n));
  }
  return text;
}

// Runs `program` as the main function of a child with two Ps. Returns its
// output, and then its outcome. One that hangs gets SIGQUIT, for a dump.
inline std::string RunProgram(const std::function<int()>& program) {
  std::array<int, 2> ends{};
  EXPECT_EQ(pipe(ends.data()), 0);
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(ends[1], STDOUT_FILENO);
    dup2(ends[1], STDERR_FILENO);
    setenv("GOMAXPROCS", "2", 1);
    std::exit(program());
  }
  close(ends[1]);
  static std::atomic<pid_t> watched;
  watched = child;
  std::signal(SIGALRM, [](int) { kill(watched, SIGQUIT); });
  alarm(100);
  const std::string output = ReadToEnd(ends[0]);
  alarm(0);
  std::signal(SIGALRM, SIG_DFL);
  close(ends[0]);
  return output + Outcome(child);
}

inline testing::AssertionResult Has(const std::string& output,
                                    const std::vector<std::string>& parts) {
  for (const std::string& part : parts) {
    if (output.find(part) == std::string::npos) {
      return testing::AssertionFailure()
             << "no \"" << part << "\" in " << output;
    }
  }
  return testing::AssertionSuccess();
}

// Makes a system call fail, if given only when its third argument matches.
inline void Refuse(uint32_t call, uint32_t error, uint32_t third = 0) {
  std::array<sock_filter, 6> filter = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, third, 0, uint8_t{third != 0}),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program = {filter.size(), filter.data()};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
              &program) != 0) {
    std::abort();
  }
}

inline void Spin() {
  for (const std::atomic<bool> never = false; !never;) {
  }
}

}  // namespace gort

#endif  // GORT_INTERNAL_PROCESS_TEST_PROGRAM_H_
