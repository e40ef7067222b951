#include "gort/internal/report/dwarf.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <map>
#include <string_view>
#include <type_traits>
#include <utility>

// libdw has thread-locals. Before GCC 14, the leak checker now and then
// misreads where those of a loaded library lie, and crashes
// (google/sanitizers#1322). It still finds them without this interception, as
// blocks that the loader made.
#if defined(__SANITIZE_ADDRESS__) && !defined(__clang__) && __GNUC__ < 14
extern "C" [[gnu::weak]] const char* __lsan_default_options() {
  return "intercept_tls_get_addr=0";
}
#endif

namespace gort::internal {
namespace {

// libdw's interface, as far as it is used here.
struct Dwarf;
struct Unit;
struct Line;
struct Files;
struct Die {  // A debugging information entry.
  const std::byte* position = nullptr;
  void* private_words[3] = {};
};
struct Attribute {
  void* private_words[3] = {};
};

struct Libdw {
  // A null pointer to a function, if the library or the name is missing.
  template <typename Signature>
  Signature* Find(const char* name) {
    void* function = library == nullptr ? nullptr : dlsym(library, name);
    complete = complete && function != nullptr;
    return reinterpret_cast<Signature*>(function);
  }

  void* const library = dlopen("libdw.so.1", RTLD_NOW | RTLD_LOCAL);
  bool complete = true;

#define GORT_LIBDW(name, ...) \
  std::add_pointer_t<__VA_ARGS__> name = Find<__VA_ARGS__>("dwarf_" #name)
  GORT_LIBDW(begin, Dwarf*(int, int));
  GORT_LIBDW(end, int(Dwarf*));
  GORT_LIBDW(get_units,
             int(Dwarf*, Unit*, Unit**, uint16_t*, uint8_t*, Die*, Die*));
  GORT_LIBDW(diecu, Die*(Die*, Die*, uint8_t*, uint8_t*));
  GORT_LIBDW(child, int(Die*, Die*));
  GORT_LIBDW(siblingof, int(Die*, Die*));
  GORT_LIBDW(tag, int(Die*));
  GORT_LIBDW(diename, const char*(Die*));
  GORT_LIBDW(haspc, int(Die*, uint64_t));
  GORT_LIBDW(ranges,
             ptrdiff_t(Die*, ptrdiff_t, uint64_t*, uint64_t*, uint64_t*));
  GORT_LIBDW(attr, Attribute*(Die*, unsigned, Attribute*));
  GORT_LIBDW(formudata, int(Attribute*, uint64_t*));
  GORT_LIBDW(formref_die, Die*(Attribute*, Die*));
  GORT_LIBDW(getsrc_die, Line*(Die*, uint64_t));
  GORT_LIBDW(lineno, int(Line*, int*));
  GORT_LIBDW(linesrc, const char*(Line*, uint64_t*, uint64_t*));
  GORT_LIBDW(getsrcfiles, int(Die*, Files**, size_t*));
  GORT_LIBDW(filesrc, const char*(Files*, size_t, uint64_t*, uint64_t*));
#undef GORT_LIBDW
};

constinit const Libdw* dw = nullptr;

// From the DWARF standard.
enum Tag {
  kLexicalBlock = 0x0b,
  kInlinedSubroutine = 0x1d,
  kSubprogram = 0x2e,
  kNamespace = 0x39,
};
enum AttributeName : unsigned {
  kAbstractOrigin = 0x31,
  kSpecification = 0x47,
  kCallFile = 0x58,
  kCallLine = 0x59,
};

// Calls `visit` with each child, until it returns true. Returns whether it did.
template <typename Visit>
bool SearchChildren(Die parent, Visit visit) {
  Die child;
  for (int none = dw->child(&parent, &child); none == 0;
       none = dw->siblingof(&child, &child)) {
    if (visit(child)) return true;
  }
  return false;
}

uint64_t NumberOf(Die die, AttributeName name) {
  Attribute attribute;
  uint64_t number = 0;
  dw->formudata(dw->attr(&die, name, &attribute), &number);
  return number;
}

// Follows an inlined call to its function's declaration.
Die DeclarationOf(Die die) {
  for (const AttributeName link :
       {kAbstractOrigin, kAbstractOrigin, kSpecification}) {
    Attribute attribute;
    Die target;
    if (dw->formref_die(dw->attr(&die, link, &attribute), &target) != nullptr) {
      die = target;
    }
  }
  return die;
}

// In the manner of Abseil's names, without the arguments of templates.
std::string OwnName(Die die) {
  const int tag = dw->tag(&die);
  const char* given = dw->diename(&die);
  if (tag == kLexicalBlock) return "";
  if (given == nullptr) {
    return tag == kNamespace ? "(anonymous namespace)" : "{lambda}";
  }
  std::string name = given;
  const size_t arguments =
      name.starts_with("operator<") ? name.npos : name.find('<');
  if (arguments != name.npos) name.replace(arguments, name.npos, "<>");
  return tag == kSubprogram ? name + "()" : name;
}

// Entries lie in depth-first order, so of a scope's children, the last that is
// not after the declaration holds it.
std::string QualifiedName(Die call) {
  Die declaration = DeclarationOf(call);
  Die scope;
  std::string name;
  if (dw->diecu(&declaration, &scope, nullptr, nullptr) == nullptr) return "?";
  while (scope.position != declaration.position) {
    const Die outer = scope;
    SearchChildren(outer, [&](Die child) {
      if (child.position > declaration.position) return true;
      scope = child;
      return false;
    });
    if (scope.position == outer.position) return "?";
    const std::string part = OwnName(scope);
    name += (name.empty() || part.empty() ? "" : "::") + part;
  }
  return name;
}

// Drops what Bazel puts before a path.
std::string Shorten(const char* given) {
  std::string_view path = given == nullptr ? "" : given;
  for (const std::string_view prefix : {"/proc/self/cwd/", "./"}) {
    if (path.starts_with(prefix)) path.remove_prefix(prefix.size());
  }
  constexpr std::string_view kLinks = "/_virtual_includes/";
  if (const size_t at = path.find(kLinks); at != path.npos) {
    path.remove_prefix(path.find('/', at + kLinks.size()) + 1);
  }
  return std::string(path);
}

// Entries, by the code that they cover.
class RangeIndex {
 public:
  void Add(Die die) {
    uint64_t base = 0;
    uint64_t begin = 0;
    uint64_t end = 0;
    for (ptrdiff_t at = 0;
         (at = dw->ranges(&die, at, &base, &begin, &end)) > 0;) {
      // Linkers put the code that they have discarded at 0 or 1.
      if (begin > 1 && begin < end) by_end_.try_emplace(end, begin, die);
    }
  }

  const Die* Find(uint64_t address) const {
    const auto found = by_end_.upper_bound(address);
    if (found == by_end_.end() || address < found->second.first) return nullptr;
    return &found->second.second;
  }

 private:
  std::map<uint64_t, std::pair<uint64_t, Die>> by_end_;
};

// Functions may be anywhere: in namespaces, classes and other functions.
void AddFunctions(Die scope, RangeIndex& index) {
  SearchChildren(scope, [&](Die child) {
    if (dw->tag(&child) == kSubprogram) index.Add(child);
    AddFunctions(child, index);
    return false;
  });
}

// Outermost first.
void FindInlinedCalls(Die scope, uint64_t address, std::vector<Die>& calls) {
  SearchChildren(scope, [&](Die child) {
    if (dw->haspc(&child, address) != 1) return false;
    if (dw->tag(&child) == kInlinedSubroutine) calls.push_back(child);
    FindInlinedCalls(child, address, calls);
    return true;
  });
}

// libdw's own searches need .debug_aranges, which Clang does not write, and
// miss the functions that are nested in namespaces.
class LibdwInfo final : public DebugInfo {
 public:
  explicit LibdwInfo(Dwarf* dwarf) : dwarf_(dwarf) {
    Die root;
    for (Unit* unit = nullptr; dw->get_units(dwarf_, unit, &unit, nullptr,
                                             nullptr, &root, nullptr) == 0;) {
      units_.Add(root);
    }
  }

  ~LibdwInfo() override { dw->end(dwarf_); }

  std::vector<SourceFrame> FramesAt(uintptr_t address) override {
    const Die* found = units_.Find(address);
    if (found == nullptr) return {};
    Die unit = *found;
    Line* line = dw->getsrc_die(&unit, address);
    Files* files = nullptr;
    if (line == nullptr || dw->getsrcfiles(&unit, &files, nullptr) != 0) {
      return {};
    }
    std::vector<SourceFrame> frames(1);
    frames[0].file = Shorten(dw->linesrc(line, nullptr, nullptr));
    dw->lineno(line, &frames[0].line);

    const auto [functions, added] = functions_.try_emplace(unit.position);
    if (added) AddFunctions(unit, functions->second);
    const Die* function = functions->second.Find(address);
    if (function == nullptr) return frames;
    std::vector<Die> calls;
    FindInlinedCalls(*function, address, calls);
    for (; !calls.empty(); calls.pop_back()) {
      const Die call = calls.back();
      frames.back().function = QualifiedName(call);
      frames.push_back(
          {.file = Shorten(
               dw->filesrc(files, NumberOf(call, kCallFile), nullptr, nullptr)),
           .line = static_cast<int>(NumberOf(call, kCallLine))});
    }
    frames.back().function = QualifiedName(*function);
    return frames;
  }

 private:
  Dwarf* const dwarf_;
  RangeIndex units_;
  std::map<const std::byte*, RangeIndex> functions_;  // By unit.
};

// All zero if the file ends too soon.
template <typename T>
T ReadAt(int fd, uint64_t offset) {
  T value = {};
  const ssize_t size =
      pread(fd, &value, sizeof value, static_cast<off_t>(offset));
  return size == sizeof value ? value : T{};
}

}  // namespace

bool HasLineTable(int fd) {
  const auto file = ReadAt<ElfW(Ehdr)>(fd, 0);
  const auto section = [&](size_t index) {
    return ReadAt<ElfW(Shdr)>(fd, file.e_shoff + index * sizeof(ElfW(Shdr)));
  };
  const uint64_t names = section(file.e_shstrndx).sh_offset;
  using Name = std::array<char, sizeof ".debug_line">;
  for (size_t i = 0; i < file.e_shnum; ++i) {
    if (ReadAt<Name>(fd, names + section(i).sh_name) ==
        std::to_array(".debug_line")) {
      return true;
    }
  }
  return false;
}

std::unique_ptr<DebugInfo> DebugInfo::Read(int fd) {
  if (dw == nullptr) dw = new Libdw;
  constexpr int kReadOnly = 0;
  Dwarf* dwarf = dw->complete ? dw->begin(fd, kReadOnly) : nullptr;
  return dwarf == nullptr ? nullptr : std::make_unique<LibdwInfo>(dwarf);
}

}  // namespace gort::internal
