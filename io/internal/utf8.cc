#include "gort/io/internal/utf8.h"

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace gort::internal {
namespace {

// How many bytes encode `rune`; 0 for a surrogate, or past Unicode's end.
size_t EncodedSize(char32_t rune) {
  if (rune < 0x80) return 1;
  if (rune < 0x800) return 2;
  if (rune < 0x10000) return rune >= 0xD800 && rune < 0xE000 ? 0 : 3;
  return rune < 0x110000 ? 4 : 0;
}

}  // namespace

DecodedRune DecodeRune(std::string_view text) {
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

std::string EncodeRune(char32_t rune) {
  if (EncodedSize(rune) == 0) rune = kReplacementRune;
  const size_t size = EncodedSize(rune);
  std::string text(size, '\0');
  for (size_t i = size - 1; i > 0; --i, rune >>= 6) {
    text[i] = static_cast<char>(0x80 | (rune & 0x3F));
  }
  text[0] = static_cast<char>(size == 1 ? rune : 0xFF00 >> size | rune);
  return text;
}

bool IsSpaceRune(char32_t rune) {
  if (rune < 0x80) return rune == ' ' || (rune >= '\t' && rune <= '\r');
  constexpr std::u32string_view kOthers =
      U"\x85\xA0\x1680\x2028\x2029\x202F\x205F\x3000";
  return (rune >= 0x2000 && rune <= 0x200A) ||
         kOthers.find(rune) != std::u32string_view::npos;
}

}  // namespace gort::internal
