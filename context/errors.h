// The two errors of `Context::Err`.
//
// No call here can wait.

#ifndef GORT_CONTEXT_ERRORS_H_
#define GORT_CONTEXT_ERRORS_H_

#include "absl/status/status.h"
#include "gort/errors/internal/identity.h"

namespace gort::context {

// `ctx.Err() == context::Canceled` and `return context::Canceled;` both work.
// errors::Is also finds them when they are wrapped. absl::IsCancelled and
// absl::IsDeadlineExceeded test for just the code, which other errors share.
inline constexpr internal::StatusConstant Canceled = {
    absl::StatusCode::kCancelled, "context canceled"};
inline constexpr internal::StatusConstant DeadlineExceeded = {
    absl::StatusCode::kDeadlineExceeded, "context deadline exceeded"};

}  // namespace gort::context

#endif  // GORT_CONTEXT_ERRORS_H_
