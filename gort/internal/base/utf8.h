// Decoding UTF-8, for reports and for bufio.

#ifndef GORT_INTERNAL_BASE_UTF8_H_
#define GORT_INTERNAL_BASE_UTF8_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace gort::internal {

inline constexpr char32_t kReplacementRune = 0xFFFD;

struct DecodedRune {
  char32_t rune = kReplacementRune;
  size_t size = 1;
  bool truncated = false;  // More bytes could yet make it valid.
};

// How many bytes encode `rune`; 0 for a surrogate, or past Unicode's end.
constexpr size_t EncodedSize(char32_t rune) {
  if (rune < 0x80) return 1;
  if (rune < 0x800) return 2;
  if (rune < 0x10000) return rune >= 0xD800 && rune < 0xE000 ? 0 : 3;
  return rune < 0x110000 ? 4 : 0;
}

// The first character of `text`, or else one byte as kReplacementRune.
constexpr DecodedRune DecodeRune(std::string_view text) {
  if (text.empty()) return {.truncated = true};
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t size = std::countl_one(lead);
  if (size == 0) return {lead};
  if (size == 1 || size > 4) return {};
  // The least and the greatest character that start with the bytes in hand.
  char32_t least = lead & (0x7F >> size);
  char32_t greatest = least;
  for (size_t i = 1; i < size; ++i) {
    const bool present = i < text.size();
    if (present && (text[i] & 0xC0) != 0x80) return {};
    least = least << 6 | (present ? text[i] & 0x3F : 0);
    greatest = greatest << 6 | (present ? text[i] & 0x3F : 0x3F);
  }
  if (EncodedSize(least) != size && EncodedSize(greatest) != size) return {};
  if (text.size() < size) return {.truncated = true};
  return {least, size};
}

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_UTF8_H_
