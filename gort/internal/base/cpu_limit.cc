#include "gort/internal/base/cpu_limit.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <sys/types.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <string_view>
#include <system_error>

#include "gort/internal/base/race.h"

namespace gort::internal {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

// Removes and returns what precedes the first `separator`, or everything.
std::string_view Cut(std::string_view& text, std::string_view separator) {
  const size_t end = text.find(separator);
  const std::string_view head = text.substr(0, end);
  text.remove_prefix(end == kNotFound ? text.size() : end + separator.size());
  return head;
}

bool ListHas(std::string_view comma_separated, std::string_view item) {
  while (!comma_separated.empty()) {
    if (Cut(comma_separated, ",") == item) return true;
  }
  return false;
}

// A path in a fixed buffer. One that outgrows it reads as empty, which names no
// file.
class Path {
 public:
  explicit Path(std::string_view text = {}) { Append(text); }

  Path& Append(std::string_view text) {
    for (const char c : text) Push(c);
    return *this;
  }

  // The kernel writes white space and backslashes in mountinfo as \ooo.
  Path& AppendEscaped(std::string_view text) {
    constexpr size_t kEscapeSize = 4;
    while (!text.empty()) {
      auto c = static_cast<unsigned char>(text.front());
      const bool escape = c == '\\' && text.size() >= kEscapeSize;
      if (escape) std::from_chars(&text[1], text.data() + kEscapeSize, c, 8);
      Push(static_cast<char>(c));
      text.remove_prefix(escape ? kEscapeSize : 1);
    }
    return *this;
  }

  void Truncate(size_t size) { size_ = size; }

  size_t size() const { return size_; }
  std::string_view view() const {
    return {text_.data(), size_ < text_.size() ? size_ : 0};
  }

  // Opens `name` below this path, or returns -1.
  int Open(std::string_view name) {
    const size_t own_size = size_;
    Append(name).Push('\0');
    const int fd =
        view().empty() ? -1 : open(text_.data(), O_RDONLY | O_CLOEXEC);
    Truncate(own_size);
    return fd;
  }

 private:
  void Push(char c) {
    if (size_ < text_.size()) text_[size_] = c;
    ++size_;
  }

  std::array<char, PATH_MAX> text_;
  size_t size_ = 0;
};

// Yields a file's lines. It skips those longer than its buffer: an overlay
// mount's options can be, a cgroup's cannot. A missing file has no lines.
class LineReader {
 public:
  LineReader(Path& directory, std::string_view name)
      : fd_(directory.Open(name)) {}
  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;
  ~LineReader() {
    if (fd_ >= 0) close(fd_);
  }

  // Valid until the next call.
  std::optional<std::string_view> Next() {
    bool skipping = false;
    for (;;) {
      if (unread_.find('\n') != kNotFound) {
        const std::string_view line = Cut(unread_, "\n");
        if (!skipping) return line;
        skipping = false;
      } else if (unread_.size() == buffer_.size()) {
        unread_.remove_prefix(unread_.size());
        skipping = true;
      } else if (!Refill()) {
        if (skipping || unread_.empty()) return std::nullopt;
        return Cut(unread_, "\n");
      }
    }
  }

 private:
  bool Refill() {
    if (fd_ < 0) return false;
    const size_t kept = unread_.size();
    std::memmove(buffer_.data(), unread_.data(), kept);
    const ssize_t count = TEMP_FAILURE_RETRY(
        read(fd_, buffer_.data() + kept, buffer_.size() - kept));
    unread_ = {buffer_.data(), kept + std::max<ssize_t>(count, 0)};
    return count > 0;
  }

  const int fd_;
  std::array<char, size_t{3} * PATH_MAX> buffer_;
  std::string_view unread_ = "";
};

enum class Version { kNone, kV1, kV2 };

// Finds the cgroup that has the CPU controller: the v1 hierarchy that lists it,
// or else the unified one. Lines are `hierarchy:controllers:path`.
Version FindCgroup(Path& root, Path& cgroup) {
  Version version = Version::kNone;
  LineReader lines(root, "/proc/self/cgroup");
  while (std::optional<std::string_view> line = lines.Next()) {
    const bool unified = Cut(*line, ":") == "0";
    const bool has_cpu = ListHas(Cut(*line, ":"), "cpu");
    if (!(unified || has_cpu) || !line->starts_with('/')) continue;
    cgroup.Truncate(0);
    cgroup.Append(*line);
    if (has_cpu) return Version::kV1;
    version = Version::kV2;
  }
  return version;
}

// The rest of `path` after `ancestor`, if it lies at or below it. A cgroup
// outside the process's namespace has a path that starts with "/..".
std::optional<std::string_view> Below(std::string_view ancestor,
                                      std::string_view path) {
  if (ancestor.empty() || path.empty()) return std::nullopt;
  if (ancestor == "/") ancestor = "";
  if (!path.starts_with(ancestor)) return std::nullopt;
  path.remove_prefix(ancestor.size());
  if (!path.empty() && !path.starts_with('/')) return std::nullopt;
  if (path == "/.." || path.starts_with("/../")) return std::nullopt;
  return path;
}

// Extends `root` to the directory of `cgroup`, in the first mount that shows
// it. proc_pid_mountinfo(5) describes the fields.
bool DescendToCgroup(Path& root, std::string_view cgroup, Version version) {
  LineReader lines(root, "/proc/self/mountinfo");
  while (std::optional<std::string_view> line = lines.Next()) {
    std::string_view mount = Cut(*line, " - ");
    const std::string_view type = Cut(*line, " ");
    Cut(*line, " ");  // The source; the options remain.
    const bool has_cpu = version == Version::kV2
                             ? type == "cgroup2"
                             : type == "cgroup" && ListHas(*line, "cpu");
    if (!has_cpu) continue;
    for (int ids = 0; ids < 3; ++ids) Cut(mount, " ");
    Path top;
    top.AppendEscaped(Cut(mount, " "));
    if (const auto rest = Below(top.view(), cgroup)) {
      root.AppendEscaped(Cut(mount, " ")).Append(*rest);
      return true;
    }
  }
  return false;
}

// A number on a file's first line, or 0 for anything else, such as "max".
int64_t ReadNumber(Path& directory, std::string_view name, int field = 0) {
  LineReader lines(directory, name);
  std::string_view line = lines.Next().value_or("");
  for (; field > 0; --field) Cut(line, " ");
  const std::string_view word = Cut(line, " ");
  const char* const end = word.data() + word.size();
  int64_t number = 0;
  const auto [stop, error] = std::from_chars(word.data(), end, number);
  return error == std::errc() && stop == end ? number : 0;
}

int WholeCpus(int64_t quota, int64_t period) {
  if (quota <= 0 || period <= 0) return 0;
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1,
                                            std::numeric_limits<int>::max()));
}

}  // namespace

int AffinityCpuCount() {
  // The kernel refuses a mask smaller than its own. This one holds 65,536 CPUs,
  // eight times what Linux can be configured for.
  std::array<cpu_set_t, 64> mask{};
  if (sched_getaffinity(0, sizeof(mask), mask.data()) != 0) return 1;
  return std::max(CPU_COUNT_S(sizeof(mask), mask.data()), 1);
}

int CpuCount() {
  const RaceHidden hidden;
  static const int count = AffinityCpuCount();
  return count;
}

int CgroupCpuLimit(const char* root) {
  Path directory(root);
  Path cgroup;
  const Version version = FindCgroup(directory, cgroup);
  if (version == Version::kNone ||
      !DescendToCgroup(directory, cgroup.view(), version)) {
    return 0;
  }
  if (version == Version::kV1) {
    return WholeCpus(ReadNumber(directory, "/cpu.cfs_quota_us"),
                     ReadNumber(directory, "/cpu.cfs_period_us"));
  }
  return WholeCpus(ReadNumber(directory, "/cpu.max", /*field=*/0),
                   ReadNumber(directory, "/cpu.max", /*field=*/1));
}

int LimitedProcs(int cpus, int limit) {
  return limit == 0 ? cpus : std::min(cpus, std::max(limit, 2));
}

int DefaultMaxProcs(bool use_cgroup, const char* root) {
  const int saved_errno = errno;
  const int procs =
      LimitedProcs(AffinityCpuCount(), use_cgroup ? CgroupCpuLimit(root) : 0);
  errno = saved_errno;
  return procs;
}

}  // namespace gort::internal
