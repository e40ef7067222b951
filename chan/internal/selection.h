// The type-erased select.

#ifndef GORT_CHAN_INTERNAL_SELECTION_H_
#define GORT_CHAN_INTERNAL_SELECTION_H_

#include <span>

#include "absl/functional/function_ref.h"
#include "gort/chan/internal/channel.h"
#include "gort/chan/internal/wait_queue.h"

namespace gort::internal {

inline constexpr int kNoDefault = -1;

struct Choice {
  int index;
  bool ok;  // For a receive: whether it got a value.
};

// Makes the case at a position, or all of them, own what they have borrowed. A
// select calls it for a send that it is about to try, and before it waits.
using OwnCases = absl::FunctionRef<void(int position)>;
inline constexpr int kAllCases = -1;

// Runs one of `operations`, whose channels the caller keeps alive. The default
// case, if any, is one with no channel. `scratch` has room for a pointer each.
// If `rank` is given, it is set to that of the element received, if any.
Choice RunSelect(std::span<Operation> operations, Channel** scratch,
                 int default_index, const OwnCases* own = nullptr,
                 Rank* rank = nullptr);

[[gnu::always_inline]] inline bool SurelyBlocks(const Operation& operation) {
  return Channel::SurelyBlocks(operation.channel, operation.is_send());
}

// A select between `operation`, at index 0, and a default.
Choice Poll(const Operation& operation);

// A plain send or receive, by the general path that nil channels, timers'
// channels, bubbles and pending schedule points need. Returns `Choice::ok`.
bool PerformAlone(Channel* channel, void* data, EmplaceFn emplace);

// Tells the caller's bubble what its next schedule point, a select's, is for.
void NoteCases(std::span<const Operation> operations, int default_index);

}  // namespace gort::internal

#endif  // GORT_CHAN_INTERNAL_SELECTION_H_
