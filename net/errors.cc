#include "gort/net/errors.h"

#include <cerrno>

#include "gort/net/internal/failure.h"

namespace gort::net {

bool IsEof(const absl::Status& err) {
  return err.GetPayload(internal::kEofPayload).has_value();
}

bool IsClosed(const absl::Status& err) {
  return err.GetPayload(internal::kClosedPayload).has_value();
}

bool IsTimeout(const absl::Status& err) {
  return absl::IsDeadlineExceeded(err) || Errno(err) == EAGAIN;
}

int Errno(const absl::Status& err) { return internal::ErrorNumber(err); }

}  // namespace gort::net
