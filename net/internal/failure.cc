#include "gort/net/internal/failure.h"

#include <optional>
#include <string>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/string_view.h"
#include "gort/time/time.h"

namespace gort::net::internal {
namespace {

absl::Status Tagged(absl::Status status, const char* payload,
                    const std::string& value = "") {
  status.SetPayload(payload, absl::Cord(value));
  return status;
}

}  // namespace

absl::Status EofError() {
  return Tagged(absl::OutOfRangeError("EOF"), kEofPayload);
}

absl::Status ClosedError() {
  return Tagged(
      absl::FailedPreconditionError("use of closed network connection"),
      kClosedPayload);
}

absl::Status TimeoutError() {
  return absl::DeadlineExceededError("i/o timeout");
}

absl::Status DialTimeoutError() { return TimeoutError(); }

absl::Status NoSuchHost() { return absl::NotFoundError("no such host"); }

absl::Status UnknownPort() { return absl::NotFoundError("unknown port"); }

absl::Status ContextError(const context::Context& ctx) {
  const absl::Status error = ctx.Err();
  if (absl::IsDeadlineExceeded(error)) return DialTimeoutError();
  if (!error.ok()) return absl::CancelledError("operation was canceled");
  const std::optional<time::Time> deadline = ctx.Deadline();
  return deadline && *deadline <= time::Now() ? DialTimeoutError() : error;
}

absl::Status SystemError(int error) {
  std::string text = std::generic_category().message(error);
  text[0] = absl::ascii_tolower(text[0]);
  return Tagged(absl::Status(absl::ErrnoToStatusCode(error), text),
                kErrnoPayload, std::to_string(error));
}

absl::Status SystemError(std::string_view call, int error) {
  return Wrap(call, SystemError(error));
}

int ErrorNumber(const absl::Status& status) {
  const auto text = status.GetPayload(kErrnoPayload);
  int number = 0;
  return text && absl::SimpleAtoi(std::string(*text), &number) ? number : 0;
}

absl::Status AddressError(std::string_view address, std::string_view problem) {
  const absl::Status cause = absl::InvalidArgumentError(std::string(problem));
  if (address.empty()) return cause;
  return Wrap(std::string("address ").append(address), cause);
}

absl::Status Wrap(std::string_view context, const absl::Status& cause) {
  absl::Status wrapped(
      cause.code(), std::string(context) + ": " + std::string(cause.message()));
  cause.ForEachPayload([&](absl::string_view name, const absl::Cord& value) {
    wrapped.SetPayload(name, value);
  });
  return wrapped;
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
  return Wrap(context, cause);
}

}  // namespace gort::net::internal
