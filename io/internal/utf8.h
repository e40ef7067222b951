// The UTF-8 that bufio needs.

#ifndef GORT_IO_INTERNAL_UTF8_H_
#define GORT_IO_INTERNAL_UTF8_H_

#include <string>

#include "gort/internal/base/utf8.h"  // IWYU pragma: export

namespace gort::internal {

std::string EncodeRune(char32_t rune);

// Unicode's White_Space property.
bool IsSpaceRune(char32_t rune);

}  // namespace gort::internal

#endif  // GORT_IO_INTERNAL_UTF8_H_
