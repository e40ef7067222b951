#include "gort/internal/base/godebug.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <string>

#include "gort/internal/base/race.h"

namespace gort::internal {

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
