// Settings from the environment.

#ifndef GORT_INTERNAL_BASE_GODEBUG_H_
#define GORT_INTERNAL_BASE_GODEBUG_H_

#include <optional>
#include <string_view>

namespace gort::internal {

// Empty if it is not set.
std::string_view Environment(const char* name);

// As strict as Go: a sign, digits, and nothing else.
std::optional<int> ParseNumber(std::string_view text);

// The last `key=number` in GODEBUG, as it stood when first read.
int DebugSetting(std::string_view key, int fallback);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_GODEBUG_H_
