#include "gort/internal/report/traceback.h"

#include <algorithm>
#include <charconv>
#include <initializer_list>
#include <utility>

#include "gort/internal/report/symbols.h"
#include "gort/internal/sched/stack/unwind.h"

namespace gort::internal {
namespace {

#ifdef __OPTIMIZE__
constexpr bool kOptimized = true;
#else
constexpr bool kOptimized = false;
#endif

// A function's name, cut off where there is no more room.
class Name {
 public:
  Name& operator<<(std::string_view part) {
    size_ += part.copy(text_.data() + size_, text_.size() - size_);
    return *this;
  }
  std::string_view view() const { return {text_.data(), size_}; }

 private:
  std::array<char, 256> text_;
  size_t size_ = 0;
};

// The qualified name with which a mangled one begins. Abseil gives up on some,
// such as those with ABI tags, and the C++ runtime's demangler allocates.
Name Outline(std::string_view mangled) {
  std::string_view rest = mangled.substr(
      std::min(mangled.size(), mangled.find_first_not_of("_ZNKVROL")));
  Name name;
  if (rest.starts_with("St")) {
    name << "std";
    rest.remove_prefix(2);
  }
  for (;;) {
    const bool is_tag = rest.starts_with('B');
    if (is_tag || rest.starts_with('L')) rest.remove_prefix(1);
    size_t size = 0;
    const auto [end, error] = std::from_chars(rest.begin(), rest.end(), size);
    rest = {end, rest.end()};
    if (error != std::errc() || size > rest.size()) break;
    const std::string_view part = rest.substr(0, size);
    rest.remove_prefix(size);
    if (is_tag) continue;
    name << (name.view().empty() ? "" : "::")
         << (part == "_GLOBAL__N_1" ? "(anonymous namespace)" : part);
  }
  if (name.view().empty()) return name << mangled;
  return name << (rest.starts_with('I') ? "<>()" : "()")
              << (mangled.starts_with("_ZZ") ? "::{lambda}::operator()()" : "");
}

enum class Role {
  kProgram,
  kRuntime,
  kRelay,  // Only passes a call on.
  kHost,   // A relay into which an optimizer may have inlined a lambda.
};

bool StartsWithAny(std::string_view name,
                   std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) {
    return name.starts_with(prefix);
  });
}

bool Has(std::string_view text, std::string_view part) {
  return text.find(part) != text.npos;
}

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

// With -g1 an inlined function has only its bare name, so these go by its file.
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

// Visits the calls that were inlined at `pc`, innermost first, and last the
// function that has them. `host` is that function, or null for itself.
void ExpandFrame(
    uintptr_t pc,
    absl::FunctionRef<void(const Frame&, const Frame* host)> visit) {
  std::array<char, 512> buffer;
  const std::string_view symbol = SymbolAt(pc, buffer);
  const Name outline = symbol.starts_with("_Z") ? Outline(symbol) : Name();
  Frame host = {pc, outline.view().empty() ? symbol : outline.view()};
  if (const std::span sources = SourceFramesAt(pc); !sources.empty()) {
    // The symbol table's name is the better: with -g1 the other has no scope.
    if (symbol == "?") host.function = sources.back().function;
    host.file = sources.back().file;
    host.line = sources.back().line;
    for (const SourceFrame& source : sources.first(sources.size() - 1)) {
      visit({pc, source.function, source.file, source.line}, &host);
    }
  }
  visit(host, nullptr);
}

// As Go does, names a goroutine's lambda after the function that it is in.
void NameInlinedLambda(const Frame& host, uintptr_t created_by,
                       absl::FunctionRef<void(const Frame&)> visit) {
  if (created_by == 0 || !host.function.starts_with(kGoroutineHost)) {
    return visit({host.pc, "{lambda}"});
  }
  NameFrame(created_by, [&](const Frame& creator) {
    visit({host.pc, (Name() << creator.function << "::{lambda}").view()});
  });
}

}  // namespace

_Unwind_Reason_Code Traceback::Step(_Unwind_Context* context, void* traceback) {
  Traceback& self = *static_cast<Traceback*>(traceback);
  int interrupted = 0;
  const uintptr_t pc = _Unwind_GetIPInfo(context, &interrupted);
  if (pc == 0) return _URC_END_OF_STACK;
  if (std::exchange(self.skip_next_, false)) return _URC_NO_REASON;
  if (interrupted != 0) self.depth_ = 0;
  // The outer half is a ring.
  const size_t depth = self.depth_++;
  self.pcs_[depth < kEnd ? depth : kEnd + depth % kEnd] =
      interrupted != 0 ? pc : pc - 1;
  return self.cut_short() ? _URC_END_OF_STACK : _URC_NO_REASON;
}

void Traceback::Finish() {
  if (elided() == 0) return;
  const std::span<uintptr_t> ring = std::span(pcs_).subspan(kEnd);
  std::ranges::rotate(ring, ring.subspan(depth_ % kEnd).begin());
}

void Traceback::WalkOwn() {
  depth_ = 0;
  _Unwind_Backtrace(&Step, this);
  Finish();
}

void Traceback::WalkSuspended(const void* sp) {
  depth_ = 0;
  skip_next_ = true;  // gort_unwind_suspended itself.
  gort_unwind_suspended(&Step, this, sp);
  Finish();
}

void Traceback::SetInnermost(uintptr_t pc) {
  pcs_[0] = pc;
  depth_ = 1;
}

std::span<const uintptr_t> Traceback::pcs() const {
  return std::span(pcs_).first(std::min(depth_, pcs_.size()));
}

void NameFrame(uintptr_t pc, absl::FunctionRef<void(const Frame&)> visit) {
  bool done = false;
  ExpandFrame(pc, [&](const Frame& frame, const Frame* host) {
    if (host != nullptr && (InGortHeader(frame) || IsPlumbing(frame, *host)))
      return;
    if (!std::exchange(done, true)) visit(frame);
  });
}

void NameFrames(std::span<const uintptr_t> pcs, uintptr_t created_by,
                bool verbose, absl::FunctionRef<void(const Frame&)> visit) {
  // Without debug information, a lambda that was inlined into its host is only
  // a guess. A host holds none if it called one, or a relay. It is all there is
  // of a goroutine that has not started.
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
