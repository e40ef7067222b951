#include "gort/internal/report/traceback.h"

#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <initializer_list>
#include <utility>

#include "absl/debugging/symbolize.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/race.h"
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

constexpr std::string_view kGoroutineHost = "gort::internal::ActOnTask<";

Role RoleOf(std::string_view name) {
  const auto has = [&](std::string_view part) {
    return name.find(part) != name.npos;
  };
  if (StartsWithAny(name, {kGoroutineHost, "std::_Function_handler<"}) ||
      (name.starts_with("absl::") && has("::InvokeObject<"))) {
    return Role::kHost;
  }
  if (StartsWithAny(
          name, {"std::__invoke", "std::invoke<", "std::__apply", "std::apply<",
                 "std::function<", "gort::internal::BoundCall<"}) ||
      (name.starts_with("absl::") && has("::FunctionRef<")) ||
      (name.starts_with("gort::") && has("::operator()"))) {
    return Role::kRelay;
  }
  if (StartsWithAny(name, {"gort_", "_Unwind_", "__cxa_throw", "__cxa_rethrow",
                           "__interceptor_"}) ||
      (name.starts_with("gort::") && has("::internal::"))) {
    return Role::kRuntime;
  }
  return Role::kProgram;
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
  std::array<char, 512> name;
  bool named = false;
  {
    const ErrnoSaver saver;
    const RaceHidden hidden;
    named = absl::Symbolize(reinterpret_cast<const void*>(pc), name.data(),
                            static_cast<int>(name.size()));
  }
  const std::string_view function = named ? name.data() : "?";
  visit({pc, function.starts_with("_Z") ? Outline(function).view() : function});
}

void NameFrames(std::span<const uintptr_t> pcs, uintptr_t created_by,
                bool verbose, absl::FunctionRef<void(const Frame&)> visit) {
  // A host holds no lambda if it called one, or a relay. It is all there is of
  // a goroutine that has not started.
  bool relayed = false;
  for (const uintptr_t pc : pcs) {
    NameFrame(pc, [&](const Frame& frame) {
      const Role role = verbose ? Role::kProgram : RoleOf(frame.function);
      if (role == Role::kProgram) visit(frame);
      if (role == Role::kHost && !relayed && (kOptimized || pcs.size() == 1)) {
        NameInlinedLambda(frame, created_by, visit);
      }
      relayed = role == Role::kRelay || role == Role::kHost ||
                frame.function.find("::operator()") != frame.function.npos;
    });
  }
}

void FindSegment(uintptr_t pc, absl::FunctionRef<void(const Segment&)> visit) {
  std::array<char, 1024> path;
  Segment found = {};
  SearchObjects([&](const dl_phdr_info& object) {
    for (const auto& header : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
      const uintptr_t begin = object.dlpi_addr + header.p_vaddr;
      if (header.p_type != PT_LOAD || pc - begin >= header.p_memsz) continue;
      const size_t size =
          std::string_view(object.dlpi_name).copy(path.data(), path.size());
      found = {.path = {path.data(), size},
               .bias = object.dlpi_addr,
               .begin = begin,
               .end = begin + header.p_memsz,
               .file_offset = header.p_offset};
      return true;
    }
    return false;
  });
  if (found.end == 0) return;
  if (found.path.empty()) {
    const ErrnoSaver saver;
    const ssize_t size = readlink("/proc/self/exe", path.data(), path.size());
    found.path = {path.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))};
  }
  visit(found);
}

}  // namespace gort::internal
