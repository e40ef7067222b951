#include "gort/internal/base/environment.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/race.h"

namespace gort::internal {
namespace {

using Words = std::vector<std::string>;

// The whole file, or nothing if it cannot be read.
std::string ReadFile(const std::string& path) {
  for (std::string text(4096, '\0');; text.resize(8 * text.size())) {
    const std::string_view read = ReadKernelFile(path.c_str(), text);
    if (read.size() < text.size()) return std::string(read);
  }
}

bool ListsCpu(const std::string& comma_separated) {
  return absl::StrContains("," + comma_separated + ",", ",cpu,");
}

struct Cgroup {
  bool unified;  // Version 2.
  std::string path;
};

// The cgroup that has the CPU controller: the v1 hierarchy that lists it, or
// else the unified one. Lines are `hierarchy:controllers:path`.
std::optional<Cgroup> FindCgroup(const std::string& root) {
  std::optional<Cgroup> found;
  for (const auto line :
       absl::StrSplit(ReadFile(root + "/proc/self/cgroup"), '\n')) {
    const Words fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3) continue;
    if (ListsCpu(fields[1])) return Cgroup{false, fields[2]};
    if (fields[0] == "0") found = Cgroup{true, fields[2]};
  }
  return found;
}

std::string Unescape(const std::string& path) {
  return absl::StrReplaceAll(
      path,
      {{"\\040", " "}, {"\\011", "\t"}, {"\\012", "\n"}, {"\\134", "\\"}});
}

// The cgroup's directory, in the first mount that shows it. A cgroup outside
// the process's namespace has a path that starts with "/..".
// proc_pid_mountinfo(5) describes the fields.
std::optional<std::string> FindDirectory(const std::string& root,
                                         const Cgroup& cgroup) {
  const std::string path = cgroup.path + "/";
  if (path.starts_with("/../")) return std::nullopt;
  for (const auto line :
       absl::StrSplit(ReadFile(root + "/proc/self/mountinfo"), '\n')) {
    if (!absl::StrContains(line, cgroup.unified ? " - cgroup2 " : " - cgroup "))
      continue;
    const Words fields = absl::StrSplit(line, ' ');
    if (fields.size() < 5 || !(cgroup.unified || ListsCpu(fields.back())))
      continue;
    const std::string top =
        absl::StrCat(absl::StripSuffix(Unescape(fields[3]), "/"), "/");
    if (path.starts_with(top)) {
      return absl::StrCat(root, Unescape(fields[4]), "/",
                          path.substr(top.size()));
    }
  }
  return std::nullopt;
}

}  // namespace

int AffinityCpuCount(pid_t tid) {
  const ErrnoSaver saver;
  CpuMask mask{};
  if (sched_getaffinity(tid, sizeof mask, mask.data()) != 0) return 1;
  return std::max(CPU_COUNT_S(sizeof mask, mask.data()), 1);
}

int CpuCount() {
  const RaceHidden hidden;
  static const int count = AffinityCpuCount(getpid());
  return count;
}

std::optional<int> CgroupCpuLimit(std::string_view root) {
  const ErrnoSaver saver;
  const std::optional<Cgroup> cgroup = FindCgroup(std::string(root));
  if (!cgroup.has_value()) return std::nullopt;
  const std::optional<std::string> directory =
      FindDirectory(std::string(root), *cgroup);
  if (!directory.has_value()) return std::nullopt;
  const Words words = absl::StrSplit(
      cgroup->unified ? ReadFile(*directory + "cpu.max")
                      : ReadFile(*directory + "cpu.cfs_quota_us") + " " +
                            ReadFile(*directory + "cpu.cfs_period_us"),
      absl::ByAnyChar(" \n"), absl::SkipEmpty());
  if (words.size() != 2) return std::nullopt;
  int64_t quota = 0;  // No limit is "max", or -1.
  int64_t period = 0;
  if (!absl::SimpleAtoi(words[0], &quota) ||
      !absl::SimpleAtoi(words[1], &period) || quota <= 0 || period <= 0) {
    return 0;
  }
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1,
                                            std::numeric_limits<int>::max()));
}

int LimitedProcs(int cpus, int limit) {
  return limit == 0 ? cpus : std::min(cpus, std::max(limit, 2));
}

std::string_view Environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::optional<int> ParseNumber(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  int number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return number;
}

// The first call is at start-up, so sysmon's do not allocate.
int DebugSetting(std::string_view key, int fallback) {
  const RaceHidden hidden;
  static const auto* const godebug = new std::string(Environment("GODEBUG"));
  for (std::string_view rest = *godebug; !rest.empty();) {
    const std::string_view setting = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(rest.size(), setting.size() + 1));
    if (setting.starts_with(key) &&
        setting.substr(key.size()).starts_with('=')) {
      fallback = ParseNumber(setting.substr(key.size() + 1)).value_or(fallback);
    }
  }
  return fallback;
}

}  // namespace gort::internal
