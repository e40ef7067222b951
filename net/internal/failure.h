// Builds net's errors. The message is Go's; the cause is a payload, which
// survives wrapping.

#ifndef GORT_NET_INTERNAL_FAILURE_H_
#define GORT_NET_INTERNAL_FAILURE_H_

#include <string_view>

#include "absl/status/status.h"
#include "gort/context/context.h"

namespace gort::net::internal {

inline constexpr char kEofPayload[] = "gort.net/eof";
inline constexpr char kClosedPayload[] = "gort.net/closed";
inline constexpr char kErrnoPayload[] = "gort.net/errno";  // In decimal.

absl::Status EofError();
absl::Status ClosedError();
absl::Status TimeoutError();
absl::Status DialTimeoutError();
absl::Status NoSuchHost();
absl::Status UnknownPort();

// Why a dial or a look-up must not go on under `ctx`, or OK. A deadline counts
// as soon as it has passed, even if its timer has yet to fire.
absl::Status ContextError(const context::Context& ctx);

// "connection refused", and "connect: connection refused".
absl::Status SystemError(int error);
absl::Status SystemError(std::string_view call, int error);

// The `error` of the SystemError that `status` is or wraps, or 0.
int ErrorNumber(const absl::Status& status);

// "address a:b:c: too many colons in address".
absl::Status AddressError(std::string_view address, std::string_view problem);

// Puts `context` and a colon before the message.
absl::Status Wrap(std::string_view context, const absl::Status& cause);

// "read tcp source->target: cause", less the parts that are empty.
absl::Status OperationError(std::string_view operation,
                            std::string_view network, std::string_view source,
                            std::string_view target, const absl::Status& cause);

}  // namespace gort::net::internal

#endif  // GORT_NET_INTERNAL_FAILURE_H_
