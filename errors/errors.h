// Go's package errors and its `%w`, on absl::Status.
//
//   inline const absl::Status ErrFull = errors::New("queue is full");
//
//   if (absl::Status err = Push(job); !err.ok()) {
//     return errors::Wrap(err, "submit");  // "submit: queue is full"
//   }
//   ...
//   if (errors::Is(err, ErrFull)) ...
//
// New, Wrap and Join each make an error with an identity of its own: `==` holds
// only between it and its copies. Any other status, such as
// absl::NotFoundError("x"), is identified by its code and its message.
//
// Identities are text in a payload. They survive whatever keeps payloads, a
// round trip through another process included, and Status::ToString shows them:
// Go's `err.Error()` is `err.message()`. gort's constants, such as io::Eof,
// have the same identity in every process.
//
// No call here can wait.

#ifndef GORT_ERRORS_ERRORS_H_
#define GORT_ERRORS_ERRORS_H_

#include <array>
#include <concepts>
#include <span>

#include "absl/status/status.h"
#include "gort/errors/any_text.h"

namespace gort::internal {
absl::Status JoinErrors(std::span<const absl::Status* const> errs);
}  // namespace gort::internal

namespace gort::errors {

// The code is kUnknown unless one is given. kOk panics.
absl::Status New(AnyText text);
absl::Status New(absl::StatusCode code, AnyText text);

// `fmt.Errorf("context: %w", err)`, with the code and the payloads of `err`.
// Returns OK if `err` is.
absl::Status Wrap(const absl::Status& err, AnyText context);

// The error that Wrap was given to make `err`; OK for any other, and for a
// Join.
absl::Status Unwrap(const absl::Status& err);

// Whether `err` is `target`, or wraps or joins it at any depth. OK is only OK.
[[nodiscard]] bool Is(const absl::Status& err, const absl::Status& target);

// One error for all of `errs` that are not OK, or OK if there is none. It has
// their messages, a line each, and the code of the first. It has their payloads
// too; of two with one name, the first. A status holds its whole message, so
// each call copies them all: for thousands, collect them and join once.
absl::Status Join(std::span<const absl::Status> errs);

template <std::convertible_to<absl::Status>... Errs>
absl::Status Join(const Errs&... errs) {
  return internal::JoinErrors(std::array<const absl::Status*, sizeof...(Errs)>{
      &static_cast<const absl::Status&>(errs)...});
}

// The error of a system call that failed, as gort's own calls report it:
// `FromErrno(ECONNRESET, "read")` reads "read: connection reset by peer". Use
// it in your own Conn or Reader. Is finds `FromErrno(number)` in it, and
// os::ErrNotExist, ErrExist or ErrPermission where Go would. 0 gives OK.
absl::Status FromErrno(int number, AnyText context = {});

// The number that FromErrno was given, through any Wrap, or 0 if there is none.
// Of joined errors, the first that has one.
[[nodiscard]] int Errno(const absl::Status& err);

}  // namespace gort::errors

#endif  // GORT_ERRORS_ERRORS_H_
