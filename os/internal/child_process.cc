// A child is started by posix_spawn. Unlike fork, that copies no page tables
// and runs no atfork handler, so its cost does not grow with the process. Its
// exit is awaited through a pidfd on the poller, so nothing here needs SIGCHLD.

#include "gort/os/internal/child_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "gort/chan/chan.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/bubble.h"
#include "gort/signal/internal/disposition.h"

namespace gort::internal {
namespace {

// posix_spawn blocks its thread until the child has called exec. Without a
// limit, a burst of starts would get a thread each.
const Chan<Unit>& StartsInProgress() {
  static const Chan<Unit>* const starts = [] {
    const BubbleScope outside(nullptr);
    return new Chan<Unit>(MakeChan<Unit>(std::max(8, NumCPU())));
  }();
  return *starts;
}

std::vector<char*> NullTerminated(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) {
    pointers.push_back(const_cast<char*>(text.c_str()));
  }
  pointers.push_back(nullptr);
  return pointers;
}

// Makes `sources[i]` the child's descriptor i, and closes all its others. A
// source of -1 stands for a null file. Returns 0 or an errno.
int ArrangeDescriptors(std::vector<int> sources,
                       posix_spawn_file_actions_t& actions) {
  const int count = static_cast<int>(sources.size());
  // Targets are filled in rising order, so a source below its target would be
  // overwritten before its turn. It is first copied to an unused number.
  int spare = count;
  for (int target = 0; target < count; ++target) {
    int& source = sources[target];
    if (source < 0 || source >= target) continue;
    while (std::ranges::count(sources, spare) != 0) ++spare;
    if (int error = posix_spawn_file_actions_adddup2(&actions, source, spare)) {
      return error;
    }
    source = spare;
  }
  for (int target = 0; target < count; ++target) {
    int error = 0;
    if (const int source = sources[target]; source >= 0) {
      // This clears FD_CLOEXEC even if the two numbers are the same.
      error = posix_spawn_file_actions_adddup2(&actions, source, target);
    } else if (target <= STDERR_FILENO) {
      const int mode = target == STDIN_FILENO ? O_RDONLY : O_WRONLY;
      error = posix_spawn_file_actions_addopen(&actions, target, "/dev/null",
                                               mode, 0);
    } else {
      error = posix_spawn_file_actions_addclose(&actions, target);
    }
    if (error != 0) return error;
  }
  // Go can rely on O_CLOEXEC, but fopen, fstream and many libraries omit it.
  return posix_spawn_file_actions_addclosefrom_np(&actions, count);
}

// A program blocks signals in order to sigwait for them, and ignores SIGPIPE in
// order to see EPIPE. A child that inherited either would not end when it
// should. Other ignored signals are inherited, as nohup requires.
void ResetSignals(posix_spawnattr_t& attributes) {
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGPIPE);
  posix_spawnattr_setsigdefault(&attributes, &signals);
}

absl::StatusOr<pid_t> SpawnWithDescriptors(const ChildOptions& options,
                                           const std::vector<int>& sources) {
  if (HasNul(options.path) || HasNul(options.directory) ||
      std::ranges::any_of(options.args, HasNul)) {
    return errors::FromErrno(EINVAL);
  }
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  const absl::Cleanup destroy = [&] {
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
  };
  ResetSignals(attributes);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                               (options.new_group ? POSIX_SPAWN_SETPGROUP : 0));
  int error = ArrangeDescriptors(sources, actions);
  if (error == 0 && !options.directory.empty()) {
    error = posix_spawn_file_actions_addchdir_np(&actions,
                                                 options.directory.c_str());
  }
  if (error != 0) return errors::FromErrno(error);

  const std::vector<char*> args = NullTerminated(options.args);
  const std::vector<char*> environment = NullTerminated(options.environment);
  pid_t pid = 0;
  error = Blocking([&] {
    return posix_spawn(&pid, options.path.c_str(), &actions, &attributes,
                       args.data(), environment.data());
  });
  if (error != 0) return errors::FromErrno(error);
  return pid;
}

// Appends the numbers of `files` to `sources`, and spawns. Each level of the
// recursion holds one file open, so that a Close that races with the start
// cannot hand the child another file that has reused the number.
absl::StatusOr<pid_t> SpawnWithFiles(const ChildOptions& options,
                                     std::span<const os::File> files,
                                     std::vector<int>& sources) {
  if (files.empty()) return SpawnWithDescriptors(options, sources);
  const os::File& file = files.front();
  sources.push_back(file ? file.Fd() : -1);
  if (!file) return SpawnWithFiles(options, files.subspan(1), sources);
  absl::StatusOr<pid_t> pid;
  const absl::Status held = file.SyscallConn().Control(
      [&](int) { pid = SpawnWithFiles(options, files.subspan(1), sources); });
  if (!held.ok()) return errors::Wrap(os::ErrClosed, file.Name());
  return pid;
}

time::Duration ToDuration(timeval value) {
  return std::chrono::seconds(value.tv_sec) +
         std::chrono::microseconds(value.tv_usec);
}

}  // namespace

absl::StatusOr<os::Process> ChildProcess::Start(const ChildOptions& options) {
  // The turn is taken before any file is held, so a Close never waits for it.
  StartsInProgress().Send({});
  const absl::Cleanup end_turn = [] { StartsInProgress().Recv(); };
  std::vector<int> sources;
  const absl::StatusOr<pid_t> pid =
      SpawnWithFiles(options, options.files, sources);
  if (pid.ok()) {
    os::Process process;
    process.child_ = std::make_shared<ChildProcess>(*pid);
    return process;
  }
  // posix_spawn does not say which of its steps failed.
  if (struct stat status; !options.directory.empty() &&
                          ::stat(options.directory.c_str(), &status) != 0) {
    const int error = errno;
    return errors::FromErrno(error, "chdir " + options.directory);
  }
  return errors::Wrap(pid.status(), "fork/exec " + options.path);
}

// glibc wraps the calls on pidfds only since 2.36.
ChildProcess::ChildProcess(pid_t pid) : pid_(pid) {
  const int fd = static_cast<int>(::syscall(SYS_pidfd_open, pid, 0));
  if (fd >= 0) pidfd_ = os::NewFile(fd, "pidfd");
}

absl::Status ChildProcess::Signal(int signal) {
  const std::lock_guard hold(reaping_);
  if (result_.has_value()) return os::ErrProcessDone;
  // A pidfd stays safe even if something else in the program reaps the child.
  // It is still open, since Wait closes it only once `result_` is set.
  const auto sent =
      pidfd_ ? ::syscall(SYS_pidfd_send_signal, pidfd_.Fd(), signal, nullptr, 0)
             : ::kill(pid_, signal);
  if (sent == 0) return absl::OkStatus();
  return errno == ESRCH ? os::ErrProcessDone : errors::FromErrno(errno);
}

// Returns whether `result_` is now set.
bool ChildProcess::TryToReap() {
  const std::lock_guard hold(reaping_);
  os::ProcessState::Record record = {};
  record.pid = ::wait4(pid_, &record.status, WNOHANG, &record.usage);
  if (record.pid < 0) {
    result_ = errors::FromErrno(errno, "wait");
  } else if (record.pid > 0) {
    os::ProcessState state;
    state.record_ = record;
    result_ = state;
  }
  return result_.has_value();
}

absl::StatusOr<os::ProcessState> ChildProcess::Wait() {
  const std::lock_guard hold(waiting_);
  if (result_.has_value()) return *result_;
  // This fails if the poller had no room for the pidfd.
  if (pidfd_) {
    pidfd_.SyscallConn().Read([&](int) { return TryToReap(); }).IgnoreError();
  }
  while (!result_.has_value() && !TryToReap()) {
    // WNOWAIT leaves the reaping to TryToReap, which does it under the lock.
    siginfo_t info;
    Blocking([&] { ::waitid(P_PID, pid_, &info, WEXITED | WNOWAIT); });
  }
  if (pidfd_) pidfd_.Close().IgnoreError();
  return *result_;
}

}  // namespace gort::internal

namespace gort::os {

using gort::internal::NotNil;
using gort::internal::Retain;

int Process::Pid() const { return NotNil(child_)->pid(); }

absl::Status Process::Signal(int signal) const {
  return Retain(child_)->Signal(signal);
}

absl::StatusOr<ProcessState> Process::Wait() const {
  return Retain(child_)->Wait();
}

const ProcessState::Record& ProcessState::record() const {
  return *NotNil(record_);
}

int ProcessState::ExitCode() const {
  return record_.has_value() && Exited() ? WEXITSTATUS(Sys()) : -1;
}

bool ProcessState::Exited() const { return WIFEXITED(Sys()); }

bool ProcessState::Success() const { return Exited() && ExitCode() == 0; }

std::string ProcessState::String() const {
  if (!record_.has_value()) return "<nil>";
  if (Exited()) return absl::StrCat("exit status ", ExitCode());
  return absl::StrCat(
      "signal: ", gort::internal::DescribeSignal(WTERMSIG(Sys())),
      WCOREDUMP(Sys()) ? " (core dumped)" : "");
}

int ProcessState::Pid() const { return record().pid; }

int ProcessState::Sys() const { return record().status; }

time::Duration ProcessState::UserTime() const {
  return gort::internal::ToDuration(record().usage.ru_utime);
}

time::Duration ProcessState::SystemTime() const {
  return gort::internal::ToDuration(record().usage.ru_stime);
}

rusage ProcessState::SysUsage() const { return record().usage; }

}  // namespace gort::os
