#include "gort/internal/base/fatal.h"

#include "gort/panic.h"

namespace gort::internal {

void ThrowPanic(const char* text) { throw Panic(text); }

}  // namespace gort::internal
