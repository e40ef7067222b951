#include "gort/os/exec.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/io/bufio.h"
#include "gort/io/io.h"
#include "gort/net/test_support.h"
#include "gort/os/os.h"
#include "gort/signal/signal.h"
#include "gort/sync/sync.h"
#include "gort/test_support.h"
#include "gort/testing/support/helpers.h"
#include "gort/testing/synctest.h"
#include "gtest/gtest.h"

namespace gort::exec {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using net::kFlood;
using net::Message;
using net::Must;
using net::Pattern;
using Strings = std::vector<std::string>;

Cmd Shell(const std::string& script) { return Command("sh", {"-c", script}); }
Cmd Shell(const context::Context& ctx, const std::string& script) {
  return CommandContext(ctx, "sh", {"-c", script});
}

std::string OutputOf(Cmd cmd) {
  auto [out, err] = cmd.Output();
  Must(err);
  return out;
}

// Whether the process exists, if only as a zombie.
bool Exists(int pid) { return ::kill(pid, 0) == 0; }

// Waits until the child is a zombie, and leaves it one.
void AwaitExit(const os::Process& process) {
  siginfo_t info;
  ASSERT_EQ(TEMP_FAILURE_RETRY(
                ::waitid(P_PID, process.Pid(), &info, WEXITED | WNOWAIT)),
            0);
}

// Only pipes and pidfds count: the runtime opens others when it sees fit.
int OpenDescriptors() {
  int count = 0;
  for (const auto& entry : fs::directory_iterator("/proc/self/fd")) {
    std::error_code closed_meanwhile;
    const std::string name = fs::read_symlink(entry, closed_meanwhile);
    count += name.starts_with("pipe:") || name.find("pidfd") != name.npos;
  }
  return count;
}

// A pipe that is the child's descriptor 3. A script waits by reading from it,
// `read x <&3`, until the gate is opened or destroyed.
class Gate {
 public:
  void GiveTo(Cmd& cmd) const { cmd.ExtraFiles = {ends_.first}; }
  void Open() const { Must(ends_.second.Close()); }

 private:
  const std::pair<os::File, os::File> ends_ = Must(os::Pipe());
};

// Starts `cmd`, and returns once its script has printed a line.
void StartUntilReady(Cmd& cmd) {
  const os::File out = Must(cmd.StdoutPipe());
  Must(cmd.Start());
  Must(bufio::NewReader(out).ReadString('\n').err);
}

class [[nodiscard]] WithVariable {
 public:
  WithVariable(const char* key, const std::string& value) : key_(key) {
    if (const char* before = std::getenv(key)) before_ = before;
    ::setenv(key, value.c_str(), 1);
  }
  WithVariable(const WithVariable&) = delete;
  WithVariable& operator=(const WithVariable&) = delete;
  ~WithVariable() {
    before_ ? ::setenv(key_, before_->c_str(), 1) : ::unsetenv(key_);
  }

 private:
  const char* const key_;
  std::optional<std::string> before_;
};

// Each test runs in an empty directory, and must leave no child or descriptor.
class ExecTest : public testing::Test {
 protected:
  ExecTest() {
    std::string name = testing::TempDir() + "exec-XXXXXX";
    directory_ = fs::canonical(::mkdtemp(name.data()));
    fs::current_path(directory_);
    MakeFile("plain", "text\n", 0644);
  }

  ~ExecTest() override {
    Await([] {
      siginfo_t info;
      return ::waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) != 0;
    });
    Await([&] { return OpenDescriptors() == descriptors_; });
    fs::current_path(before_);
    fs::remove_all(directory_);
  }

  static void MakeFile(const fs::path& path, std::string_view text, int mode) {
    if (path.has_parent_path()) fs::create_directories(path.parent_path());
    Must(os::WriteFile(path, text, mode));
  }

  const fs::path before_ = fs::current_path();
  fs::path directory_;
  const int descriptors_ = OpenDescriptors();
};

// Arguments and results.

TEST_F(ExecTest, ArgumentsStayText) {
  const Strings args = {"%s|", "a b",      "",         "$HOME",
                        "*",   "; exit 1", "'\"\n\xff"};
  OnThreadAndGoroutine([&] {
    EXPECT_EQ(OutputOf(Command("printf", args)),
              "a b||$HOME|*|; exit 1|'\"\n\xff|");
  });
}

TEST_F(ExecTest, TakesAnyKindOfText) {
  Cmd cmd = Command(fs::path("/bin/echo"),
                    {std::string_view("ab", 1), absl::string_view("cd", 1),
                     std::string("e"), fs::path("f/g"), "h"});
  EXPECT_EQ(cmd.String(), "/bin/echo a c e f/g h");
  EXPECT_EQ(OutputOf(std::move(cmd)), "a c e f/g h\n");
  EXPECT_EQ(Command("echo", {"x", "y"}).Args, Strings({"echo", "x", "y"}));
  EXPECT_EQ(Command("echo", {}).Args, Strings({"echo"}));
}

TEST_F(ExecTest, FieldsAloneDescribeACommand) {
  EXPECT_EQ(OutputOf({.Path = "/bin/sh", .Args = {"other", "-c", "echo $0"}}),
            "other\n");
  EXPECT_EQ(
      OutputOf({.Path = "/bin/sh", .Stdin = io::NewStringReader("echo $0")}),
      "/bin/sh\n");
}

TEST_F(ExecTest, ExitStatusIsTheError) {
  Cmd cmd = Shell("echo partial; echo why >&2; exit 3");
  EXPECT_EQ(cmd.ProcessState.ExitCode(), -1);
  EXPECT_EQ(cmd.ProcessState.String(), "<nil>");
  const auto [out, err] = cmd.Output();
  EXPECT_EQ(out, "partial\n");
  EXPECT_EQ(Message(err), "exit status 3");
  EXPECT_EQ(ExitCode(err), 3);
  EXPECT_EQ(ExitCode(errors::Wrap(err, "job")), 3);
  EXPECT_EQ(Stderr(errors::Wrap(err, "job")), "why\n");
  EXPECT_TRUE(cmd.ProcessState.Exited());
  EXPECT_FALSE(cmd.ProcessState.Success());
  EXPECT_EQ(cmd.ProcessState.Pid(), cmd.Process.Pid());
  EXPECT_GT(cmd.ProcessState.SysUsage().ru_maxrss, 0);
  EXPECT_GT(cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), 0s);

  EXPECT_EQ(ExitCode(absl::OkStatus()), 0);
  EXPECT_EQ(ExitCode(errors::New("exit status 3")), -1);
}

TEST_F(ExecTest, SignalIsTheError) {
  Cmd cmd = Shell("kill -TERM $$");
  const absl::Status err = cmd.Run();
  EXPECT_EQ(Message(err), "signal: terminated");
  EXPECT_EQ(ExitCode(err), -1);
  EXPECT_FALSE(cmd.ProcessState.Exited());
  EXPECT_EQ(WTERMSIG(cmd.ProcessState.Sys()), SIGTERM);
  EXPECT_EQ(Message(Shell("kill -IO $$").Run()), "signal: I/O possible");
  EXPECT_EQ(Message(Shell("kill -35 $$").Run()), "signal: signal 35");
}

TEST_F(ExecTest, OutputKeepsBothEndsOfALongStderr) {
  constexpr size_t kKept = 32 << 10;
  for (const size_t size : {2 * kKept, 2 * kKept + 1, kFlood}) {
    const std::string text = Pattern(size);
    Cmd cmd = Shell("cat >&2; false");
    cmd.Stdin = io::NewStringReader(text);
    const std::string omitted = std::to_string(size - 2 * kKept);
    const std::string middle =
        omitted == "0" ? "" : "\n... omitting " + omitted + " bytes ...\n";
    EXPECT_TRUE(Stderr(cmd.Output().err) ==
                text.substr(0, kKept) + middle + text.substr(size - kKept));
  }
}

TEST_F(ExecTest, MisuseIsAnError) {
  EXPECT_EQ(Message(Cmd().Run()), "exec: no command");
  EXPECT_EQ(Message(Command("").Run()), "exec: no command");
  Cmd cmd = Command("true");
  EXPECT_EQ(Message(cmd.Wait()), "exec: not started");
  Must(cmd.Run());
  EXPECT_EQ(Message(cmd.Start()), "exec: already started");
  EXPECT_EQ(Message(cmd.Wait()), "exec: Wait was already called");
  EXPECT_EQ(Message(cmd.StdinPipe().status()),
            "exec: StdinPipe after process started");

  cmd = Command("true");
  cmd.Stderr = io::Discard;
  EXPECT_EQ(Message(cmd.CombinedOutput().err), "exec: Stderr already set");
  cmd.Stdout = io::Discard;
  EXPECT_EQ(Message(cmd.Output().err), "exec: Stdout already set");
  EXPECT_EQ(Message(cmd.StdoutPipe().status()), "exec: Stdout already set");
  cmd.Cancel = [] { return absl::OkStatus(); };
  EXPECT_EQ(Message(cmd.Run()),
            "exec: command with a non-nil Cancel was not created with "
            "CommandContext");

  EXPECT_EQ(PanicOf([] { return CommandContext(nullptr, "true"); }),
            "nil Context");
  EXPECT_NE(PanicOf([] { return os::Process().Kill(); }), "no panic");
  EXPECT_NE(PanicOf([] { return os::ProcessState().Success(); }), "no panic");
}

// Failed starts.

TEST_F(ExecTest, FailedStartSaysWhy) {
  MakeFile("script", "echo no shell may run this\n", 0755);
  const absl::Status absent = Command("./absent").Run();
  EXPECT_EQ(Message(absent), "fork/exec ./absent: no such file or directory");
  EXPECT_TRUE(errors::Is(absent, os::ErrNotExist));
  EXPECT_EQ(ExitCode(absent), -1);
  EXPECT_EQ(Message(Command("./plain").Run()),
            "fork/exec ./plain: permission denied");
  EXPECT_EQ(Message(Command("./script").Run()),
            "fork/exec ./script: exec format error");
  EXPECT_EQ(Message(Command("/bin/echo", {std::string(kFlood * 4, 'x')}).Run()),
            "fork/exec /bin/echo: argument list too long");
  EXPECT_EQ(Message(Cmd{.Path = "/bin/true", .Dir = "absent"}.Run()),
            "chdir absent: no such file or directory");
  EXPECT_EQ(Message(Cmd{.Path = "/bin/true", .Dir = "plain"}.Run()),
            "fork/exec /bin/true: not a directory");
}

TEST_F(ExecTest, NulIsRefused) {
  const std::string tail("\0x", 2);
  EXPECT_EQ(Message(Command("/bin/true", {tail}).Run()),
            "fork/exec /bin/true: invalid argument");
  EXPECT_EQ(errors::Errno(Command("/bin/true" + tail).Run()), EINVAL);
  EXPECT_EQ(errors::Errno(Cmd{.Path = "/bin/true", .Dir = "/" + tail}.Run()),
            EINVAL);
  EXPECT_EQ(Message(Cmd{.Path = "/bin/true", .Env = {"A=" + tail}}.Run()),
            "exec: environment variable contains NUL");
  EXPECT_TRUE(errors::Is(Command("true" + tail).Run(), ErrNotFound));
  EXPECT_EQ(errors::Errno(LookPath("/bin/true" + tail).status()), EINVAL);
}

TEST_F(ExecTest, FailedStartClosesThePipesAndCallsNothing) {
  auto [ctx, cancel] = context::WithCancel(context::Background());
  Cmd cmd = CommandContext(ctx, "./absent");
  cmd.Cancel = [] { return ADD_FAILURE(), absl::OkStatus(); };
  const io::Buffer input("unread");
  cmd.Stdin = input;
  const os::File out = Must(cmd.StdoutPipe());
  EXPECT_FALSE(cmd.Start().ok());
  cancel();
  EXPECT_EQ(OpenDescriptors(), descriptors_);
  EXPECT_TRUE(errors::Is(io::ReadAll(out).status(), os::ErrClosed));
  EXPECT_EQ(input.String(), "unread");
  EXPECT_EQ(cmd.Process, nullptr);
  EXPECT_EQ(Message(cmd.Start()), "exec: already started");
  EXPECT_EQ(Message(cmd.Wait()), "exec: not started");
}

TEST_F(ExecTest, ClosedFileFailsTheStart) {
  const os::File file = Must(os::Open("plain"));
  Must(file.Close());
  EXPECT_EQ(Message(Cmd{.Path = "/bin/cat", .Stdin = file}.Run()),
            "fork/exec /bin/cat: plain: file already closed");
}

TEST_F(ExecTest, NoDescriptorForAPipeFailsTheStart) {
  Cmd cmd = Command("true");
  const net::NoFreeDescriptor exhausted;
  EXPECT_EQ(errors::Errno(cmd.Output().err), EMFILE);
}

// Finding programs.

TEST_F(ExecTest, LookPathTakesTheFirstExecutableFile) {
  fs::create_directories("a/tool");
  MakeFile("b/tool", "", 0644);
  MakeFile("c/tool", "", 0755);
  MakeFile("d/tool", "", 0755);
  const std::string top = directory_;
  const WithVariable path("PATH", top + "/absent:" + top + "/a:" + top +
                                      "/b:" + top + "//c/:" + top + "/d");
  EXPECT_EQ(Must(LookPath("tool")), top + "/c/tool");
  EXPECT_EQ(Command("tool", {"x"}).String(), top + "/c/tool x");

  for (const char* name : {"absent", "", ".", ".."}) {
    EXPECT_TRUE(errors::Is(LookPath(name).status(), ErrNotFound)) << name;
  }
  EXPECT_EQ(Message(Command("a\"b\n").Run()),
            R"(exec: "a\"b\n": executable file not found in $PATH)");
}

TEST_F(ExecTest, LookPathOnlyChecksANameWithASlash) {
  MakeFile("d/tool", "", 0755);
  EXPECT_EQ(Must(LookPath("./d/tool")), "./d/tool");
  EXPECT_EQ(Message(LookPath("./plain").status()),
            R"(exec: "./plain": permission denied)");
  EXPECT_EQ(Message(LookPath("./d").status()),
            R"(exec: "./d": is a directory)");
  EXPECT_EQ(Message(LookPath("d/x").status()),
            R"(exec: "d/x": stat d/x: no such file or directory)");
}

TEST_F(ExecTest, LookPathNeverGivesAnEntryOfPathItself) {
  MakeFile("tool", "", 0755);
  const std::string tool = fs::absolute("tool");
  const WithVariable path("PATH", tool + ":" + tool + "/below");
  for (const char* name : {"", ".", ".."}) {
    EXPECT_TRUE(errors::Is(LookPath(name).status(), ErrNotFound)) << name;
  }
}

TEST_F(ExecTest, RelativeEntryOfPathGivesErrDot) {
  MakeFile("tool", "#!/bin/sh\necho ran\n", 0755);
  for (const char* entries : {".", ":", "/absent:", "./"}) {
    const WithVariable path("PATH", entries);
    EXPECT_EQ(
        Message(LookPath("tool").status()),
        R"(exec: "tool": cannot run executable found relative to current directory)");
    EXPECT_TRUE(errors::Is(Command("tool").Run(), ErrDot));
    Cmd cmd = Command("tool");
    cmd.Err = absl::OkStatus();
    EXPECT_EQ(OutputOf(std::move(cmd)), "ran\n");
  }
  const WithVariable path("PATH", "");
  EXPECT_TRUE(errors::Is(LookPath("tool").status(), ErrNotFound));
}

// The environment and the directory.

TEST_F(ExecTest, NullEnvInheritsAndEmptyEnvDoesNot) {
  const WithVariable variable("GORT_SECRET", "1");
  EXPECT_EQ(OutputOf(Command("printenv", {"GORT_SECRET"})), "1\n");
  EXPECT_EQ(OutputOf({.Path = "/usr/bin/env", .Env = {}}), "");
  Cmd cmd = Command("env");
  cmd.Env = {};
  EXPECT_EQ(cmd.Environ(), Strings());
  cmd.Env = Strings();
  EXPECT_EQ(cmd.Environ(), Strings());
  cmd.Env = nullptr;
  EXPECT_NE(cmd.Environ(), Strings());
  cmd.Env.push_back("A=1");
  EXPECT_EQ(OutputOf(std::move(cmd)), "A=1\n");
}

TEST_F(ExecTest, LastEntryOfAKeyCounts) {
  Cmd cmd = Command("env");
  cmd.Env = {"A=1", "B=2", "", "odd", "AB=", "A=3=4", "=x=1", "=x=2"};
  EXPECT_EQ(OutputOf(std::move(cmd)), "B=2\nodd\nAB=\nA=3=4\n=x=2\n");
}

TEST_F(ExecTest, DirSetsTheDirectoryAndPwd) {
  MakeFile("real/tool", "#!/bin/sh\npwd -P\n", 0755);
  fs::create_directory_symlink("real", "link");
  const std::string top = directory_;
  EXPECT_EQ(OutputOf({.Path = "./tool", .Dir = "link"}), top + "/real\n");
  Cmd cmd = Command("printenv", {"PWD"});
  cmd.Dir = "./link/";
  EXPECT_EQ(OutputOf(std::move(cmd)), top + "/link\n");
  EXPECT_EQ(OutputOf({.Path = "/usr/bin/env", .Env = {"A=1"}, .Dir = "link"}),
            "A=1\n");
  EXPECT_EQ(fs::current_path(), directory_);
}

// Streams.

TEST_F(ExecTest, NullStreamsAreDevNull) {
  Cmd cmd = Shell("(readlink /proc/$$/fd/[012] >&3); cat && echo && echo >&2");
  cmd.ExtraFiles = {Must(os::Create("names"))};
  Must(cmd.Run());
  EXPECT_EQ(Must(os::ReadFile("names")), "/dev/null\n/dev/null\n/dev/null\n");
}

TEST_F(ExecTest, ChildMayFillAllThreePipes) {
  const std::string text = Pattern(kFlood);
  MakeFile("big", text, 0644);
  const io::Buffer errors;
  Cmd cmd = Shell("cat big >&2; cat");
  cmd.Stdin = io::NewStringReader(text);
  cmd.Stderr = errors;
  EXPECT_TRUE(OutputOf(std::move(cmd)) == text);
  EXPECT_TRUE(errors.Bytes() == text);
}

TEST_F(ExecTest, ChildNeedNotReadItsInput) {
  Cmd cmd = Command("head", {"-c1"});
  cmd.Stdin = io::NewStringReader(std::string(kFlood, 'x'));
  EXPECT_EQ(OutputOf(std::move(cmd)), "x");
}

struct Failing {
  io::Result Read(std::span<char>) const { return {0, err}; }
  io::Result Write(std::string_view) const { return {0, err}; }
  absl::Status err;
};

TEST_F(ExecTest, FailureToCopyIsReported) {
  const Failing failing = {errors::FromErrno(EPIPE, "upstream")};
  Cmd cmd = Command("cat");
  cmd.Stdin = failing;
  EXPECT_EQ(cmd.Run(), failing.err);
  cmd = Command("echo");
  cmd.Stdout = failing;
  EXPECT_EQ(cmd.Run(), failing.err);
  // A child that would write for ever is stopped, and its end is the error.
  cmd = Command("yes");
  cmd.Stdout = failing;
  EXPECT_EQ(Message(cmd.Run()), "signal: broken pipe");
}

constexpr char kAlternate[] =
    "for i in $(seq 200); do echo out; echo err >&2; done";

TEST_F(ExecTest, OneWriterKeepsTheOrder) {
  std::string expected;
  for (int i = 0; i < 200; ++i) expected += "out\nerr\n";
  EXPECT_EQ(Shell(kAlternate).CombinedOutput().out, expected);

  const io::Buffer both;
  Cmd cmd = Shell(kAlternate);
  cmd.Stdout = both;
  cmd.Stderr = both;
  Must(cmd.Run());
  EXPECT_EQ(both.String(), expected);
}

TEST_F(ExecTest, CopiesOfAWriterThatCannotBeComparedTakeTurns) {
  struct Tally {
    std::atomic<int> inside = 0;
    size_t bytes = 0;
  };
  struct Counter {
    io::Result Write(std::string_view data) const {
      EXPECT_EQ(++tally->inside, 1);
      Gosched();
      tally->bytes += data.size();
      --tally->inside;
      return {data.size()};
    }
    std::shared_ptr<Tally> tally = std::make_shared<Tally>();
  };
  const Counter counter;
  Cmd cmd = Shell(kAlternate);
  cmd.Stdout = counter;
  cmd.Stderr = counter;
  Must(cmd.Run());
  EXPECT_EQ(counter.tally->bytes, 1600u);
}

TEST_F(ExecTest, DifferentWritersDoNotHoldEachOtherUp) {
  const auto [out_reader, out_writer] = io::Pipe();
  const auto [err_reader, err_writer] = io::Pipe();
  Cmd cmd = Shell("printf ab; read x <&3; printf c >&2");
  const Gate gate;
  gate.GiveTo(cmd);
  cmd.Stdout = out_writer;
  cmd.Stderr = err_writer;
  Must(cmd.Start());
  char byte[1];
  Must(out_reader.Read(byte).err);  // The Write of "ab" is now half done.
  gate.Open();
  Must(err_reader.Read(byte).err);
  EXPECT_EQ(byte[0], 'c');
  Must(out_reader.Read(byte).err);
  Must(cmd.Wait());
}

TEST_F(ExecTest, FileGoesToTheChildItself) {
  const os::File out = Must(os::Create("out"));
  Cmd cmd = Shell("cat; test -f /dev/stdin && test -f /dev/stdout");
  cmd.Stdin = Must(os::Open("plain"));
  cmd.Stdout = std::ref(out);
  Must(cmd.Run());
  Must(out.Write("still open").err);
  EXPECT_EQ(Must(os::ReadFile("out")), "text\nstill open");
}

TEST_F(ExecTest, PipesHoldAConversation) {
  Cmd cmd = Shell("while read x; do echo $x$x; done; echo bye >&2");
  const os::File in = Must(cmd.StdinPipe());
  const os::File out = Must(cmd.StdoutPipe());
  const os::File err = Must(cmd.StderrPipe());
  Must(cmd.Start());
  const bufio::Reader lines = bufio::NewReader(out);
  for (const std::string word : {"a", "bc"}) {
    Must(in.Write(word + "\n").err);
    EXPECT_EQ(lines.ReadString('\n').text, word + word + "\n");
  }
  Must(out.SetReadDeadline(time::Now()));
  EXPECT_TRUE(errors::Is(lines.ReadString('\n').err, os::ErrDeadlineExceeded));
  Must(in.Close());
  EXPECT_EQ(Must(io::ReadAll(err)), "bye\n");
  Must(cmd.Wait());
  EXPECT_TRUE(errors::Is(out.Close(), os::ErrClosed));
}

TEST_F(ExecTest, PipelineGetsBlockingDescriptors) {
  Cmd first = Command("head", {"-c", "1000000", "/dev/zero"});
  Cmd second = Shell("grep -h flags /proc/$$/fdinfo/[01]; wc -c");
  second.Stdin = Must(first.StdoutPipe());
  Must(first.Start());
  const auto scanner =
      bufio::NewScanner(io::NewStringReader(OutputOf(std::move(second))));
  Must(first.Wait());
  for (int i = 0; i < 2; ++i) {
    ASSERT_TRUE(scanner.Scan());
    EXPECT_EQ(std::stoi(scanner.Text().substr(6), nullptr, 8) & O_NONBLOCK, 0);
  }
  ASSERT_TRUE(scanner.Scan());
  EXPECT_EQ(scanner.Text(), "1000000");
}

// What a child inherits.

constexpr char kListDescriptors[] = "ls /proc/$$/fd; true";

TEST_F(ExecTest, NoDescriptorLeaksToAChild) {
  const os::File careless = os::NewFile(::open("plain", O_RDONLY), "plain");
  sync::WaitGroup group;
  for (int i = 0; i < 20; ++i) {
    group.Go([] { EXPECT_EQ(OutputOf(Shell(kListDescriptors)), "0\n1\n2\n"); });
  }
  group.Wait();
}

TEST_F(ExecTest, ExtraFilesMayHaveAnyNumbers) {
  // Reversed, and enough of them that the numbers that they have here overlap
  // with those that they get in the child.
  constexpr int kCount = 40;
  Cmd cmd = Command("cat");
  cmd.ExtraFiles.resize(kCount);
  std::string expected;
  for (int i = 0; i < kCount; ++i) {
    const std::string name = std::to_string(i) + ";";
    MakeFile(name, name, 0644);
    cmd.ExtraFiles[kCount - 1 - i] = Must(os::Open(name));
    cmd.Args.push_back("/proc/self/fd/" + std::to_string(3 + i));
    expected.insert(0, name);
  }
  EXPECT_EQ(OutputOf(std::move(cmd)), expected);

  cmd = Shell(kListDescriptors);
  cmd.ExtraFiles = {nullptr, Must(os::Open("plain"))};
  EXPECT_EQ(OutputOf(std::move(cmd)), "0\n1\n2\n4\n");
}

TEST_F(ExecTest, StandardStreamsMayBeSwapped) {
  Cmd cmd = Shell("(readlink /proc/$$/fd/[012] >&3); true");
  cmd.Stdin = os::Stderr;
  cmd.Stdout = os::Stdin;
  cmd.Stderr = os::Stdout;
  cmd.ExtraFiles = {Must(os::Create("names"))};
  Must(cmd.Run());
  std::string expected;
  for (const char* fd : {"2", "0", "1"}) {
    expected +=
        fs::read_symlink(fs::path("/proc/self/fd") / fd).string() + "\n";
  }
  EXPECT_EQ(Must(os::ReadFile("names")), expected);
}

// A set of the child's from procfs, such as "SigBlk", of the signals below 32.
uint32_t SignalsOfChild(const std::string& set) {
  const std::string line =
      OutputOf(Command("grep", {set, "/proc/self/status"}));
  return std::stoull(line.substr(set.size() + 1), nullptr, 16) & 0x7fffffff;
}

constexpr uint32_t Bit(int signal) { return uint32_t{1} << (signal - 1); }

TEST_F(ExecTest, ChildStartsWithNoSignalBlocked) {
  std::thread([] {
    sigset_t term;
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &term, nullptr);
    EXPECT_EQ(SignalsOfChild("SigBlk"), 0u);
  }).join();
  OnGoroutine([] { EXPECT_EQ(SignalsOfChild("SigBlk"), 0u); });
}

TEST_F(ExecTest, IgnoredSignalsStayIgnoredButForSigpipe) {
  signal::Ignore(SIGHUP, SIGPIPE);
  const absl::Cleanup reset = [] { signal::Reset(SIGHUP, SIGPIPE); };
  EXPECT_EQ(SignalsOfChild("SigIgn") & (Bit(SIGHUP) | Bit(SIGPIPE)),
            Bit(SIGHUP));
}

TEST_F(ExecTest, WorksBesideNotify) {
  const auto interrupts = MakeChan<int>(1);
  const auto exits = MakeChan<int>(1);
  signal::Notify(interrupts, SIGINT);
  signal::Notify(exits, SIGCHLD);
  const absl::Cleanup stop = [] { signal::Reset(SIGINT, SIGCHLD); };
  // libc's system would have this process ignore the first of these signals.
  EXPECT_EQ(Message(Shell("kill -INT $PPID; kill -INT $$").Run()),
            "signal: interrupt");
  EXPECT_EQ(interrupts.Recv(), SIGINT);
  EXPECT_EQ(exits.Recv(), SIGCHLD);
}

TEST_F(ExecTest, IgnoringSigchldLosesTheStatusButDoesNotHang) {
  signal::Ignore(SIGCHLD);
  const absl::Cleanup reset = [] { signal::Reset(SIGCHLD); };
  EXPECT_EQ(Message(Command("true").Run()), "wait: no child processes");
}

TEST_F(ExecTest, SetpgidLetsCancelEndTheDescendants) {
  auto [ctx, cancel] = context::WithCancel(context::Background());
  Cmd cmd = Shell(ctx, "(echo; read x <&3) & wait");
  const Gate gate;
  gate.GiveTo(cmd);
  cmd.Setpgid = true;
  cmd.Stderr = io::Discard;  // Wait lasts as long as the grandchild does.
  cmd.Cancel = [&cmd] {
    EXPECT_EQ(::kill(-cmd.Process.Pid(), SIGKILL), 0);
    return absl::OkStatus();
  };
  StartUntilReady(cmd);
  ASSERT_EQ(::getpgid(cmd.Process.Pid()), cmd.Process.Pid());
  cancel();
  EXPECT_EQ(Message(cmd.Wait()), "signal: killed");

  cmd = Command("true");
  Must(cmd.Start());
  EXPECT_EQ(::getpgid(cmd.Process.Pid()), ::getpgrp());
}

// Signals and cancellation.

// Starts `cat`, which lasts until it is signalled, and ends it.
void SignalWhileOthersWait() {
  Cmd cmd = Command("cat");
  const os::File in = Must(cmd.StdinPipe());
  Must(cmd.Start());
  const os::Process process = cmd.Process;
  sync::WaitGroup group;
  for (int i = 0; i < 2; ++i) {
    group.Go([&] {
      EXPECT_EQ(Must(process.Wait()).String(), "signal: terminated");
    });
  }
  EXPECT_EQ(Message(process.Signal(999)), "invalid argument");
  Must(process.Signal(0));
  Must(process.Signal(SIGTERM));
  EXPECT_EQ(Message(cmd.Wait()), "signal: terminated");
  group.Wait();
  EXPECT_EQ(process.Kill(), os::ErrProcessDone);
}

TEST_F(ExecTest, SignalReachesTheChildUntilItIsReaped) {
  OnThreadAndGoroutine(SignalWhileOthersWait);
}

TEST_F(ExecTest, WorksWhereTheKernelHasNoPidfd) {
  // The filter binds only this thread, and ends with it.
  std::thread([] {
    sock_filter program[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pidfd_open, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const sock_fprog filter = {std::size(program), program};
    ASSERT_EQ(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ASSERT_EQ(::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
    SignalWhileOthersWait();
    EXPECT_EQ(ExitCode(Shell("exit 7").Run()), 7);
  }).join();
}

class CancelTest : public ExecTest {
 protected:
  ~CancelTest() override { cancel_(); }

  // A script that may wait at the gate.
  Cmd Script(const std::string& script) {
    Cmd cmd = Shell(ctx_, script);
    gate_.GiveTo(cmd);
    return cmd;
  }

  const std::pair<context::Context, context::CancelFunc> pair_ =
      context::WithCancel(context::Background());
  const context::Context& ctx_ = pair_.first;
  const context::CancelFunc& cancel_ = pair_.second;
  const Gate gate_;
};

TEST_F(CancelTest, KillsByDefault) {
  Cmd cmd = Script("trap '' TERM; echo; read x <&3");
  StartUntilReady(cmd);
  Cmd moved = std::move(cmd);
  cancel_();
  EXPECT_EQ(Message(moved.Wait()), "signal: killed");
}

TEST_F(CancelTest, EndedContextStartsNothing) {
  cancel_();
  EXPECT_EQ(Script("touch ran").Run(), context::Canceled);
  EXPECT_FALSE(fs::exists("ran"));
}

TEST_F(CancelTest, DeadlineEndsAChildThatIsBlockedOnItsOutput) {
  auto [ctx, cancel] = context::WithTimeout(ctx_, 50ms);
  Cmd cmd = CommandContext(ctx, "yes");
  const os::File unread = Must(cmd.StdoutPipe());
  // On a slow machine the deadline may come before the start.
  const absl::Status err = cmd.Run();
  EXPECT_EQ(Message(err),
            cmd.Process ? "signal: killed" : "context deadline exceeded");
}

TEST_F(CancelTest, IsNotCalledAfterWait) {
  Cmd cmd = Script("true");
  cmd.Cancel = [] { return ADD_FAILURE(), absl::OkStatus(); };
  Must(cmd.Run());
}

TEST_F(CancelTest, DecidesTheErrorOfAChildThatSucceeds) {
  struct Case {
    absl::Status from_cancel;
    std::string exit_code;
    std::string expected;
  };
  const absl::Status done = errors::Wrap(os::ErrProcessDone, "late");
  for (const Case& c : {Case{absl::OkStatus(), "0", "context canceled"},
                        {errors::New("boo"), "0", "exec: canceling Cmd: boo"},
                        {done, "0", ""},
                        {errors::New("boo"), "4", "exit status 4"}}) {
    auto [ctx, cancel] = context::WithCancel(ctx_);
    Cmd cmd = Shell(ctx, "cat; exit " + c.exit_code);
    cmd.Cancel = [&c, in = Must(cmd.StdinPipe())] {
      Must(in.Close());
      return c.from_cancel;
    };
    Must(cmd.Start());
    cancel();
    EXPECT_EQ(std::string(cmd.Wait().message()), c.expected);
  }
}

TEST_F(CancelTest, WaitAwaitsACancelThatIsRunning) {
  Cmd cmd = Script("read x <&3; true");
  bool returned = false;
  cmd.Cancel = [&] {
    gate_.Open();
    Await([&] { return !Exists(cmd.Process.Pid()); });
    returned = true;
    return absl::OkStatus();
  };
  Must(cmd.Start());
  cancel_();
  EXPECT_EQ(cmd.Wait(), context::Canceled);
  EXPECT_TRUE(returned);
}

TEST_F(CancelTest, WaitDelayKillsAChildThatIgnoresCancel) {
  Cmd cmd = Script("trap '' TERM; echo; read x <&3");
  cmd.Cancel = [&cmd] { return cmd.Process.Signal(SIGTERM); };
  cmd.WaitDelay = absl::Milliseconds(1);
  StartUntilReady(cmd);
  cancel_();
  AwaitExit(cmd.Process);  // The delay needs no call of Wait.
  EXPECT_EQ(Message(cmd.Wait()), "signal: killed");
}

TEST_F(CancelTest, NullCancelLeavesOnlyWaitDelay) {
  Cmd patient = Script("read x <&3; true");
  Cmd hasty = Script("read x <&3; true");
  patient.Cancel = hasty.Cancel = nullptr;
  patient.WaitDelay = 1h;
  hasty.WaitDelay = 1ms;
  Must(patient.Start());
  Must(hasty.Start());
  cancel_();
  EXPECT_EQ(Message(hasty.Wait()), "signal: killed");
  gate_.Open();
  EXPECT_EQ(patient.Wait(), absl::OkStatus());
}

TEST_F(CancelTest, GrandchildKeepsWaitWaiting) {
  Cmd cmd = Script("(read x <&3; echo late) & echo early");
  const io::Buffer out;
  cmd.Stdout = out;
  Must(cmd.Start());
  sync::WaitGroup group;
  group.Go([&, pid = cmd.Process.Pid()] {
    Await([&] { return !Exists(pid); });
    gate_.Open();
  });
  Must(cmd.Wait());
  group.Wait();
  EXPECT_EQ(out.String(), "early\nlate\n");
}

TEST_F(CancelTest, WaitDelayGivesUpOnAGrandchildsPipes) {
  for (const auto& [code, expected] :
       {std::pair("0", ErrWaitDelay.message), {"5", "exit status 5"}}) {
    Cmd cmd = Script(std::string("exec 4<&0; read x <&3 & exit ") + code);
    cmd.Stdin = io::NewStringReader(Pattern(kFlood));
    cmd.WaitDelay = 1ms;
    EXPECT_EQ(Message(cmd.Output().err), expected);
  }
}

TEST_F(CancelTest, WaitDelayReleasesAReaderOfStdoutPipe) {
  Cmd cmd = Script("(echo; read x <&3) & wait");
  cmd.WaitDelay = 1ms;
  const bufio::Reader out = bufio::NewReader(Must(cmd.StdoutPipe()));
  Must(cmd.Start());
  Must(out.ReadString('\n').err);
  cancel_();
  EXPECT_TRUE(errors::Is(out.ReadString('\n').err, os::ErrClosed));
  EXPECT_EQ(Message(cmd.Wait()), "signal: killed");
}

TEST_F(CancelTest, MayRaceWithTheExit) {
  sync::WaitGroup group;
  for (int i = 0; i < 100; ++i) {
    group.Go([&, i] {
      auto [ctx, cancel] = context::WithCancel(ctx_);
      Cmd cmd = CommandContext(ctx, "echo");
      cmd.Stdout = io::Discard;
      cmd.WaitDelay = i * 10us;
      Must(cmd.Start());
      if (i % 2 == 0) AwaitExit(cmd.Process);
      Go(cancel);
      const absl::Status err = cmd.Wait();
      EXPECT_TRUE(err.ok() || err == context::Canceled || err == ErrWaitDelay ||
                  err.message() == "signal: killed" ||
                  err.message() == "signal: broken pipe")
          << err;
    });
  }
  group.Wait();
}

// Dropping a Cmd. The fixture checks that no zombie is left.

TEST_F(CancelTest, DroppedChildRunsOnAndKeepsItsOutput) {
  os::File out;
  os::Process process;
  {
    Cmd cmd = Script("read x <&3; echo survived");
    out = Must(cmd.StdoutPipe());
    Must(cmd.Start());
    process = cmd.Process;
  }
  gate_.Open();
  Await([&] { return !Exists(process.Pid()); });
  EXPECT_EQ(Must(io::ReadAll(out)), "survived\n");
  EXPECT_TRUE(Must(process.Wait()).Success());
}

TEST_F(CancelTest, DroppedChildIsKilledWithoutCallingCancel) {
  Cmd cmd = Script("read x <&3");
  cmd.Cancel = [] { return ADD_FAILURE(), absl::OkStatus(); };
  Must(cmd.Start());
  const os::Process process = cmd.Process;
  cmd = Cmd();
  cancel_();
  EXPECT_EQ(Must(process.Wait()).String(), "signal: killed");
}

TEST_F(ExecTest, TemporaryMayBeStartedAndForgotten) {
  for (int i = 0; i < 10; ++i) {
    Must(Command("touch", {std::to_string(i)}).Start());
    Await([&] { return fs::exists(std::to_string(i)); });
  }
}

TEST_F(ExecTest, RunsInABubble) {
  synctest::Test([] {
    // The bubble's clock stands still while a goroutine waits for a child.
    auto [ctx, cancel] = context::WithTimeout(context::Background(), 1ns);
    EXPECT_EQ(OutputOf(CommandContext(ctx, "echo", {"hi"})), "hi\n");
    Must(CommandContext(ctx, "true").Start());
    ctx.Done().Recv();
  });
}

TEST_F(ExecTest, AThousandChildrenHoldNoThread) {
  constexpr int kChildren = 1000;
  rlimit limit;
  ASSERT_EQ(::getrlimit(RLIMIT_NOFILE, &limit), 0);
  limit.rlim_cur = limit.rlim_max;
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &limit), 0);
  const int64_t threads = ProcessStatus("Threads");
  const auto [reader, writer] = Must(os::Pipe());
  sync::WaitGroup started;
  sync::WaitGroup finished;
  started.Add(kChildren);
  for (int i = 0; i < kChildren; ++i) {
    finished.Go([&, input = reader] {
      Cmd cmd = {.Path = "/bin/cat", .Stdin = input};
      Must(cmd.Start());
      started.Done();
      Must(cmd.Wait());
    });
  }
  started.Wait();
  AwaitAllBlocked();
  EXPECT_LT(ProcessStatus("Threads"), threads + kChildren / 10);
  Must(writer.Close());
  finished.Wait();
}

}  // namespace
}  // namespace gort::exec
