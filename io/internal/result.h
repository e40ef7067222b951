// io::Result and net::IoResult, which are one type. net's public headers
// include this one and not io.h, whose namespace could clash with a user's.

#ifndef GORT_IO_INTERNAL_RESULT_H_
#define GORT_IO_INTERNAL_RESULT_H_

#include <cstddef>

#include "absl/status/status.h"

namespace gort::internal {

// Behind io::Result and net::IoResult: Go's `(n int, err error)`. A call that
// fails may have moved some bytes.
struct [[nodiscard]] IoResult {
  size_t n = 0;
  absl::Status err = {};
};

}  // namespace gort::internal

#endif  // GORT_IO_INTERNAL_RESULT_H_
