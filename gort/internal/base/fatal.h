// The ways in which gort fails.

#ifndef GORT_INTERNAL_BASE_FATAL_H_
#define GORT_INTERNAL_BASE_FATAL_H_

#include "gort/internal/base/arch.h"

namespace gort::internal {

// Throws `Panic(text)`.
[[noreturn, gnu::cold]] void ThrowPanic(const char* text);

// Prints `fatal error: `, the text and the stacks that GOTRACEBACK asks for,
// and exits with 2. In a bubble that takes failures it ends only the run, so
// report misuse with no runtime lock held.
[[noreturn, gnu::cold]] void Fatal(const char* text);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_FATAL_H_
