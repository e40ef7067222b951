#include "gort/io/internal/utf8.h"

#include <cstddef>
#include <string>
#include <string_view>

namespace gort::internal {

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
