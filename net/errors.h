// Telling net's errors apart.
//
//   const auto [n, err] = conn.Read(buffer);
//   if (net::IsEof(err)) return absl::OkStatus();
//   if (net::Errno(err) == ECONNRESET) ...
//
// An error's message is Go's, such as "dial tcp 127.0.0.1:80: connect:
// connection refused". The four functions accept any status, OK included, and
// see through errors::Wrap and errors::Join.
//
// No call here can wait.

#ifndef GORT_NET_ERRORS_H_
#define GORT_NET_ERRORS_H_

#include "absl/status/status.h"
#include "gort/errors/internal/identity.h"

namespace gort::net {

// net wraps these, so find them with errors::Is. Your own code may return them.
inline constexpr gort::internal::StatusConstant ErrClosed = {
    absl::StatusCode::kFailedPrecondition, "use of closed network connection",
    "net.ErrClosed"};
// Go's os.ErrDeadlineExceeded: a deadline from SetDeadline passed. A dial or a
// look-up that runs out of time is context::DeadlineExceeded instead.
inline constexpr gort::internal::StatusConstant ErrDeadlineExceeded = {
    absl::StatusCode::kDeadlineExceeded, "i/o timeout",
    "os.ErrDeadlineExceeded"};
// Go's DNSError.IsNotFound.
inline constexpr gort::internal::StatusConstant ErrNoSuchHost = {
    absl::StatusCode::kNotFound, "no such host", "net.errNoSuchHost"};

// io::Eof: the peer will send no more. The code is kOutOfRange.
bool IsEof(const absl::Status& err);

// ErrClosed: this side called Close. Also io::ErrClosedPipe, which a pipe gives
// instead. The code is kFailedPrecondition.
bool IsClosed(const absl::Status& err);

// `err.Timeout()`: a deadline of either kind passed, or the kernel gave up on
// the peer, and the code is kDeadlineExceeded. Also EAGAIN, which a dial gets
// from a Unix listener whose backlog is full.
bool IsTimeout(const absl::Status& err);

// The error number of the system call that failed, or 0 if none did. Of joined
// errors, the first that has one.
int Errno(const absl::Status& err);

}  // namespace gort::net

#endif  // GORT_NET_ERRORS_H_
