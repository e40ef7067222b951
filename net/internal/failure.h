// Builds net's errors, with Go's messages.

#ifndef GORT_NET_INTERNAL_FAILURE_H_
#define GORT_NET_INTERNAL_FAILURE_H_

#include <string_view>

#include "absl/status/status.h"
#include "gort/context/context.h"
#include "gort/net/errors.h"  // IWYU pragma: export

namespace gort::net::internal {

inline constexpr char kErrnoPayload[] = "gort.net/errno";  // In decimal.

// context::DeadlineExceeded, in the words of net::ErrDeadlineExceeded.
absl::Status DialTimeoutError();

absl::Status UnknownPort();

// Why a dial or a look-up must not go on under `ctx`, or OK. A deadline counts
// as soon as it has passed, even if its timer has yet to fire.
absl::Status ContextError(const context::Context& ctx);

// "connection refused", and "connect: connection refused".
absl::Status SystemError(int error);
absl::Status SystemError(std::string_view call, int error);

// "address a:b:c: too many colons in address".
absl::Status AddressError(std::string_view address, std::string_view problem);

// "read tcp source->target: cause", less the parts that are empty.
absl::Status OperationError(std::string_view operation,
                            std::string_view network, std::string_view source,
                            std::string_view target, const absl::Status& cause);

}  // namespace gort::net::internal

#endif  // GORT_NET_INTERNAL_FAILURE_H_
