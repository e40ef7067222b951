#include "gort/net/internal/failure.h"

#include <optional>
#include <string>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "gort/errors/errors.h"
#include "gort/errors/internal/identity.h"
#include "gort/time/time.h"

namespace gort::net::internal {

using gort::internal::RewordError;

absl::Status DialTimeoutError() {
  return RewordError(context::DeadlineExceeded, ErrDeadlineExceeded.message);
}

absl::Status UnknownPort() { return absl::NotFoundError("unknown port"); }

absl::Status ContextError(const context::Context& ctx) {
  const absl::Status error = ctx.Err();
  if (absl::IsDeadlineExceeded(error)) return DialTimeoutError();
  if (!error.ok())
    return RewordError(context::Canceled, "operation was canceled");
  const std::optional<time::Time> deadline = ctx.Deadline();
  return deadline && *deadline <= time::Now() ? DialTimeoutError() : error;
}

absl::Status SystemError(int error) {
  std::string text = std::generic_category().message(error);
  text[0] = absl::ascii_tolower(text[0]);
  absl::Status status(absl::ErrnoToStatusCode(error), text);
  const std::string number = std::to_string(error);
  status.SetPayload(kErrnoPayload, absl::Cord(number));
  return status;
}

absl::Status SystemError(std::string_view call, int error) {
  return errors::Wrap(SystemError(error), call);
}

absl::Status AddressError(std::string_view address, std::string_view problem) {
  const absl::Status cause = absl::InvalidArgumentError(std::string(problem));
  if (address.empty()) return cause;
  return errors::Wrap(cause, std::string("address ").append(address));
}

absl::Status OperationError(std::string_view operation,
                            std::string_view network, std::string_view source,
                            std::string_view target,
                            const absl::Status& cause) {
  std::string context(operation);
  if (!network.empty()) context.append(" ").append(network);
  if (!source.empty()) context.append(" ").append(source);
  if (!target.empty())
    context.append(source.empty() ? " " : "->").append(target);
  return errors::Wrap(cause, context);
}

}  // namespace gort::net::internal
