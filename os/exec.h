// Go's package os/exec: running other programs.
//
//   exec::Cmd cmd = exec::CommandContext(ctx, "sort", {"-r", name});
//   const auto [out, err] = cmd.Output();
//   if (!err.ok()) return errors::Wrap(err, "sort");  // "sort: exit status 2"
//
// No shell is involved, so each argument reaches the program as it is. Waiting
// for a child parks the goroutine, and holds no thread.
//
// A child inherits only the descriptors that its Cmd names, even if others lack
// O_CLOEXEC. It starts with no signal blocked. A signal that this process
// ignores stays ignored, except for SIGPIPE. gort sets no action for SIGCHLD,
// and reaps only the children that it started. If the program ignores SIGCHLD
// or calls `wait(nullptr)`, exit statuses are lost, and Wait fails with ECHILD.
//
// Calls that can wait: Cmd's Run, Output, CombinedOutput, Start and Wait, and
// Process's methods but for Pid. So can the destructor of a Cmd that was
// started and not waited for, but only while its Cancel is running.

#ifndef GORT_OS_EXEC_H_
#define GORT_OS_EXEC_H_

#include <sys/resource.h>

#include <csignal>  // IWYU pragma: export
#include <cstddef>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/context/context.h"
#include "gort/errors/internal/identity.h"
#include "gort/internal/base/clock.h"
#include "gort/io/io.h"  // IWYU pragma: export
#include "gort/os/os.h"  // IWYU pragma: export
#include "gort/time/time.h"

namespace gort::internal {
class ChildProcess;
class Execution;
}  // namespace gort::internal

namespace gort::os {

// From Signal and Kill, once the process has been waited for.
inline constexpr gort::internal::StatusConstant ErrProcessDone = {
    absl::StatusCode::kFailedPrecondition, "os: process already finished",
    "os.ErrProcessDone"};

// How a process ended. Null by default, and then only ExitCode and String may
// be called: the others panic.
class ProcessState {
 public:
  ProcessState() = default;
  ProcessState(std::nullptr_t) {}  // NOLINT(google-explicit-constructor)

  // The status that it exited with; -1 if a signal ended it, or if null.
  int ExitCode() const;
  // Whether it exited by itself, and whether that was with status 0.
  bool Exited() const;
  bool Success() const;
  // "exit status 1", or "signal: killed".
  std::string String() const;

  int Pid() const;
  // The status as wait(2) gives it, for WTERMSIG and its kin.
  int Sys() const;

  // What it used, together with the children that it waited for.
  time::Duration UserTime() const;
  time::Duration SystemTime() const;
  rusage SysUsage() const;

  explicit operator bool() const { return record_.has_value(); }
  bool operator==(std::nullptr_t) const { return !record_.has_value(); }

 private:
  friend class gort::internal::ChildProcess;

  struct Record {
    int pid;
    int status;
    rusage usage;
  };

  const Record& record() const;

  std::optional<Record> record_;
};

// A child that exec::Cmd started. A copyable handle, null by default, and safe
// for concurrent use. Using a null one panics.
class Process {
 public:
  Process() = default;
  Process(std::nullptr_t) {}  // NOLINT(google-explicit-constructor)

  int Pid() const;

  // Neither waits for the process to end, or reaches its own children. After
  // Wait they give ErrProcessDone, and never reach a process that has been
  // given the same number.
  absl::Status Signal(int signal) const;
  absl::Status Kill() const { return Signal(SIGKILL); }

  // Waits for the process alone; Cmd::Wait also finishes its input and output.
  // Unlike in Go, any number of calls get the same result.
  absl::StatusOr<ProcessState> Wait() const;

  explicit operator bool() const { return child_ != nullptr; }
  bool operator==(const Process&) const = default;

 private:
  friend class gort::internal::ChildProcess;

  std::shared_ptr<gort::internal::ChildProcess> child_;
};

}  // namespace gort::os

namespace gort::exec {

// LookPath wraps these two, so find them with errors::Is.
inline constexpr internal::StatusConstant ErrNotFound = {
    absl::StatusCode::kNotFound, "executable file not found in $PATH",
    "exec.ErrNotFound"};
inline constexpr internal::StatusConstant ErrDot = {
    absl::StatusCode::kPermissionDenied,
    "cannot run executable found relative to current directory", "exec.ErrDot"};

// The command succeeded, but WaitDelay cut its input or output short.
inline constexpr internal::StatusConstant ErrWaitDelay = {
    absl::StatusCode::kDeadlineExceeded,
    "exec: WaitDelay expired before I/O complete", "exec.ErrWaitDelay"};

// A program's name or one argument: any kind of string, or a
// std::filesystem::path.
using Arg = os::PathName;

// A child's environment: a vector of "KEY=value". Like a Go slice it tells
// `nullptr`, which stands for this process's environment, from `{}`, which is
// an empty one. Adding to a null one makes it hold just what was added.
class Environment : public std::vector<std::string> {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Environment(std::nullptr_t) : made_null_(true) {}
  Environment(std::initializer_list<std::string> entries) : vector(entries) {}
  Environment(std::vector<std::string> entries) : vector(std::move(entries)) {}
  // NOLINTEND(google-explicit-constructor)

  bool operator==(std::nullptr_t) const { return made_null_ && empty(); }

 private:
  bool made_null_ = false;
};

// What a command printed, even if it failed.
struct [[nodiscard]] OutputResult {
  std::string out = {};
  absl::Status err = {};
};

// A command: made by Command or CommandContext, adjusted through its fields,
// and then run once. It can be moved but not copied. It is not safe for
// concurrent use, though its Process and its pipes are.
//
// A Cmd that is dropped after Start, without Wait, lets its child run on, and
// leaves no zombie. Copying goes on too, so a stream that was lent by std::ref
// needs a Wait. The context still ends the child, by Kill in place of Cancel.
struct Cmd {
  // The program's file. A relative path starts from Dir.
  std::string Path = {};
  // The arguments, starting with the program's name. If empty, just Path.
  std::vector<std::string> Args = {};
  // Of entries with one key, the last counts. To add a variable:
  //
  //   cmd.Env = cmd.Environ();
  //   cmd.Env.push_back("LC_ALL=C");
  Environment Env = nullptr;
  // The working directory, or if empty this process's. While Env is null, it
  // also sets the child's PWD.
  std::string Dir = {};

  // A null stream is /dev/null, and an os::File is given to the child itself.
  // For any other, a goroutine copies through a pipe, and Wait waits for that.
  // It is no error for the child to leave its input unread. If Stdout and
  // Stderr are one writer they share a pipe, which keeps the output in order.
  io::Reader Stdin = {};
  io::Writer Stdout = {};
  io::Writer Stderr = {};
  // The child's descriptors 3, 4 and so on. A null one is left closed.
  std::vector<os::File> ExtraFiles = {};

  // Puts the child in a new process group, whose id is its Pid. A terminal's ^C
  // then misses it, and `kill(-pid, signal)` reaches its descendants too.
  bool Setpgid = false;

  // Called on a goroutine of its own if the context ends between Start and the
  // end of the child's Wait. CommandContext sets it to kill the child. It may
  // be null. One that refers to the Cmd needs the Cmd to stay where it is:
  //
  //   cmd.Cancel = [&cmd] { return cmd.Process.Signal(SIGTERM); };
  //
  // If the child then succeeds, Wait returns Cancel's error, or else the
  // context's. It returns neither if Cancel's is os::ErrProcessDone.
  std::function<absl::Status()> Cancel = {};

  // Unless zero, limits the wait for a child that outlives its context, and for
  // pipes that a grandchild keeps open. It counts from when the context ends or
  // Wait sees the child exit, whichever is first. Then the child is killed and
  // the pipes are closed. A call of your own Reader or Writer is still awaited.
  DurationField WaitDelay = {};

  // Set by Start, and by Wait.
  os::Process Process = {};
  os::ProcessState ProcessState = {};

  // Why Command could not find the program. Start returns it. To accept a
  // program that gave ErrDot, clear it.
  absl::Status Err = {};

  // Start, and then Wait.
  absl::Status Run();
  // Run, collecting the standard output. See also exec::Stderr.
  OutputResult Output();
  // Run, collecting the standard output and error together.
  OutputResult CombinedOutput();

  // Starts the child. It fails if the context has already ended. Changing a
  // field afterwards has no effect.
  absl::Status Start();

  // Waits for the child and for the copying, and closes the pipes. An
  // unsuccessful exit is the error if there is one: see ExitCode. Next come
  // what Cancel describes, and then a failure to copy or ErrWaitDelay.
  absl::Status Wait();

  // Each connects a stream to a new pipe, before Start, and returns this
  // process's end. Close the first to end the child's input. Wait closes all
  // three, so finish reading before you call it, and do not use Run.
  absl::StatusOr<os::File> StdinPipe();
  absl::StatusOr<os::File> StdoutPipe();
  absl::StatusOr<os::File> StderrPipe();

  // The environment that the child would get now.
  std::vector<std::string> Environ() const;

  // The path and the arguments, for a log. Nothing is quoted, so it is not fit
  // for a shell.
  std::string String() const;

  // Go's unexported fields. They are wrapped so that Cmd stays an aggregate.
  class Unexported {
   public:
    Unexported() = default;
    Unexported(Unexported&&) = default;
    Unexported& operator=(Unexported other) noexcept {
      execution_.swap(other.execution_);
      return *this;
    }
    ~Unexported();

   private:
    friend class internal::Execution;

    std::shared_ptr<internal::Execution> execution_;
  };
  // Last, so that Cancel is disarmed before any field is destroyed.
  Unexported unexported = {};
};

// A Cmd that runs `name` with `args`. A name without a slash is found by
// LookPath now, and a failure is kept in Err.
[[nodiscard]] Cmd Command(Arg name, std::vector<std::string> args = {});
[[nodiscard]] Cmd Command(Arg name, std::initializer_list<Arg> args);

// The same, for a child that is killed when `ctx` ends; see Cancel and
// WaitDelay. Panics if `ctx` is null.
[[nodiscard]] Cmd CommandContext(context::Context ctx, Arg name,
                                 std::vector<std::string> args = {});
[[nodiscard]] Cmd CommandContext(context::Context ctx, Arg name,
                                 std::initializer_list<Arg> args);

// The first executable file called `name` in the directories of $PATH. If that
// directory is relative, such as ".", the error is ErrDot: write "./name" to
// mean the current directory. A name with a slash is only checked.
absl::StatusOr<std::string> LookPath(const Arg& name);

// These two stand for Go's ExitError, and see through errors::Wrap and Join.

// The child's exit status: 0 for OK, and -1 for a signal or any other failure.
int ExitCode(const absl::Status& err);

// What the child wrote to its standard error, if `err` is an unsuccessful exit
// from Output and Cmd::Stderr was null. Of a long text it has the first and the
// last 32 KiB.
std::string Stderr(const absl::Status& err);

}  // namespace gort::exec

#endif  // GORT_OS_EXEC_H_
