#include "gort/panic.h"

#include "gort/internal/base/upcalls.h"

namespace gort {

Panic::Panic(const char* text) : std::runtime_error(text) {}
Panic::Panic(const std::string& text) : std::runtime_error(text) {}
Panic::~Panic() = default;

void internal::ThrowPanic(const char* text) { throw Panic(text); }

void internal::ThrowNilDereference() {
  ThrowPanic(
      "runtime error: invalid memory address or nil pointer dereference");
}

}  // namespace gort
