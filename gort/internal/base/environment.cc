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
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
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

std::string Unescape(const std::string& path) {
  return absl::StrReplaceAll(
      path,
      {{"\\040", " "}, {"\\011", "\t"}, {"\\012", "\n"}, {"\\134", "\\"}});
}

// The directory of the cgroup `path`, in the first mount that shows it; or "".
// A cgroup outside the process's namespace has a path that starts with "/..".
// proc_pid_mountinfo(5) describes the fields.
std::string FindDirectory(const std::string& root, const std::string& path,
                          bool unified) {
  if (path.starts_with("/../")) return "";
  for (const auto line :
       absl::StrSplit(ReadFile(root + "/proc/self/mountinfo"), '\n')) {
    if (!absl::StrContains(line, unified ? " - cgroup2 " : " - cgroup "))
      continue;
    const Words fields = absl::StrSplit(line, ' ');
    if (fields.size() < 5 || !(unified || ListsCpu(fields.back()))) continue;
    std::string top = Unescape(fields[3]);
    if (!top.ends_with('/')) top += '/';
    if (path.starts_with(top)) {
      return root + Unescape(fields[4]) + "/" + path.substr(top.size());
    }
  }
  return "";
}

// The text "quota period" of the cgroup that has the CPU controller. That is in
// the version 1 hierarchy which lists it, or else in the unified one of version
// 2. The file's lines are `hierarchy:controllers:path`.
std::string ReadQuota(const std::string& root) {
  std::string unified;
  for (const auto line :
       absl::StrSplit(ReadFile(root + "/proc/self/cgroup"), '\n')) {
    const Words fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3) continue;
    if (fields[0] == "0") unified = FindDirectory(root, fields[2] + "/", true);
    if (!ListsCpu(fields[1])) continue;
    const std::string directory = FindDirectory(root, fields[2] + "/", false);
    if (directory.empty()) return "";
    return ReadFile(directory + "cpu.cfs_quota_us") + " " +
           ReadFile(directory + "cpu.cfs_period_us");
  }
  return unified.empty() ? "" : ReadFile(unified + "cpu.max");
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
  const Words words = absl::StrSplit(ReadQuota(std::string(root)),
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
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  int number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return number;
}

// Only the first call allocates. That is at start-up, so sysmon may call this.
int DebugSetting(std::string_view key, int fallback) {
  const RaceHidden hidden;
  static const auto* const godebug = new std::string(Environment("GODEBUG"));
  for (const auto part : absl::StrSplit(*godebug, ',')) {
    const std::string_view setting(part.data(), part.size());
    if (setting.starts_with(key) && setting.find('=') == key.size()) {
      fallback = ParseNumber(setting.substr(key.size() + 1)).value_or(fallback);
    }
  }
  return fallback;
}

}  // namespace gort::internal
