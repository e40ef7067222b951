// The thread that carries caught signals to channels.

#ifndef GORT_SIGNAL_INTERNAL_RELAY_H_
#define GORT_SIGNAL_INTERNAL_RELAY_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "gort/chan/chan.h"

namespace gort::internal {

// What the program has asked for one signal. Channels come before `ignored`.
struct SignalWishes {
  std::vector<SendChan<int>> channels;
  bool ignored = false;

  bool operator==(const SignalWishes&) const = default;
};

// Lets `edit` change the wishes for each signal that IsDivertible. They are in
// force when this returns.
void EditSignalWishes(absl::FunctionRef<void(int, SignalWishes&)> edit);

}  // namespace gort::internal

#endif  // GORT_SIGNAL_INTERNAL_RELAY_H_
