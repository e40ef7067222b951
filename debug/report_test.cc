// What a failing process prints, and how it ends.

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>

#include "gort/debug/debug.h"
#include "gort/debug/test_support.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/sync/sync.h"
#include "gort/testing/support/helpers.h"
#include "gort/time/time.h"
#include "gtest/gtest.h"

extern "C" void __register_frame(void* table);  // The unwinder's, for JITs.

namespace gort {
namespace {

using namespace std::chrono_literals;
using testing::ExitedWithCode;

// The rest of one goroutine's block.
const std::string kFrames = "([^\n]+\n)*";

std::string Block(const std::string& state, const std::string& function) {
  return "\ngoroutine [0-9]+ \\[" + state + "\\]:\n" + kFrames + "[^\n]*" +
         function + kFrames;
}

// Runs `program` under Main, in a new process.
void ExpectExit(int code, const std::string& pattern,
                absl::FunctionRef<void()> program) {
  EXPECT_EXIT(_exit(Main(program)), ExitedWithCode(code), pattern);
}

class [[nodiscard]] WithVariable {
 public:
  WithVariable(const char* name, const char* value) : name_(name) {
    setenv(name, value, 1);
  }
  ~WithVariable() { unsetenv(name_); }

 private:
  const char* const name_;
};

// Has the runtime call `act`, with the goroutine's id, at each `wanted` event.
template <internal::Event wanted>
void OnEach(void (*act)(int64_t id)) {
  static std::atomic<void (*)(int64_t)> action;
  action = act;
  internal::Subscribe([](internal::Event event,
                         const internal::Processor* /*processor*/,
                         const internal::Goroutine& goroutine, int /*detail*/) {
    if (event == wanted) action.load()(goroutine.id);
  });
}

void ParkAReceiver() {
  subject::StartReceiver(MakeChan<int>());
  AwaitAllBlocked();
}

template <typename Exception>
[[gnu::noinline]] void Thrower(Exception exception) {
  throw exception;  // NOLINT(misc-throw-by-value-catch-by-reference)
}

[[gnu::noinline]] void Misuser() {
  sync::Mutex mu;
  std::unique_lock(mu, std::adopt_lock).unlock();
  subject::KeepFrame();
}

const std::string kMisuse = "fatal error: sync: unlock of unlocked mutex\n";

TEST(PanicTest, ShowsTheThrowAfterDestructorsHaveRunAndBlocked) {
  ExpectExit(
      2, "^deferred\npanic: one\n\ttwo\n" + Block("running", "Thrower") + "$",
      [] {
        ParkAReceiver();
        Defers defer;
        defer.Add([] {
          time::Sleep(1ms);
          PanicOf([] { Chan<int>().Close(); });
          std::fputs("deferred\n", stderr);
        });
        Thrower(std::runtime_error("one\ntwo"));
      });
}

TEST(PanicTest, AnythingThrownIsDescribed) {
  ExpectExit(2, "^panic: close of nil channel\n", [] { Chan<int>().Close(); });
  ExpectExit(2, "^panic: text\n", [] { Thrower("text"); });
  ExpectExit(2, "^panic: an exception of type int\n", [] { Thrower(1); });
}

TEST(PanicTest, IsNotLostWhenItsUnwindingLetsTheProgramEnd) {
  const auto program = [] {
    const auto done = MakeChan<Unit>();
    Go([=] {
      Defers defer;
      defer.Add([&] {
        done.Close();
        usleep(30'000);
      });
      Thrower(Panic("late"));
    });
    done.Recv();
  };
  ExpectExit(2, "^panic: late\n", program);
  EXPECT_EXIT((program(), std::exit(0)), ExitedWithCode(2), "^panic: late\n");
}

TEST(PanicTest, ManyAtOnceMakeOneReport) {
  ExpectExit(2, "^panic: all\n" + Block("running", "Thrower") + "$", [] {
    for (int i = 0; i < 20; ++i) Go(Thrower<Panic>, Panic("all"));
    Select();
  });
}

TEST(FatalTest, ShowsTheCallerAfterWhatWasPrinted) {
  ExpectExit(2, "^buffered" + kMisuse + Block("running", "Misuser") + "$", [] {
    dup2(STDERR_FILENO, STDOUT_FILENO);
    std::fputs("buffered", stdout);
    Misuser();
  });
  EXPECT_EXIT(Misuser(), ExitedWithCode(2),
              "^" + kMisuse + "\nthread [0-9]+ \\[running\\]:\n.*Misuser");
}

TEST(FatalTest, GotracebackChoosesTheStacks) {
  const auto expect = [](const char* level, const std::string& stacks) {
    const WithVariable variable("GOTRACEBACK", level);
    ExpectExit(2, "^" + kMisuse + stacks + "$", [] {
      ParkAReceiver();
      Misuser();
    });
  };
  const std::string own = Block("running", "Misuser");
  expect("none", "");
  expect("single", own);
  expect("all", own + Block("chan receive", "subject::Receive"));
  expect("2", own + Block("chan receive", "gort::internal::"));
}

TEST(FatalTest, TheProgramMayAskForACoreDump) {
  EXPECT_EXIT(
      {
        const rlimit no_core = {};
        setrlimit(RLIMIT_CORE, &no_core);
        debug::SetTraceback("crash");
        Misuser();
      },
      testing::KilledBySignal(SIGABRT), "^" + kMisuse + ".*Misuser");
}

TEST(FatalTest, IsReportedUnderTheRuntimesLocks) {
  const WithVariable variable("GOTRACEBACK", "all");
  ExpectExit(2, "^fatal error: locked\n.*subject::Receive", [] {
    ParkAReceiver();
    const internal::ResumptionBarrier barrier;
    const internal::SchedulerLock lock;
    internal::Fatal("locked");
  });
}

TEST(FatalTest, AForkedChildShowsOnlyItself) {
  const WithVariable variable("GOTRACEBACK", "all");
  ExpectExit(2, "^" + kMisuse + Block("running", "Misuser") + "$", [] {
    ParkAReceiver();
    if (fork() == 0) Misuser();
    int status = 0;
    wait(&status);
    _exit(WEXITSTATUS(status));
  });
}

void UseUpAddressSpace() {
  const rlimit limit = {.rlim_cur = 4UL << 30, .rlim_max = 4UL << 30};
  setrlimit(RLIMIT_AS, &limit);
  for (size_t size = limit.rlim_cur; size >= 4096;) {
    if (mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) ==
        MAP_FAILED) {
      size /= 2;
    }
  }
}

TEST(FatalTest, NeedsNoAddressSpace) {
  if (internal::kSanitized) GTEST_SKIP() << "the sanitizer needs some";
  EXPECT_EXIT((UseUpAddressSpace(), Misuser()), ExitedWithCode(2),
              "^" + kMisuse + ".*Misuser");
}

// Makes standard error a pipe, and returns its other end.
int PipeStderr() {
  int ends[2];
  if (pipe(ends) != 0) _exit(1);
  dup2(ends[1], STDERR_FILENO);
  return ends[0];
}

TEST(FatalTest, EndsTheProcessIfNobodyReadsIt) {
  ExpectExit(2, "^$", [] {
    close(PipeStderr());
    Misuser();
  });
  ExpectExit(2, "^$", [] {
    PipeStderr();
    internal::Fatal(std::string(4 << 20, 'x').c_str());
  });
}

[[gnu::noinline]] void Overflower() {
  subject::Recurse(1 << 30, [] {});
  subject::KeepFrame();
}

TEST(OverflowTest, NamesTheGoroutineItsSizeAndTheRecursion) {
  ExpectExit(
      2,
      "^runtime: goroutine [0-9]+ exceeds its 65536-byte stack: raise it "
      "with GoOptions::stack_size[^\n]*\nfatal error: stack overflow\n" +
          Block("running, name \"deep\"", "Recurse.*frames elided.*Overflower"),
      [] {
        Go({.stack_size = 64 << 10, .name = "deep"}, Overflower);
        Select();
      });
}

const std::string kDeadlock =
    "fatal error: all goroutines are asleep - deadlock!\n";

TEST(DeadlockTest, ShowsEveryGoroutine) {
  ExpectExit(2,
             "^" + kDeadlock + "\ngoroutine 1 \\[select \\(no cases\\)\\]:\n" +
                 kFrames + Block("chan receive", "subject::Receive") + "$",
             [] {
               ParkAReceiver();
               Select();
             });
}

TEST(DeadlockTest, ShowsACycleAndFoldsACrowd) {
  ExpectExit(2,
             "\nlock cycle: goroutine 1 -> goroutine [0-9]+ -> goroutine 1\n"
             "\ngoroutine 1 .sync.Mutex.Lock, held by goroutine [0-9]+.:\n" +
                 kFrames + Block("sync.Mutex.Lock, held by goroutine 1", "") +
                 Block("chan receive", "subject::Receive") +
                 "\n99 more goroutines like goroutine [0-9]+: [0-9, ]+...\n$",
             [] {
               sync::Mutex first;
               sync::Mutex second;
               const std::lock_guard hold(first);
               Go([&] {
                 const std::lock_guard one(second);
                 const std::lock_guard two(first);
               });
               const auto never = MakeChan<int>();
               for (int i = 0; i < 100; ++i) subject::StartReceiver(never);
               AwaitAllBlocked();
               const std::lock_guard never_held(second);
             });
}

TEST(QuitTest, ShowsPlainThreadsThatAreBlocked) {
  const std::string block =
      "\nthread [0-9]+ .chan receive .nil chan..:\n" + kFrames;
  const auto program = [] {
    OnGoroutine([] {});
    for (int i = 0; i < 2; ++i) {
      std::thread(subject::Receive, Chan<int>()).detach();
    }
    for (std::string dump; dump.find("nil chan") == dump.rfind("nil chan");) {
      dump = debug::AllStacks();
    }
    std::raise(SIGQUIT);
  };
  EXPECT_EXIT(program(), ExitedWithCode(2), block + block + "$");
}

// Leaves the limit at 64, and returns one of the descriptors that fill it.
int SpendDescriptors() {
  const rlimit limit = {64, 64};
  setrlimit(RLIMIT_NOFILE, &limit);
  const int first = open("/dev/null", O_RDONLY);
  while (dup(first) >= 0) {
  }
  return first;
}

// Blocks 100 goroutines in the kernel, calls `blind`, and returns once a dump
// shows them all there. To wait out the patience for each would outlast the
// test.
void DumpSystemCallsAfter(absl::FunctionRef<void()> blind) {
  static std::atomic<int> inside = 0;
  for (int i = 0; i < 100; ++i) Go(subject::Poll, -1, &inside);
  while (inside < 100) Gosched();
  blind();
  for (int blocked = 0; blocked < 100;) {
    const std::string dump = debug::AllStacks();
    blocked = 0;
    for (size_t at = 0; (at = dump.find("[syscall]", at + 1)) != dump.npos;) {
      ++blocked;
    }
  }
}

TEST(NoDescriptorTest, ADumpIsPromptAndNamesComeBack) {
  if (internal::kSanitized) GTEST_SKIP() << "the sanitizer needs some";
  ExpectExit(0, "subject::Receive", [] {
    ParkAReceiver();
    int first = 0;
    DumpSystemCallsAfter([&] { first = SpendDescriptors(); });
    for (int fd = first; fd < first + 32; ++fd) close(fd);
    std::fputs(debug::AllStacks().c_str(), stderr);
    _exit(0);
  });
}

// The kernel hides a process's own system calls from it, unless it is dumpable
// or root's.
TEST(NoPrivilegeTest, ADumpIsPrompt) {
  ExpectExit(0, "stack unavailable|callers unavailable", [] {
    DumpSystemCallsAfter([] {
      constexpr uid_t kNobody = 65534;
      // Only this thread, and so no signal to the others.
      LockOSThread();
      syscall(SYS_setuid, kNobody);
      prctl(PR_SET_DUMPABLE, 0);
    });
    std::fputs(debug::AllStacks().c_str(), stderr);
    syscall(SYS_exit_group, 0);
  });
}

TEST(NoDescriptorTest, AFailureHasNames) {
  if (internal::kSanitized) GTEST_SKIP() << "the sanitizer needs some";
  ExpectExit(2, kMisuse + ".*Misuser", [] { SpendDescriptors(), Misuser(); });
}

// Each waker takes many of sysmon's ticks.
TEST(DeadlockTest, IsReportedOnlyOnceNothingCanWakeAnyone) {
  ExpectExit(2, "^thread\ntimer\nsystem call\n" + kDeadlock, [] {
    const auto woken = MakeChan<const char*>();
    const auto send_late = [=](const char* waker) {
      usleep(100'000);
      woken.Send(waker);
    };
    std::thread(send_late, "thread\n").detach();
    std::fputs(woken.Recv(), stderr);
    time::AfterFunc(100ms, [=] { woken.Send("timer\n"); });
    std::fputs(woken.Recv(), stderr);
    Go(send_late, "system call\n");
    std::fputs(woken.Recv(), stderr);
    woken.Recv();
  });
}

TEST(NoPauseSignalTest, DumpAwaitsAGoroutineThatIsLeavingItsThread) {
  const WithVariable setting("GODEBUG", "asyncpreemptoff=1");
  const auto program = [] {
    static std::atomic<bool> leaving = false;
    ParkAReceiver();
    // Stands for a thread that loses its CPU at that point.
    OnEach<internal::Event::kPark>([](int64_t /*id*/) {
      if (!leaving.exchange(true)) usleep(100'000);
    });
    Go([] { subject::Recurse(0, [] { MakeChan<int>().Recv(); }); });
    while (!leaving) Gosched();
    std::fputs(debug::AllStacks().c_str(), stderr);
    _exit(0);
  };
  EXPECT_EXIT(program(), ExitedWithCode(0),
              Block("chan receive", "subject::Recurse"));
}

// Those that one plain thread starts have ascending ids.
void StartOneOfEachKind() {
  static std::atomic<int> inside = 0;
  ParkAReceiver();
  Go([] { _exit(subject::Poll(-1, &inside)); });
  for (int i = 0; i < 2; ++i) Go(subject::Spin, &inside);
  while (inside < 3) Gosched();
}

TEST(QuitTest, ShowsGoroutinesWhereverTheyAre) {
  const WithVariable procs("GOMAXPROCS", "1");
  const std::string running = Block("runn(ing|able)", "subject::Spin");
  EXPECT_EXIT((StartOneOfEachKind(), std::raise(SIGQUIT)), ExitedWithCode(2),
              "^SIGQUIT: quit\n" + Block("chan receive", "subject::Receive") +
                  Block("[a-z]+", "subject::Poll") + running + running + "$");
}

// The report stops each of them at its next switch.
TEST(QuitTest, ShowsGoroutinesThatKeepSwitching) {
  const auto program = [] {
    static std::atomic<int> turns = 0;
    const auto ball = MakeChan<int>();
    Go([=] {
      subject::Recurse(0, [&] {
        for (;;) ball.Send(++turns);
      });
    });
    Go([=] {
      subject::Recurse(0, [&] {
        for (;;) ball.Recv();
      });
    });
    while (turns < 1000) Gosched();
    std::raise(SIGQUIT);
  };
  const std::string block = Block("[a-z ]+", "subject::Recurse");
  EXPECT_EXIT(program(), ExitedWithCode(2),
              "^SIGQUIT: quit\n" + block + block + "$");
}

TEST(QuitTest, ShowsBothGoroutinesOfASwitchThatIsUnderWay) {
  const WithVariable procs("GOMAXPROCS", "1");
  const auto program = [] {
    static std::atomic<int64_t> receiver = 0;
    static std::atomic<bool> switching = false;
    const auto ball = MakeChan<int>();
    Go([=] {
      receiver = GoroutineId();
      subject::Recurse(0, [&] {
        for (;;) ball.Recv();
      });
    });
    AwaitAllBlocked();
    Go([=] {
      // Holds up the switch to the receiver until the report's signal comes.
      OnEach<internal::Event::kRun>([](int64_t id) {
        if (id == receiver && !switching.exchange(true)) pause();
      });
      subject::Recurse(0, [&] {
        for (;;) ball.Send(1);
      });
    });
    while (!switching) Gosched();
    std::raise(SIGQUIT);
  };
  const std::string block = Block("[a-z ]+", "subject::Recurse");
  EXPECT_EXIT(program(), ExitedWithCode(2),
              "^SIGQUIT: quit\n" + block + block + "$");
}

TEST(QuitTest, MayInterruptTheRuntimeItself) {
  const WithVariable level("GOTRACEBACK", "single");
  const auto program = [] {
    ParkAReceiver();
    // For TSan, nothing orders this write before the report's read.
    setenv("GOTRACEBACK", "all", 1);
    OnEach<internal::Event::kRun>([](int64_t /*id*/) { std::raise(SIGQUIT); });
    Go([] {});
    pause();
  };
  EXPECT_EXIT(program(), ExitedWithCode(2),
              "^SIGQUIT: quit\n" + Block("chan receive", "subject::Receive") +
                  "\ngoroutine [0-9]+ \\[[a-z]+\\]:\n" + kFrames + "$");
}

TEST(QuitTest, IsLeftToAProgramThatHandlesIt) {
  EXPECT_EXIT(
      {
        std::signal(SIGQUIT, [](int) { _exit(7); });
        OnGoroutine([] { std::raise(SIGQUIT); });
      },
      ExitedWithCode(7), "^$");
}

// Calls `fn` from a frame whose return address is a dummy, like the first frame
// of a hand-made fiber.
[[gnu::noinline]] void UnderDummyFrame(uintptr_t dummy, void (*fn)()) {
  auto* record = static_cast<volatile uintptr_t*>(__builtin_frame_address(0));
  const uintptr_t real = record[1];
  record[1] = dummy;
  fn();
  record[1] = real;
}

void ReceiveForever() { subject::Receive(MakeChan<int>()); }

// One address that no process can have, and one that this process does not.
void ParkUnderDummyFrames() {
  Go(UnderDummyFrame, 0xdead'dead'dead'dead, ReceiveForever);
  Go(UnderDummyFrame, 64, ReceiveForever);
  AwaitAllBlocked();
}

[[noreturn]] void DumpAndExit() {
  std::fputs(debug::AllStacks().c_str(), stderr);
  syscall(SYS_exit_group, 0);
  std::abort();
}

std::string CutShort(const std::string& state, const std::string& function) {
  return Block(state, function) + "\tthe next frame cannot be unwound[^\n]*\n" +
         kFrames;
}

const std::string kTwoCutShort = CutShort("chan receive", "subject::Receive") +
                                 CutShort("chan receive", "subject::Receive");

TEST(OddFramesTest, ADumpCutsThoseStacksShort) {
  ExpectExit(0, kTwoCutShort, [] { ParkUnderDummyFrames(), DumpAndExit(); });
  ExpectExit(0, CutShort("running", "").substr(1),
             [] { UnderDummyFrame(64, DumpAndExit); });
}

TEST(OddFramesTest, ADumpNeedsNoHelpFromTheProgramsHandlerOrMask) {
  ExpectExit(0, kTwoCutShort, [] {
    ParkUnderDummyFrames();
    std::signal(SIGSEGV, [](int) { _exit(9); });
    std::thread([] {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_BLOCK, &all, nullptr);
      DumpAndExit();
    }).join();
  });
  ExpectExit(9, "", [] {
    ParkUnderDummyFrames();
    std::signal(SIGSEGV, [](int) { syscall(SYS_exit_group, 9); });
    debug::AllStacks();
    *static_cast<volatile char*>(
        mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) = 1;
  });
}

TEST(OddFramesTest, AReportGoesOnPastThem) {
  const WithVariable level("GOTRACEBACK", "system");
  ExpectExit(2, "^" + kMisuse + CutShort("running", "Misuser") + kTwoCutShort,
             [] { ParkUnderDummyFrames(), UnderDummyFrame(64, Misuser); });
  ExpectExit(2, "stack overflow\n" + CutShort("running", "Recurse"), [] {
    WithStack(64 << 10, [] { UnderDummyFrame(64, Overflower); });
  });
}

TEST(OddFramesTest, ARunningGoroutineSurvivesItsOwnWalk) {
  if (internal::kRaceDetector) GTEST_SKIP() << "TSan holds back the signal";
  static std::atomic<int> inside = 0;
  const auto start = [] {
    Go(UnderDummyFrame, 64, [] { subject::Spin(&inside); });
    while (inside == 0) Gosched();
  };
  const std::string block = CutShort("runn(ing|able)", "subject::Spin");
  ExpectExit(0, block, [&] { start(), DumpAndExit(); });
  ExpectExit(2, block, [&] { start(), std::raise(SIGQUIT); });
}

TEST(OddFramesTest, ALibraryMayComeAndGoUnderAParkedGoroutine) {
  ExpectExit(0, "test_plugin.*" + CutShort("chan receive", "::Receive"), [] {
    debug::Stack();  // The library comes after the first lookup.
    void* library = dlopen(std::getenv("GORT_TEST_PLUGIN"), RTLD_NOW);
    Go(reinterpret_cast<void (*)(void (*)())>(dlsym(library, "CallFromPlugin")),
       ReceiveForever);
    AwaitAllBlocked();
    const std::string loaded = debug::AllStacks();
    dlclose(library);
    const std::string unloaded = debug::AllStacks();
    std::fputs((loaded + unloaded).c_str(), stderr);
    syscall(SYS_exit_group, 0);
  });
}

// Registers unwind tables as a JIT does, and starts goroutines that call
// `unwind` without end. libgcc searches all the tables under one lock, so that
// is where those goroutines nearly always are when a signal comes.
void UnwindBesideAJit(void (*unwind)()) {
  struct Table {
    // A common entry with no rules, and then an entry for one function.
    std::array<uint8_t, 16> common = {12, 0, 0, 0, 0,    0, 0,
                                      0,  1, 0, 1, 0x78, 16};
    uint32_t length = 20;
    uint32_t distance_to_common = 20;
    const void* code;
    uint64_t code_size = 1;
    uint32_t end = 0;
  };
  // They lie above the program's code, so that no search ends early.
  constexpr size_t kFunctions = 2000;
  const auto* code = static_cast<const char*>(
      mmap(nullptr, kFunctions, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  for (size_t i = 0; i < kFunctions; ++i) {
    __register_frame(new Table{.code = code + i});
  }
  for (int i = 0; i < 2; ++i) {
    Go([=] {
      for (;;) unwind();
    });
  }
}

TEST(JitTest, DumpsAndReportsDoNotWaitForAPausedThrower) {
  if (internal::kSanitized) GTEST_SKIP() << "its allocator unwinds too";
  const WithVariable procs("GOMAXPROCS", "1");
  const WithVariable level("GOTRACEBACK", "all");
  ExpectExit(2, "Misuser.*" + Block("chan receive", "subject::Receive"), [] {
    for (int i = 0; i < 100; ++i) subject::StartReceiver(MakeChan<int>());
    AwaitAllBlocked();
    UnwindBesideAJit([] { PanicOf([] { throw Panic("again"); }); });
    for (int i = 0; i < 10; ++i) {
      while (debug::ReadSchedulerStats().paused_threads == 0) Gosched();
      if (debug::AllStacks().find("subject::Receive") == std::string::npos) {
        _exit(1);
      }
    }
    Misuser();
  });
}

TEST(JitTest, AGoroutineInBacktraceDoesNotWaitForItself) {
  if (internal::kSanitized) GTEST_SKIP() << "its allocator unwinds too";
  const WithVariable level("GOTRACEBACK", "all");
  ExpectExit(2, "Misuser.*" + Block("chan receive", "subject::Receive"), [] {
    static std::atomic<int> walks = 0;
    // Those that one plain thread starts have ascending ids, so the report
    // shows the receiver only if it gets past the others.
    std::thread([] {
      UnwindBesideAJit([] {
        std::array<void*, 16> frames;
        backtrace(frames.data(), frames.size());
        ++walks;
      });
      subject::StartReceiver(MakeChan<int>());
      while (walks < 100) Gosched();
      while (debug::AllStacks().find("[chan receive]") == std::string::npos) {
      }
      Misuser();
    }).join();
  });
}

// Copies standard error through until it has shown `text`.
void ExitAfterShowing(const std::string& text,
                      absl::FunctionRef<void()> program) {
  const int real_stderr = dup(STDERR_FILENO);
  const int fd = PipeStderr();
  program();
  std::string seen;
  for (char c = 0; seen.find(text) == seen.npos && read(fd, &c, 1) == 1;)
    seen += c;
  _exit(write(real_stderr, seen.data(), seen.size()) > 0 ? 0 : 1);
}

TEST(SchedTraceTest, PrintsALineAPeriodEvenWhenIdle) {
  const WithVariable procs("GOMAXPROCS", "2");
  const WithVariable godebug("GODEBUG", "gctrace=1,schedtrace=5");
  EXPECT_EXIT(
      ExitAfterShowing("]\nSCHED", ParkAReceiver), ExitedWithCode(0),
      "^SCHED [0-9]+ms: gomaxprocs=2 idleprocs=[0-2] threads=[0-9]+ "
      "spinningthreads=[0-2] idlethreads=[0-9]+ pausedthreads=0 "
      "runqueue=[01] \\[ [01] [01] \\] schedticks=\\[ [0-9] [0-9] \\]\n");
}

TEST(SchedTraceTest, DetailListsEachPMAndG) {
  const WithVariable godebug("GODEBUG", "schedtrace=5,scheddetail=1");
  EXPECT_EXIT(ExitAfterShowing("(chan receive)\n", ParkAReceiver),
              ExitedWithCode(0),
              "\n  P0: status=[01] schedtick=.*\n  M[0-9]+: p=.* curg=nil .*"
              "\n  G[0-9]+: status=4\\(chan receive\\)\n$");
}

}  // namespace
}  // namespace gort
