// The ways in which gort fails: a panic, and upcalls.h's `Fatal`.

#ifndef GORT_INTERNAL_BASE_FATAL_H_
#define GORT_INTERNAL_BASE_FATAL_H_

#include "gort/internal/base/upcalls.h"  // IWYU pragma: export

namespace gort::internal {

// Throws `Panic(text)`.
[[noreturn, gnu::cold]] void ThrowPanic(const char* text);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_FATAL_H_
