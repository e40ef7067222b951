// How the process dies. The thread that reports a failure, the *dying* thread,
// may be pinned, hold any lock, be in a signal handler or a forked child, or
// have no memory left. So it takes no lock of the runtime's and does not call
// malloc. Die has the steps:
//
//  1. Claim the report. Any other thread that fails from now on just stops.
//  2. Start a watchdog, and take over the signals that a report can raise. If
//     the report faults, or writes nothing for five seconds, the Attempt that
//     it is in is abandoned (see traceback.h). Outside one, the process ends.
//  3. Flush standard output, and keep every goroutine from being resumed.
//  4. Print the message, and then the stacks.
//  5. End the process, without running any exit handler.
//
// In a bubble, most failures end only the bubble's run: see Fail.
//
// The report of a panic shows the stack at the throw, which has been unwound by
// then. The unwinder first searches for a handler, and only then unwinds. When
// that search passes a frame of gort_call_task, the frame's personality routine
// calls RecordThrow, while the thrower's frames are still there. Each goroutine
// has such a frame at its bottom, and CaughtException::From puts another just
// inside its own handler. An exception that the program catches passes neither,
// and costs nothing extra.

#include "gort/internal/report/report.h"

#include <cxxabi.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "gort/internal/base/environment.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/signals.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/report/caught_exception.h"
#include "gort/internal/report/dump.h"
#include "gort/internal/sched/bubble.h"

namespace gort::internal {
namespace {

// GOTRACEBACK's values. Each includes those before it.
enum class Level : uint8_t { kNone, kSingle, kAll, kSystem, kCrash };

constinit std::atomic<Level> program_level = Level::kNone;  // SetTraceback's.
constinit std::atomic<int> crash_output = -1;

// The process is recorded too, because the child of a fork may find its
// parent's claim.
constinit std::atomic<pid_t> dying_process = 0;
constinit std::atomic<pid_t> dying_thread = 0;

// Only the dying thread uses these.
constinit Level dying_level = Level::kNone;
constinit int watchdog = -1;
constinit struct sigaction program_abort_action = {};

struct Throw {
  int64_t goroutine = 0;
  std::atomic<Nanos> fatal_at = 0;  // 0 in a bubble, where no panic is fatal.
  Traceback traceback;
};

// A ring of the latest throws. They are kept here while destructors run, which
// may block. They cannot go on the heap, since the exception may be bad_alloc.
constinit std::array<Throw, 64> throws;
constinit size_t throw_count = 0;
constinit SpinLock throws_lock;  // Guards both.

// Set during the search for the handler of CaughtException::Rethrow's
// exception.
constinit thread_local const Traceback* rethrown_from = nullptr;

// Copies out the stack at the latest throw that was going to leave the
// goroutine with this id. Returns false, and copies nothing, if that is no
// longer known. With `handled`, the throw is forgotten, since no report will
// follow.
bool RecallThrow(int64_t id, Traceback& traceback, bool handled) {
  const SpinLockHolder hold(throws_lock);
  for (size_t age = 1; age <= throws.size(); ++age) {
    Throw& entry = throws[(throw_count - age) % throws.size()];
    if (entry.goroutine != id) continue;
    traceback = entry.traceback;
    if (handled) entry.fatal_at = entry.goroutine = 0;
    return true;
  }
  return false;
}

std::optional<Level> ParseLevel(std::string_view text) {
  constexpr std::array<std::string_view, 5> kNames = {"none", "single", "all",
                                                      "system", "crash"};
  if (text.empty()) return Level::kSingle;
  if (const auto name = std::ranges::find(kNames, text); name != kNames.end()) {
    return static_cast<Level>(name - kNames.begin());
  }
  const int number = ParseNumber(text).value_or(-1);
  if (number < 0) return std::nullopt;
  if (number == 0) return Level::kNone;
  return number == 1 ? Level::kAll : Level::kSystem;
}

[[noreturn]] void StopForGood() {
  for (;;) pause();
}

// For a core file it does as abort does: it runs the program's handler, and
// then the default action. If that handler fails or stalls we come here again,
// and find the default.
[[noreturn]] void EndProcess() {
  for (int round = 0; dying_level == Level::kCrash && round < 2; ++round) {
    const struct sigaction action = std::exchange(program_abort_action, {});
    sigaction(SIGABRT, &action, nullptr);
    UnblockSignals({SIGABRT});
    std::raise(SIGABRT);
  }
  for (;;) syscall(SYS_exit_group, 2);
}

void FeedWatchdog() { StartSignalTimer(watchdog, 5 * kSecond); }

// Handles a fault, an abort, the watchdog, and a request for the stack. A
// thread other than the dying one stays here for good, so its system call never
// fails with EINTR. But one that is asked for its stack goes on if it is in the
// runtime's code, where it may be in mid-switch and would hide two goroutines'
// stacks, or if it may hold the unwinder's lock.
void OnSignalWhileDying(int signal, siginfo_t* info, void* context) {
  RecoverFromFault(*info, context);
  if (CallerIsDying()) {
    FeedWatchdog();
    AbandonAttempt(context);
    EndProcess();
  }
  RaceHideInHandler();
  if (const ErrnoSaver saver; true) {
    const ThreadState& thread = ThisThread();
    const bool goes_on = !AnswerStackRequest(thread) || thread.pins.get() != 0;
    if (signal != kLastSignal || info->si_code > 0 || !goes_on) StopForGood();
  }
  RaceShowInHandler();
}

void StartWatchdog() {
  sigaction(SIGABRT, nullptr, &program_abort_action);
  const bool handled = SignalHandlersAllowed();
  struct sigaction action = {};
  action.sa_sigaction = &OnSignalWhileDying;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  for (const int signal : {SIGSEGV, SIGABRT, SIGPIPE, kLastSignal}) {
    if (!handled) break;
    sigaction(signal, &action, nullptr);
    UnblockSignals({signal});
  }
  watchdog = CreateSignalTimer(CLOCK_MONOTONIC, handled ? kLastSignal : SIGKILL,
                               nullptr);
  FeedWatchdog();
}

// Go's standard output has no buffer, so there what was printed comes before
// the report. A stream that is in use or full is left alone.
void FlushStandardOutput() {
  pollfd room = {.fd = STDOUT_FILENO, .events = POLLOUT, .revents = 0};
  if (poll(&room, 1, 0) == 1 && room.revents == POLLOUT &&
      ftrylockfile(stdout) == 0) {
    fflush_unlocked(stdout);
    funlockfile(stdout);
  }
}

// The symbolizer maps its memory, and address space may be what ran out. So
// this gives up some that was set aside for the purpose.
void ReleaseReserve() {
  constexpr size_t kLargestPage = 64 << 10;
  constexpr size_t kSize = 512 << 10;
  static constinit std::array<std::byte, kSize + kLargestPage> reserve = {};
  void* begin = reserve.data();
  size_t space = reserve.size();
  munmap(std::align(kLargestPage, kSize, begin, space), kSize);
}

// Steps 1 to 3. It returns on one thread only, and once.
void BeginDying() {
  RaceHide();
  ThreadState& thread = ThisThread();
  thread.locks.Enter();  // The holder of a runtime lock is never paused.
  if (dying_process.exchange(getpid()) == getpid()) {
    CallerIsDying() ? EndProcess() : StopForGood();
  }
  dying_thread = gettid();
  // As in Go, a value that means nothing shows nothing.
  dying_level =
      std::max(program_level.load(),
               ParseLevel(Environment("GOTRACEBACK")).value_or(Level::kNone));
  StartWatchdog();
  if (!NeedsAttention(thread, kForked)) FlushStandardOutput();
  ReleaseReserve();
  ++stack_walkers;
  if (dying_level != Level::kNone) AwaitUnwinder();
  ResumptionBarrier::RaiseForGood();
}

// The crash output comes first, since it is often there because nobody reads
// standard error.
void WriteCrashText(std::string_view text) {
  if (const int fd = crash_output; fd >= 0) WriteFully(fd, text);
  WriteToStderr(text);
  FeedWatchdog();
}

struct Failure {
  std::string_view kind;  // Such as "panic".
  std::string_view text;
  std::string_view preface = {};  // Whole lines, which come before those two.
  bool shows_caller = true;
  bool shows_all = false;  // Every goroutine, at any level but kNone.
  bool folds = true;       // Of goroutines that look alike, only the first.
  bool thrown = false;     // The caller's stack is shown as of its last throw.
};

// Later lines are indented, so that no text can pass for a goroutine's block.
void PrintMessage(Printer& out, const Failure& failure) {
  out << failure.preface << failure.kind << ": ";
  for (const char& c : failure.text) {
    out << std::string_view(&c, 1) << (c == '\n' ? "\t" : "");
  }
  out << "\n";
}

Snapshot CulpritOf(const Failure& failure) {
  Snapshot culprit = SnapshotOfCaller();
  if (failure.thrown) RecallThrow(culprit.id, culprit.traceback, false);
  return culprit;
}

[[noreturn]] void Die(const Failure& failure) {
  BeginDying();
  Printer out(WriteCrashText);
  PrintMessage(out, failure);
  out.Flush();
  if (dying_level == Level::kNone) EndProcess();
  const bool verbose = dying_level >= Level::kSystem;
  const auto print = [&](const Snapshot& snapshot) {
    PrintSnapshot(out << "\n", snapshot, verbose);
    out.Flush();
  };
  if (failure.shows_caller) print(CulpritOf(failure));
  // A forked child has no other goroutines, whatever its memory says.
  if ((failure.shows_all || dying_level >= Level::kAll) &&
      !NeedsAttention(ThisThread(), kForked)) {
    PrintLockFindings(out);
    static constinit Folder folder;
    VisitLastSnapshots(/*with_system=*/verbose, [&](const Snapshot& snapshot) {
      FeedWatchdog();
      if (verbose || !failure.folds || folder.Add(snapshot)) print(snapshot);
    });
    folder.PrintCounts(out);
    out.Flush();
  }
  EndProcess();
}

void TellBubbleOfCrash() {
  if (Bubble* bubble = ThisThread().bubble) bubble->OnCrash();
}

// If the caller is in a bubble, and in a state from which it can go on, fails
// the bubble's run and returns. Otherwise ends the process.
void Fail(const Failure& failure) {
  const ThreadState& thread = ThisThread();
  if (thread.bubble == nullptr || thread.goroutine == nullptr ||
      thread.pins.get() != 0 || thread.locks.get() != 0 ||
      NeedsAttention(thread, kForked)) {
    TellBubbleOfCrash();
    Die(failure);
  }
  const std::string message =
      PrintToString([&](Printer& out) { PrintMessage(out, failure); });
  thread.bubble->OnFailure(*thread.goroutine, message, CulpritOf(failure));
}

// For a catch block. The text lives as long as the exception and `room` do.
std::string_view CurrentExceptionText(BoundedText<256>& room) {
  try {
    throw;
  } catch (const std::exception& exception) {
    if (const char* text = exception.what()) return text;
  } catch (const std::string& text) {
    return text;
  } catch (const char* const& text) {
    if (text != nullptr) return text;
  } catch (...) {  // NOLINT(bugprone-empty-catch): it is named by its type.
  }
  const std::type_info* type = abi::__cxa_current_exception_type();
  char* name = abi::__cxa_demangle(type == nullptr ? "" : type->name(), nullptr,
                                   nullptr, nullptr);
  room << "an exception of type " << (name == nullptr ? "unknown" : name);
  std::free(name);
  return room.view();
}

// Either the access hit the guard, or a large frame has jumped it: the stack
// pointer is beyond the stack, and the access is near that.
bool IsOverflow(const Stack& stack, uintptr_t address, uintptr_t sp) {
  constexpr uintptr_t kFarthest = uintptr_t{1} << 32;
  const auto base = reinterpret_cast<uintptr_t>(stack.base);
  return address < base &&
         (address >= base - kGuardSize ||
          (sp < base && base - sp < kFarthest && address + kGuardSize >= sp));
}

[[noreturn]] void DieOfOverflow(const Goroutine& goroutine) {
  const size_t size = SizeOf(goroutine.stack->size_class);
  std::array<char, 256> preface;
  std::snprintf(preface.data(), preface.size(),
                "runtime: goroutine %ld exceeds its %zu-byte stack%s\n",
                goroutine.id, size,
                size == SizeOf(StackClass::kLargest)
                    ? ", the largest that GoOptions::stack_size allows"
                    : ": raise it with GoOptions::stack_size, WithStack or "
                      "SetDefaultStackSize");
  Die({"fatal error", "stack overflow", preface.data()});
}

// A fault that is not a walk's goes where it would have gone without gort.
void PassFaultOn(int signal, siginfo_t* info, void* context,
                 struct sigaction& outer) {
  RecoverFromFault(*info, context);
  RaceHideInHandler();
  TellBubbleOfCrash();  // First, since the program's handler may exit.
  RaceShowInHandler();
  if (ForwardSignal(outer, signal, info, context)) return;
  if (info->si_code <= 0 && outer.sa_handler == SIG_IGN) return;
  RaiseWithDefaultAction(signal, info);
}

void OnFault(int signal, siginfo_t* info, void* context,
             struct sigaction& outer) {
  RecoverFromFault(*info, context);
  const Goroutine* goroutine = ThisThread().goroutine;
  if (info->si_code > 0 && goroutine != nullptr &&
      goroutine->stack != nullptr &&
      IsOverflow(*goroutine->stack, reinterpret_cast<uintptr_t>(info->si_addr),
                 StackPointerOf(*static_cast<ucontext_t*>(context)))) {
    RaceHideInHandler();
    TellBubbleOfCrash();
    DieOfOverflow(*goroutine);
  }
  PassFaultOn(signal, info, context, outer);
}

void OnQuit(int /*signal*/, siginfo_t* /*info*/, void* /*context*/,
            struct sigaction& /*outer*/) {
  RaceHideInHandler();
  Die({.kind = "SIGQUIT",
       .text = "quit",
       .shows_caller = ThisThread().goroutine != nullptr,
       .shows_all = true,
       .folds = false});
}

bool QuitActionIs(void (*handler)(int)) {
  struct sigaction action = {};
  sigaction(SIGQUIT, nullptr, &action);
  return action.sa_handler == handler;
}

// A shell starts a background job that way, so it is not the program's choice.
const bool began_ignoring_quit = QuitActionIs(SIG_IGN);

}  // namespace

void Fatal(const char* text) {
  Fail({"fatal error", text});
  ParkForever(WaitReason::kSynctestRun);
}

void RecordThrow(const Goroutine& goroutine) {
  const RaceHidden hidden;
  Traceback traceback;
  if (rethrown_from == nullptr) traceback.WalkOwn();
  const SpinLockHolder hold(throws_lock);
  Throw& latest = throws[throw_count++ % throws.size()];
  latest.goroutine = goroutine.id;
  latest.fatal_at = goroutine.bubble == nullptr ? RealNow() : 0;
  latest.traceback = rethrown_from == nullptr ? traceback : *rethrown_from;
}

CaughtException CaughtException::From(absl::FunctionRef<void()> fn) {
  struct Call : Task {
    absl::FunctionRef<void()> fn;
  } call = {{}, fn};
  const Task::Act act = [](Task& task, Task::Action) {
    static_cast<Call&>(task).fn();
  };
  const Goroutine* const self = ThisThread().goroutine;
  CaughtException caught;
  try {
    self == nullptr ? fn() : gort_call_task(call, {}, act);
  } catch (const GoexitSignal&) {
    throw;
  } catch (...) {
    caught.exception_ = std::current_exception();
    if (!caught) throw;  // It is not a C++ exception.
    if (Traceback origin;
        self != nullptr && RecallThrow(self->id, origin, /*handled=*/true)) {
      caught.origin_ = std::make_shared<Traceback>(origin);
    }
  }
  return caught;
}

// The cleanup is the first code to run after the search, so no other throw sees
// the variable set, and the goroutine is still on the same thread.
void CaughtException::Rethrow() const {
  const auto set = [](const Traceback* origin) {
    const RaceHidden hidden;
    rethrown_from = origin;
  };
  set(origin_.get());
  const absl::Cleanup reset = [&] { set(nullptr); };
  std::rethrow_exception(exception_);
}

void ReportPanic() {
  BoundedText<256> room;
  Fail({.kind = "panic", .text = CurrentExceptionText(room), .thrown = true});
}

void ReportDeadlock(const char* text) {
  Die({.kind = "fatal error",
       .text = text,
       .shows_caller = false,
       .shows_all = true});
}

void CatchStackOverflows() { InterceptSignal(SIGSEGV, &OnFault); }

void CatchCrash(int signal) { InterceptSignal(signal, &PassFaultOn); }

// An address that no process can have raises either signal on x86-64, depending
// on the register that holds it.
sigset_t CatchFaultsInWalks() {
  CatchCrash(SIGSEGV);
  CatchCrash(SIGBUS);
  return UnblockSignals({SIGSEGV, SIGBUS});
}

void ReportOnQuitSignal() {
  if (QuitActionIs(SIG_DFL) || (began_ignoring_quit && QuitActionIs(SIG_IGN))) {
    InterceptSignal(SIGQUIT, &OnQuit);
  }
}

// A panicking goroutine's destructors may be what let the program finish, as
// when one calls WaitGroup::Done. It gets a second to reach its report.
void YieldToReport() {
  const RaceHidden hidden;
  // No lock is taken, since this may be the child of a fork.
  for (const Throw& entry : throws) {
    if (entry.fatal_at != 0) Note().SleepUntil(entry.fatal_at + kSecond);
  }
  StopIfDying();
}

void StopIfDying() {
  const RaceHidden hidden;
  if (dying_process == getpid() && !CallerIsDying()) StopForGood();
}

bool CallerIsDying() { return dying_thread != 0 && dying_thread == gettid(); }

// CLOSE_RANGE_UNSHARE (Linux 5.9) first gives the thread a descriptor table of
// its own, so the other threads, which may still be running, lose nothing.
bool FreeDescriptorsIfDying() {
  int freed = 0;
  if (!CallerIsDying()) return false;
  for (int fd = getdtablesize() - 1; fd > STDERR_FILENO && freed < 8; --fd) {
    struct stat file = {};
    const bool spare = (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY ||
                       (fstat(fd, &file) == 0 && S_ISSOCK(file.st_mode));
    if (spare && fd != crash_output) {
      freed += close_range(fd, fd, CLOSE_RANGE_UNSHARE) == 0 ? 1 : 0;
    }
  }
  return freed >= 2;
}

bool SetTracebackLevel(std::string_view level) {
  const RaceHidden hidden;
  const std::optional<Level> parsed = ParseLevel(level);
  if (parsed.has_value()) program_level = *parsed;
  return parsed.has_value();
}

// A report that has begun may have read the old number, which must then stay
// open. A report sets `dying_process` before it reads the number, and we read
// `dying_process` after changing the number, so one of us sees the other.
void ReplaceCrashOutput(int fd) {
  const RaceHidden hidden;
  const int old = crash_output.exchange(fd);
  if (old >= 0 && dying_process != getpid()) close(old);
}

}  // namespace gort::internal
