// The exception that stands for a Go panic.
//
// No call here can wait.

#ifndef GORT_PANIC_H_
#define GORT_PANIC_H_

#include <stdexcept>
#include <string>

#include "gort/internal/base/arch.h"

namespace gort {

// Thrown wherever Go panics; `what()` is Go's text. To panic, throw one; to
// recover, catch it:
//
//   try {
//     c.Send(1);
//   } catch (const Panic& p) {  // "send on closed channel"
//   }
//
// Any exception that leaves a goroutine prints `panic: `, its `what()` and the
// stack at the throw, and ends the process with exit code 2.
class [[nodiscard]] Panic : public std::runtime_error {
 public:
  [[nodiscard]] explicit Panic(const char* text);
  [[nodiscard]] explicit Panic(const std::string& text);
  Panic(const Panic&) = default;
  Panic& operator=(const Panic&) = default;
  ~Panic() override;
};

}  // namespace gort

#endif  // GORT_PANIC_H_
