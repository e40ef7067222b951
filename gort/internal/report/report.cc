#include "gort/internal/report/report.h"

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <optional>
#include <string>
#include <typeinfo>

#include "gort/internal/base/os.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/signals.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/report/dump.h"
#include "gort/internal/report/lock_waits.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/wait/park.h"

namespace gort::internal {
namespace {

// GOTRACEBACK's values. Each includes those before it.
enum class Level : uint8_t { kNone, kSingle, kAll, kSystem, kCrash };

constinit std::atomic<Level> program_level = Level::kNone;

std::optional<Level> ParseLevel(std::string_view text) {
  constexpr std::array<std::string_view, 5> kNames = {"none", "single", "all",
                                                      "system", "crash"};
  if (text.empty()) return Level::kSingle;
  if (const auto name = std::ranges::find(kNames, text); name != kNames.end()) {
    return static_cast<Level>(name - kNames.begin());
  }
  unsigned number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  if (number == 0) return Level::kNone;
  return number == 1 ? Level::kAll : Level::kSystem;
}

// As in Go, a value that means nothing shows nothing.
Level CurrentLevel() {
  const RaceHidden hidden;
  const char* text = std::getenv("GOTRACEBACK");
  return std::max(
      program_level.load(),
      ParseLevel(text == nullptr ? "" : text).value_or(Level::kNone));
}

struct Failure {
  std::string_view kind;
  std::string_view text;
  const Snapshot* culprit = nullptr;
  bool shows_all = false;
  bool folds = true;
  std::string_view preface = {};
};

// Later lines are indented, so that no text can pass for a goroutine's block.
void PrintMessage(Printer& out, const Failure& failure) {
  out << failure.preface << failure.kind << ": ";
  for (const char& c : failure.text) {
    out << std::string_view(&c, 1) << (c == '\n' ? "\t" : "");
  }
  out << "\n";
}

[[noreturn]] void Die(const Failure& failure) {
  const Level level = CurrentLevel();
  BeginDying(/*dump_core=*/level == Level::kCrash);
  Printer out(WriteCrashText);
  PrintMessage(out, failure);
  out.Flush();
  if (level == Level::kNone) FinishDying();
  const bool verbose = level >= Level::kSystem;
  const auto print = [&](const Snapshot& snapshot) {
    out << "\n";
    PrintSnapshot(out, snapshot, verbose);
    out.Flush();
  };
  if (failure.culprit != nullptr) print(*failure.culprit);
  // A forked child has no other goroutines, whatever its memory says.
  if ((failure.shows_all || level >= Level::kAll) &&
      !NeedsAttention(ThisThread(), kForked)) {
    PrintLockFindings(out);
    static constinit Folder folder;
    VisitLastSnapshots(/*with_system=*/verbose, [&](const Snapshot& snapshot) {
      if (verbose || !failure.folds || folder.Add(snapshot)) {
        print(snapshot);
      } else {
        WriteCrashText("");  // That too is progress.
      }
    });
    folder.PrintCounts(out);
    out.Flush();
  }
  FinishDying();
}

// Returns if the caller has a bubble, whose run then ends in the process's
// place.
void Fail(const Failure& failure) {
  const ThreadState& thread = ThisThread();
  if (thread.bubble == nullptr || thread.goroutine == nullptr ||
      thread.pins.get() != 0 || thread.locks.get() != 0 ||
      NeedsAttention(thread, kForked)) {
    Die(failure);
  }
  thread.bubble->OnFailure(*thread.goroutine, PrintToString([&](Printer& out) {
    PrintMessage(out, failure);
  }),
                           *failure.culprit);
}

// The stacks at the latest throws that will leave their goroutines, kept while
// destructors run. Those may block, and the exception may be bad_alloc.
class Throws {
 public:
  void Record(const Goroutine& goroutine) {
    Traceback traceback;
    traceback.WalkOwn();
    const SpinLockHolder hold(lock_);
    Entry& entry = entries_[count_++ % entries_.size()];
    entry.goroutine = goroutine.id;
    entry.traceback = traceback;
    entry.fatal_at = goroutine.bubble == nullptr ? RealNow() : 0;
  }

  // Leaves `snapshot` alone if too many throws have come since.
  void Recall(Snapshot& snapshot) {
    const SpinLockHolder hold(lock_);
    if (const Entry* entry = Find(snapshot.id, 0)) {
      snapshot.traceback = entry->traceback;
    }
  }

  bool Take(int64_t goroutine, Traceback& traceback) {
    const SpinLockHolder hold(lock_);
    Entry* const entry = Find(goroutine, 0);
    if (entry == nullptr) return false;
    traceback = entry->traceback;
    entry->goroutine = 0;
    entry->fatal_at = 0;
    return true;
  }

  void Amend(int64_t goroutine, uint64_t mark, const Traceback& traceback) {
    const SpinLockHolder hold(lock_);
    if (Entry* entry = Find(goroutine, mark)) entry->traceback = traceback;
  }

  uint64_t count() {
    const SpinLockHolder hold(lock_);
    return count_;
  }

  // When one was last thrown outside a bubble, or 0. It takes no lock, since
  // the caller may be a forked child.
  Nanos latest_fatal() const {
    Nanos latest = 0;
    for (const Entry& entry : entries_)
      latest = std::max(latest, entry.fatal_at.load());
    return latest;
  }

 private:
  struct Entry {
    int64_t goroutine = 0;
    std::atomic<Nanos> fatal_at = 0;
    Traceback traceback;
  };

  // The latest entry of `goroutine`, not counting the first `mark` throws.
  Entry* Find(int64_t goroutine, uint64_t mark) {
    for (uint64_t n = count_; n > mark && count_ - n < entries_.size(); --n) {
      Entry& entry = entries_[(n - 1) % entries_.size()];
      if (entry.goroutine == goroutine) return &entry;
    }
    return nullptr;
  }

  SpinLock lock_;  // Guards what follows.
  std::array<Entry, 64> entries_;
  uint64_t count_ = 0;
};

constinit Throws throws;

// From a handler. Null if it has none; else it lives as long as the exception.
const char* CurrentExceptionText() {
  try {
    throw;
  } catch (const std::exception& exception) {
    return exception.what();
  } catch (const std::string& text) {
    return text.c_str();
  } catch (const char* const& text) {
    return text;
  } catch (...) {
    return nullptr;
  }
}

void OnQuit(int /*signal*/, siginfo_t* /*info*/, void* /*context*/,
            struct sigaction& /*outer*/) {
  RaceHideInHandler();
  const Snapshot self = SnapshotOfCaller();
  Die({.kind = "SIGQUIT",
       .text = "quit",
       .culprit = self.id == 0 ? nullptr : &self,
       .shows_all = true,
       .folds = false});
}

bool QuitActionIs(void (*handler)(int)) {
  struct sigaction action = {};
  sigaction(SIGQUIT, nullptr, &action);
  return action.sa_handler == handler;
}

// A shell does that to a background job; it is not the program's choice.
const bool began_ignoring_quit = QuitActionIs(SIG_IGN);

}  // namespace

void Fatal(const char* text) {
  const Snapshot self = SnapshotOfCaller();
  Fail({.kind = "fatal error", .text = text, .culprit = &self});
  ParkForever(WaitReason::kSynctestRun);
}

void RecordThrow(const Goroutine& goroutine) { throws.Record(goroutine); }

bool TakeThrow(const Goroutine& goroutine, Traceback& traceback) {
  return throws.Take(goroutine.id, traceback);
}

uint64_t CountThrows() { return throws.count(); }

void AmendThrow(const Goroutine& goroutine, uint64_t mark,
                const Traceback& traceback) {
  throws.Amend(goroutine.id, mark, traceback);
}

void ReportPanic(Goroutine& /*goroutine*/) {
  Snapshot self = SnapshotOfCaller();
  throws.Recall(self);
  const char* text = CurrentExceptionText();
  std::array<char, 256> description;
  if (text == nullptr) {
    const std::type_info* type = abi::__cxa_current_exception_type();
    char* name = type == nullptr ? nullptr
                                 : abi::__cxa_demangle(type->name(), nullptr,
                                                       nullptr, nullptr);
    std::snprintf(description.data(), description.size(),
                  "an exception of type %s",
                  name == nullptr ? "unknown" : name);
    std::free(name);
    text = description.data();
  }
  Fail({.kind = "panic", .text = text, .culprit = &self});
}

void ReportStackOverflow(const Goroutine& goroutine) {
  const Snapshot self = SnapshotOfCaller();
  const size_t size = SizeOf(goroutine.stack->size_class);
  std::array<char, 256> preface;
  std::snprintf(preface.data(), preface.size(),
                "runtime: goroutine %lld exceeds its %zu-byte stack%s\n",
                static_cast<long long>(goroutine.id), size,
                size == SizeOf(StackClass::kLargest)
                    ? ", the largest that GoOptions::stack_size allows"
                    : ": raise it with GoOptions::stack_size, WithStack or "
                      "SetDefaultStackSize");
  Die({.kind = "fatal error",
       .text = "stack overflow",
       .culprit = &self,
       .preface = preface.data()});
}

void ReportDeadlock(const char* text) {
  Die({.kind = "fatal error", .text = text, .shows_all = true});
}

void ReportOnQuitSignal() {
  if (QuitActionIs(SIG_DFL) || (began_ignoring_quit && QuitActionIs(SIG_IGN))) {
    InterceptSignal(SIGQUIT, &OnQuit);
  }
}

// A panicking goroutine's destructors may be what let the program finish.
void YieldToReport() {
  constexpr Nanos kTimeToUnwind = kSecond;
  const RaceHidden hidden;
  if (const Nanos thrown = throws.latest_fatal(); thrown != 0) {
    Note().SleepUntil(thrown + kTimeToUnwind);
  }
  StopIfDying();
}

bool SetTracebackLevel(std::string_view level) {
  const RaceHidden hidden;
  const std::optional<Level> parsed = ParseLevel(level);
  if (parsed.has_value()) program_level = *parsed;
  return parsed.has_value();
}

}  // namespace gort::internal
