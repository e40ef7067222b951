#include "gort/net/errors.h"

#include <cerrno>
#include <string>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "gort/context/errors.h"
#include "gort/errors/errors.h"
#include "gort/io/io.h"
#include "gort/net/internal/failure.h"

namespace gort::net {
namespace {

// Most statuses are OK, and those are spared the making of `target`.
bool Is(const absl::Status& err, gort::internal::StatusConstant target) {
  return !err.ok() && errors::Is(err, target);
}

}  // namespace

bool IsEof(const absl::Status& err) { return Is(err, io::Eof); }

bool IsClosed(const absl::Status& err) {
  return Is(err, ErrClosed) || Is(err, io::ErrClosedPipe);
}

// A Join has the code of its first error only.
bool IsTimeout(const absl::Status& err) {
  if (absl::IsDeadlineExceeded(err)) return true;
  const int number = Errno(err);
  return number == EAGAIN || number == ETIMEDOUT ||
         Is(err, ErrDeadlineExceeded) || Is(err, context::DeadlineExceeded);
}

int Errno(const absl::Status& err) {
  const auto text = err.GetPayload(internal::kErrnoPayload);
  int number = 0;
  return text && absl::SimpleAtoi(std::string(*text), &number) ? number : 0;
}

}  // namespace gort::net
