// Turning a code address into frames that a person can read.
//
// Abseil gives the function's name, from the symbol table. libbacktrace, if the
// build has it, gives the file and line and the calls that were inlined, from
// the debug information. Both get their memory from mmap, and neither takes a
// lock that it might wait for. The last part of this file decides which frames
// are gort's or the standard library's plumbing, and so are not shown.

#include <elf.h>
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <utility>

#include "absl/debugging/symbolize.h"
#include "absl/hash/hash.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/printer.h"
#include "gort/internal/base/race.h"
#include "gort/internal/report/report.h"
#include "gort/internal/report/traceback.h"
#include "gort/internal/sched/stack/stack.h"

#ifndef GORT_NO_LIBBACKTRACE
#include <backtrace.h>
#endif

struct backtrace_state;

namespace gort::internal {
namespace {

using Text = BoundedText<512>;

bool Has(std::string_view text, std::string_view part) {
  return text.find(part) != text.npos;
}

// Each of the next few functions removes something from the start of `rest`,
// which is part of a name that is mangled by the rules of the Itanium C++ ABI.

bool Take(std::string_view& rest, std::string_view prefix) {
  const bool found = rest.starts_with(prefix);
  if (found) rest.remove_prefix(prefix.size());
  return found;
}

void SkipPast(std::string_view& rest, char last) {
  rest.remove_prefix(std::min(rest.size() - 1, rest.find(last)) + 1);
}

// An identifier follows its length. Returns it, or nothing if there is none.
std::string_view TakeIdentifier(std::string_view& rest) {
  size_t size = 0;
  const char* first = std::from_chars(rest.begin(), rest.end(), size).ptr;
  const auto identifier = std::string_view(first, rest.end()).substr(0, size);
  rest = {identifier.end(), rest.end()};
  return identifier;
}

// An operator is two letters. Returns its sign, if it is one of the usual ones.
std::string_view TakeOperator(std::string_view& rest) {
  std::string_view table =
      "cl() ix[] pt-> de* aS= eq== ne!= lt< gt> ls<< rs>> pp++ mm-- pl+ mi- ";
  while (!table.empty() && !Take(rest, table.substr(0, 2)))
    SkipPast(table, ' ');
  if (table.empty()) rest = {};
  return table.empty() ? "?" : table.substr(2, table.find(' ') - 2);
}

// Skips a list of types or of template arguments, and the E that ends it.
// Lower-case letters are built-in types, or complete a two-letter code.
void SkipList(std::string_view& rest) {
  for (int depth = 1; depth > 0 && !rest.empty();) {
    if (!TakeIdentifier(rest).empty() || rest.empty()) continue;
    const char code = rest.front();
    rest.remove_prefix(1);
    const bool lower = !rest.empty() && rest.front() >= 'a';
    if (code == 'L' && lower) {
      SkipPast(rest, 'E');  // A number.
    } else if (code == 'U') {
      if (Take(rest, "l")) SkipList(rest);  // A lambda's parameters.
      SkipPast(rest, '_');
    } else if (Has("STA", {&code, 1}) && !lower) {
      SkipPast(rest, '_');  // A reference to an earlier part, or an array.
    } else if (code == 'E') {
      --depth;
    } else if (Has("INXJFZ", {&code, 1}) || (code == 'L' && Take(rest, "_Z"))) {
      ++depth;
    }
  }
}

// Appends a function's qualified name. Stops at anything that it does not know.
void TakeFunctionName(std::string_view& rest, Text& out) {
  if (Take(rest, "Z")) {  // It is local to another function.
    TakeFunctionName(rest, out);
    SkipList(rest);
  }
  const bool nested = Take(rest, "N");
  while (Take(rest, "K") || Take(rest, "R") || Take(rest, "O")) {
  }
  std::string_view last;
  for (int parts = nested ? 100 : 1; !(nested && Take(rest, "E"));) {
    const auto add = [&]() -> Text& {
      --parts;
      return out << (out.view().empty() ? "" : "::");
    };
    if (Take(rest, "B")) {
      TakeIdentifier(rest);  // An ABI tag.
    } else if (Take(rest, "I")) {
      SkipList(rest), out << "<>";
    } else if (parts == 0 || rest.empty()) {
      break;
    } else if (Take(rest, "St")) {
      add() << "std", ++parts;
    } else if (Take(rest, "Ul")) {
      SkipList(rest), SkipPast(rest, '_'), add() << "{lambda}";
    } else if (rest.front() >= 'a') {
      add() << "operator" << TakeOperator(rest);
    } else if (Take(rest, "C1") || Take(rest, "C2") || Take(rest, "C4")) {
      add() << last;
    } else if (Take(rest, "D1") || Take(rest, "D2") || Take(rest, "D4")) {
      add() << "~" << last;
    } else if (Take(rest, "L"); !(last = TakeIdentifier(rest)).empty()) {
      add() << (last == "_GLOBAL__N_1" ? "(anonymous namespace)" : last);
    } else {
      add() << "?";
      break;
    }
  }
  out << "()";
}

// A function's name as Abseil prints one: without its parameters, or the
// arguments of its templates. Abseil demangles only what it has looked up
// itself, and gives up on some of that. The C++ runtime's demangler calls
// malloc, and may need more stack than a small goroutine has.
Text Outline(std::string_view name) {
  Text out;
  if (Take(name, "_Z")) {
    TakeFunctionName(name, out);
    return out;
  }
  const size_t arguments =
      name.starts_with("operator<") ? name.npos : name.find('<');
  return out << name.substr(0, arguments)
             << (arguments == name.npos ? "()" : "<>()");
}

// Drops what Bazel puts before the path of a source file.
std::string_view Shorten(std::string_view path) {
  Take(path, "/proc/self/cwd/");
  Take(path, "./");
  constexpr std::string_view kLinks = "/_virtual_includes/";
  if (const size_t at = path.find(kLinks); at != path.npos) {
    path.remove_prefix(path.find('/', at + kLinks.size()) + 1);
  }
  return path;
}

// A path that opens the program's own file, even once that has been replaced.
// But after `ld.so ./program`, it is the loader that the kernel has started.
const char* ProgramFile() {
  const bool started_by_loader =
      getauxval(AT_BASE) == 0 && *LoaderObject() != 0;
  return started_by_loader ? program_invocation_name : "/proc/self/exe";
}

// Whether a file can be opened while another is open. Abseil and libbacktrace
// both need that, and both remember a failure for good.
bool CanOpenFiles() {
  const auto open_one = [] { return open("/", O_PATH | O_CLOEXEC); };
  const std::array fds = {open_one(), open_one()};
  const bool spent = fds[1] < 0 && (errno == EMFILE || errno == ENFILE);
  for (const int fd : fds) {
    if (fd >= 0) close(fd);
  }
  return !spent || FreeDescriptorsIfDying();
}

// Whether there is address space for an index of lines. Where there is little,
// Abseil must have it, since Abseil aborts if it gets none.
bool HasRoomForLines() {
  const std::span probe = ReserveAddressSpace(4 << 20);
  return !probe.empty() && munmap(probe.data(), probe.size()) == 0;
}

#ifdef GORT_NO_LIBBACKTRACE
void VisitCalls(backtrace_state*, uintptr_t, FrameVisitor) {}
backtrace_state* ReadLoadedObjects() { return nullptr; }
#else
void IgnoreError(void* /*data*/, const char* /*message*/, int /*number*/) {}

// Visits the calls that are active at `pc`, innermost first. All but the last
// were inlined. Their names are as the debug information has them.
void VisitCalls(backtrace_state* lines, uintptr_t pc, FrameVisitor visit) {
  const auto call = [](void* visitor, uintptr_t at, const char* file, int line,
                       const char* function) {
    (*static_cast<FrameVisitor*>(visitor))({at,
                                            function == nullptr ? "" : function,
                                            file == nullptr ? "" : file, line});
    return 0;
  };
  if (lines != nullptr) backtrace_pcinfo(lines, pc, call, &IgnoreError, &visit);
}

// Has libbacktrace index every object that is loaded now. Null if it cannot.
// It can neither add an object to a state later nor free a state, so one that
// is loaded late needs a whole new state, and their number is limited.
backtrace_state* ReadLoadedObjects() {
  static constinit int states = 0;
  if (++states > 16) return nullptr;
  backtrace_state* lines = backtrace_create_state(ProgramFile(), /*threaded=*/1,
                                                  &IgnoreError, nullptr);
  VisitCalls(lines, 0, [](const Frame&) {});  // The first lookup does the work.
  return lines;
}
#endif

// What is remembered of the code of the program, or of a shared library. The
// loader's lock guards it.
struct KnownCode {
  size_t fingerprint = 0;  // 0 for an unused entry.
  bool named = false;      // Abseil has opened its file, and keeps it open.
  bool read = false;       // `lines` is final.
  backtrace_state* lines = nullptr;
};

// A library that is unloaded may be followed by another at the same address, so
// a segment is known by its path and its size too. If the table is full, the
// result is an entry that has no lines.
KnownCode& Remember(const LoadedSegment& segment) {
  static constinit std::array<KnownCode, 4096> table = {};
  const std::string_view path = segment.object;
  const void* const begin = segment.begin;
  const size_t fingerprint = absl::HashOf(path, begin, segment.size) | 1;
  for (KnownCode& known : std::span(table).subspan(1)) {
    if (known.fingerprint == 0) known.fingerprint = fingerprint;
    if (known.fingerprint == fingerprint) return known;
  }
  return table.front() = {.read = true};
}

// Calls `read`, which uses libbacktrace. If that faults or stalls in a crash
// report, the rest of the report does without lines.
void ReadLines(absl::FunctionRef<void()> read) {
  static constinit bool failed = false;  // The dying thread's alone.
  if (!CallerIsDying()) return read();
  failed = failed || !Attempt(read);
}

// Makes the code at `pc` ready for lookups, as far as it can be.
KnownCode PrepareCodeAt(uintptr_t pc) {
  KnownCode result;
  WithSegmentAt(pc, [&](const LoadedSegment& segment) {
    if ((segment.flags & PF_X) == 0) return;
    KnownCode& known = Remember(segment);
    known.named = known.named || CanOpenFiles();
    if (known.named && !known.read && HasRoomForLines()) {
      backtrace_state* lines = nullptr;
      ReadLines([&] { lines = ReadLoadedObjects(); });
      ForEachSegment([&](const LoadedSegment& each) {
        if ((each.flags & PF_X) == 0) return;
        KnownCode& other = Remember(each);
        if (!std::exchange(other.read, true)) other.lines = lines;
      });
    }
    result = known;
  });
  return result;
}

// Visits the calls that were inlined at `pc`, innermost first, and last the
// function that has them. `host` is that function, or null for itself.
void ExpandFrame(
    uintptr_t pc,
    absl::FunctionRef<void(const Frame&, const Frame* host)> visit) {
  const ErrnoSaver saver;
  Text function;
  Text file;
  Frame host = {pc, "?"};
  int inlined = -1;
  KnownCode code;
  if (const RaceHidden hidden; true) {
    code = PrepareCodeAt(pc);
    ReadLines([&] {
      VisitCalls(code.lines, pc, [&](const Frame& call) {
        function = Outline(call.function);
        file = Text(Shorten(call.file));
        host = {pc, call.function.empty() ? "?" : function.view(), file.view(),
                call.line};
        ++inlined;
      });
    });
    // The symbol table's name is the better: the other may have no scope.
    std::array<char, 512> buffer;
    if (code.named && absl::Symbolize(reinterpret_cast<const void*>(pc),
                                      buffer.data(), buffer.size())) {
      const std::string_view symbol = buffer.data();
      function = symbol.starts_with("_Z") ? Outline(symbol) : Text(symbol);
      host.function = function.view();
    }
  }
  if (inlined > 0) {
    VisitCalls(code.lines, pc, [&](const Frame& call) {
      if (inlined-- <= 0) return;
      visit({pc, Outline(call.function).view(), Shorten(call.file), call.line},
            &host);
    });
  }
  visit(host, nullptr);
}

// What a function is to the reader of a dump, who sees only the program's.
enum class Role {
  kProgram,
  kRuntime,
  kRelay,  // It only passes a call on, as std::invoke does.
  kHost,   // A relay into which an optimizer may have inlined a lambda.
};

bool StartsWithAny(std::string_view name,
                   std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) {
    return name.starts_with(prefix);
  });
}

// The function that calls a goroutine's closure.
constexpr std::string_view kGoroutineHost = "gort::internal::ActOnTask<";

Role RoleOf(std::string_view name) {
  if (StartsWithAny(name, {kGoroutineHost, "std::_Function_handler<"}) ||
      (name.starts_with("absl::") && Has(name, "::InvokeObject<"))) {
    return Role::kHost;
  }
  if (StartsWithAny(
          name, {"std::__invoke", "std::invoke<", "std::__apply", "std::apply<",
                 "std::function<", "gort::internal::BoundCall<"}) ||
      (name.starts_with("absl::") && Has(name, "::FunctionRef<")) ||
      (name.starts_with("gort::") && Has(name, "::operator()"))) {
    return Role::kRelay;
  }
  if (StartsWithAny(name, {"gort_", "_Unwind_", "__cxa_throw", "__cxa_rethrow",
                           "__interceptor_"}) ||
      (name.starts_with("gort::") && Has(name, "::internal::"))) {
    return Role::kRuntime;
  }
  return Role::kProgram;
}

// An inlined function may have only its bare name, so this goes by its file.
bool InGortHeader(const Frame& frame) {
  return frame.file.ends_with(".h") &&
         (frame.file.starts_with("gort/") || Has(frame.file, "/gort/")) &&
         (frame.function.starts_with("gort::") || !Has(frame.function, "::"));
}

// Whether a call that was inlined into `host` is the runtime's, or only passes
// a call on.
bool IsPlumbing(const Frame& call, const Frame& host) {
  for (const std::string_view folder :
       {"include/c++/", "absl/functional/", "absl/base/internal/",
        "gort/internal/"}) {
    if (Has(call.file, folder)) return true;
  }
  const bool in_runtime = RoleOf(host.function) == Role::kRuntime;
  if (InGortHeader(call)) {
    return in_runtime || Has(call.file, "/internal/") ||
           Has(call.function, "operator()");
  }
  return RoleOf(call.function) == Role::kRuntime ||
         (in_runtime && call.file == host.file);
}

// As Go does, names a goroutine's lambda after the function that it is in.
void NameInlinedLambda(const Frame& host, uintptr_t created_by,
                       FrameVisitor visit) {
  if (created_by == 0 || !host.function.starts_with(kGoroutineHost)) {
    return visit({host.pc, "{lambda}"});
  }
  NameFrame(created_by, [&](const Frame& creator) {
    visit({host.pc, (Text(creator.function) << "::{lambda}").view()});
  });
}

#ifdef __OPTIMIZE__
constexpr bool kOptimized = true;
#else
constexpr bool kOptimized = false;
#endif

}  // namespace

void FindSegment(uintptr_t pc,
                 absl::FunctionRef<void(const LoadedSegment&)> visit) {
  const ErrnoSaver saver;
  const RaceHidden hidden;
  std::array<char, 1024> path = {};
  LoadedSegment copy = {};
  WithSegmentAt(pc, [&](const LoadedSegment& segment) {
    const std::string_view file =
        *segment.object == 0 ? ProgramFile() : segment.object;
    if (!file.starts_with("/proc/") ||
        readlink(file.data(), path.data(), path.size() - 1) < 0) {
      file.copy(path.data(), path.size() - 1);
    }
    copy = segment;
    copy.object = path.data();
  });
  if (copy.object != nullptr) visit(copy);
}

void NameFrame(uintptr_t pc, FrameVisitor visit) {
  bool done = false;
  ExpandFrame(pc, [&](const Frame& frame, const Frame* host) {
    const bool hidden =
        host != nullptr && (InGortHeader(frame) || IsPlumbing(frame, *host));
    if (!hidden && !std::exchange(done, true)) visit(frame);
  });
}

// Without debug information, a lambda that was inlined into its host has no
// frame, so one is made up for it. A host that called a lambda or a relay has
// inlined none. A goroutine that has not started has only its host to show.
void NameFrames(std::span<const uintptr_t> pcs, uintptr_t created_by,
                bool verbose, FrameVisitor visit) {
  bool relayed = false;
  for (const uintptr_t pc : pcs) {
    ExpandFrame(pc, [&](const Frame& frame, const Frame* host) {
      if (host != nullptr) {
        if (verbose || !IsPlumbing(frame, *host)) visit(frame);
        return;
      }
      const Role role = verbose ? Role::kProgram : RoleOf(frame.function);
      if (role == Role::kProgram) visit(frame);
      if (role == Role::kHost && !relayed &&
          ((kOptimized && frame.file.empty()) || pcs.size() == 1)) {
        NameInlinedLambda(frame, created_by, visit);
      }
      relayed = role == Role::kRelay || role == Role::kHost ||
                Has(frame.function, "::operator()");
    });
  }
}

}  // namespace gort::internal
