// Time-outs as cases of a select.
//
//   if (Select(Recv(jobs, &job), time::Timeout(10ms)) == 1) return TimedOut();
//
// Each acts as a receive from `time::After` would, but has no channel and no
// timer object, and on a plain thread starts none of gort's threads. Like any
// case, either may end in a handler.
//
// No call here can wait. The Select that is given these cases can.

#ifndef GORT_TIME_TIMEOUT_H_
#define GORT_TIME_TIMEOUT_H_

#include <optional>
#include <utility>

#include "gort/chan/chan.h"
#include "gort/time/instant.h"  // IWYU pragma: export

namespace gort::time {

// Ready once the select has waited for `d`; at once if `d` is not positive. To
// prefer the other cases to that, use Default.
template <typename Handler = internal::NoHandler>
[[nodiscard]] auto Timeout(AnyDuration d, Handler handler = {}) {
  return internal::TimeCase<Handler>(
      internal::TimeLimit{.nanos = d.nanos, .relative = true},
      std::move(handler));
}

// Ready from `when` on, so a loop of selects ends however busy its channels
// are. The zero Time means never.
template <typename Handler = internal::NoHandler>
[[nodiscard]] auto Deadline(Time when, Handler handler = {}) {
  std::optional<internal::TimeLimit> limit;
  if (!when.IsZero()) limit = {when.time_since_epoch().count(), false};
  return internal::TimeCase<Handler>(limit, std::move(handler));
}

}  // namespace gort::time

#endif  // GORT_TIME_TIMEOUT_H_
