#include "gort/internal/report/symbols.h"

#include <fcntl.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/debugging/symbolize.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/report/report.h"
#include "gort/internal/sched/stack/context.h"
#include "gort/internal/sched/stack/stack.h"
#include "gort/internal/sched/stack/unwind.h"

namespace gort::internal {
namespace {

// Unlike the program's path, this still leads to it once it has been replaced.
constexpr const char* kProgramFile = "/proc/self/exe";

// Whether a file can be opened while another is open, as Abseil's symbolizer
// and the loader need. Both remember a failure for good.
bool DescriptorsAreFree() {
  const auto open_one = [] { return open("/", O_PATH | O_CLOEXEC); };
  const std::array fds = {open_one(), open_one()};
  const bool spent = fds[1] < 0 && (errno == EMFILE || errno == ENFILE);
  for (const int fd : fds) {
    if (fd >= 0) close(fd);
  }
  return !spent;
}

bool CanOpenFiles() {
  if (DescriptorsAreFree()) return true;
  if (!CallerIsDying()) return false;
  FreeSomeDescriptors();
  return DescriptorsAreFree();
}

using PathBuffer = std::array<char, 1024>;

// Its path is the loader's, which is empty for the program itself. A null
// character follows it.
std::optional<Segment> SegmentAt(uintptr_t pc, PathBuffer& path) {
  std::optional<Segment> found;
  SearchObjects([&](const dl_phdr_info& object) {
    for (const auto& header : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
      const uintptr_t begin = object.dlpi_addr + header.p_vaddr;
      if (header.p_type != PT_LOAD || pc - begin >= header.p_memsz) continue;
      const size_t size =
          std::string_view(object.dlpi_name).copy(path.data(), path.size() - 1);
      path[size] = '\0';
      found = {.path = {path.data(), size},
               .bias = object.dlpi_addr,
               .begin = begin,
               .end = begin + header.p_memsz,
               .file_offset = header.p_offset};
      return true;
    }
    return false;
  });
  return found;
}

// The latest few that were added. It needs no lock and no memory.
class SegmentSet {
 public:
  bool Contains(const Segment& segment) const {
    return std::find(begins_.begin(), begins_.end(), segment.begin) !=
           begins_.end();
  }
  void Add(const Segment& segment) {
    begins_[count_++ % begins_.size()] = segment.begin;
  }

 private:
  std::array<std::atomic<uintptr_t>, 64> begins_ = {};
  std::atomic<size_t> count_ = 0;
};

// Abseil has given a name in these, and so keeps their files open.
constinit SegmentSet named_before;
constinit SegmentSet without_lines;

struct ObjectFile {
  std::unique_ptr<DebugInfo> info;
  std::map<uintptr_t, std::vector<SourceFrame>> frames;  // By address.
};

using FilesByPath = std::map<std::string, ObjectFile, std::less<>>;

// Guards what follows. Its holder may be slow, so it is no spin lock.
constinit std::mutex reader_lock;
constinit FilesByPath* object_files = nullptr;
constinit std::span<std::byte> reader_stack;

// The lock's holder may be the dying caller, or a thread that it has stopped,
// or one that a fork left behind. Or it may be loading libdw, and so be waiting
// for a caller that is inside the loader.
bool MayWaitForReader() {
  return !CallerIsDying() && !NeedsAttention(ThisThread(), kForked) &&
         __atomic_load_n(loader_lock_owners[0], __ATOMIC_RELAXED) != gettid();
}

// Null if the file has no lines, or cannot be read now. It allocates only for
// one that has, so the crash of a program with none never enters malloc.
ObjectFile* FileOf(const Segment& segment) {
  const char* path = segment.path.empty() ? kProgramFile : segment.path.data();
  if (object_files != nullptr) {
    const auto known = object_files->find(path);
    if (known != object_files->end()) return &known->second;
  }
  if (!CanOpenFiles()) return nullptr;
  const int fd = open(path, O_RDONLY | O_CLOEXEC);
  const absl::Cleanup closer = [fd] {
    if (fd >= 0) close(fd);
  };
  if (!HasLineTable(fd)) {
    without_lines.Add(segment);
    return nullptr;
  }
  // Loading libdw would wait for an initializer, which may wait for us.
  const int loader = __atomic_load_n(loader_lock_owners[0], __ATOMIC_RELAXED);
  if (loader != 0 && loader != gettid()) return nullptr;
  if (object_files == nullptr) object_files = new FilesByPath;
  ObjectFile& file = (*object_files)[path];
  file.info = DebugInfo::Read(fd);
  return &file;
}

std::span<const SourceFrame> Read(const Segment& segment, uintptr_t pc) {
  ObjectFile* file = FileOf(segment);
  if (file == nullptr || file->info == nullptr) return {};
  const auto [entry, added] = file->frames.try_emplace(pc - segment.bias);
  if (added) entry->second = file->info->FramesAt(entry->first);
  return entry->second;
}

// libdw needs more than a small goroutine or a signal handler may have left.
void OnReaderStack(absl::FunctionRef<void()> fn) {
  constexpr size_t kSize = 2 << 20;
  if (reader_stack.empty()) {
    const std::span<std::byte> memory = ReserveAddressSpace(kSize);
    if (memory.empty()) return;
    if (mprotect(memory.data(), kGuardSize, PROT_NONE) != 0) {
      munmap(memory.data(), kSize);
      return;
    }
    reader_stack = memory.subspan(kGuardSize);
    AnnounceStack(reader_stack.data(), reader_stack.size());
  }
  gort_call_on_stack(
      std::to_address(reader_stack.end()),
      [](void* call) { (*static_cast<decltype(fn)*>(call))(); }, &fn);
}

}  // namespace

void FindSegment(uintptr_t pc, absl::FunctionRef<void(const Segment&)> visit) {
  PathBuffer path;
  std::optional<Segment> segment = SegmentAt(pc, path);
  if (!segment.has_value()) return;
  if (segment->path.empty()) {
    const ErrnoSaver saver;
    const ssize_t size = readlink(kProgramFile, path.data(), path.size());
    segment->path = {path.data(),
                     static_cast<size_t>(std::max<ssize_t>(size, 0))};
  }
  visit(*segment);
}

std::string_view SymbolAt(uintptr_t pc, std::span<char> buffer) {
  const ErrnoSaver saver;
  const RaceHidden hidden;
  PathBuffer path;
  const std::optional<Segment> segment = SegmentAt(pc, path);
  if (!segment.has_value()) return "?";
  const bool is_open = named_before.Contains(*segment);
  if (!(is_open || CanOpenFiles()) ||
      !absl::Symbolize(reinterpret_cast<const void*>(pc), buffer.data(),
                       static_cast<int>(buffer.size()))) {
    return "?";
  }
  if (!is_open) named_before.Add(*segment);
  return buffer.data();
}

std::span<const SourceFrame> SourceFramesAt(uintptr_t pc) {
  const ErrnoSaver saver;
  // With no interpreter, the program is static and cannot load libdw safely, or
  // `kProgramFile` is the loader itself.
  if (getauxval(AT_BASE) == 0) return {};
  const RaceHidden hidden;
  PathBuffer path;
  const std::optional<Segment> segment = SegmentAt(pc, path);
  if (!segment.has_value() || without_lines.Contains(*segment)) return {};
  std::unique_lock hold(reader_lock, std::try_to_lock);
  if (!hold.owns_lock()) {
    if (!MayWaitForReader()) return {};
    hold.lock();
  }
  std::span<const SourceFrame> frames;
  OnReaderStack([&] {
    TryEvenIfDying([&] {
      try {
        frames = Read(*segment, pc);
      } catch (const std::bad_alloc&) {
        frames = {};
      }
    });
  });
  return frames;
}

}  // namespace gort::internal
