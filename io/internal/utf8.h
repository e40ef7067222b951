// The UTF-8 that bufio needs.

#ifndef GORT_IO_INTERNAL_UTF8_H_
#define GORT_IO_INTERNAL_UTF8_H_

#include <cstddef>
#include <string>
#include <string_view>

namespace gort::internal {

inline constexpr char32_t kReplacementRune = 0xFFFD;

struct DecodedRune {
  char32_t rune = kReplacementRune;
  size_t size = 1;
  bool truncated = false;  // More bytes could yet make it valid.
};

// The first character of `text`, or else one byte as kReplacementRune.
DecodedRune DecodeRune(std::string_view text);

std::string EncodeRune(char32_t rune);

// Unicode's White_Space property.
bool IsSpaceRune(char32_t rune);

}  // namespace gort::internal

#endif  // GORT_IO_INTERNAL_UTF8_H_
