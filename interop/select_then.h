// A select that blocks no thread, for code that is built on callbacks.
//
//   PendingSelect pending = SelectThen(
//       [this](int chosen) { loop_.Post([=, this] { OnResult(chosen); }); },
//       Recv(results_, &result_), Recv(ctx.Done()));
//   ...
//   if (pending.Cancel()) ...
//
// Calls that can wait: PendingSelect::Cancel, briefly.

#ifndef GORT_INTEROP_SELECT_THEN_H_
#define GORT_INTEROP_SELECT_THEN_H_

#include <functional>
#include <type_traits>
#include <utility>

#include "gort/chan/chan.h"  // IWYU pragma: export
#include "gort/gort.h"
#include "gort/interop/internal/select.h"

namespace gort {

// A copyable handle. Dropping it cancels nothing. One that is default-
// constructed is like that of a select that has ended.
class PendingSelect {
 public:
  PendingSelect() = default;

  // Returns true only if no case has run, and then none will, nor the callback.
  // Otherwise the select was canceled before, or the callback runs. Cancel does
  // not wait for a handler or the callback, and they may call it.
  bool Cancel() const { return canceler_.Cancel(); }

 private:
  template <typename Callback, typename... Cases>
  friend PendingSelect SelectThen(Callback callback, Cases&&... cases);

  internal::SelectCanceler canceler_;
};

// Starts a goroutine that runs `Select(cases...)`, and then `callback` with the
// position of the case that ran. It owns the cases, with their channels and
// values. A variable that a case receives into must live until the callback is
// called, or Cancel returns true.
//
// As on any goroutine, an exception ends the process: one from a handler or the
// callback, or the panic of a send on a closed channel.
template <typename Callback, typename... Cases>
PendingSelect SelectThen(Callback callback, Cases&&... cases) {
  PendingSelect pending;
  if constexpr (!std::is_invocable_v<Callback&, int>) {
    static_assert(std::is_invocable_v<Callback&, int>,
                  "SelectThen's first argument must be a function that takes "
                  "the position of the chosen case, an int");
  } else if constexpr (!(... && internal::IsSelectCase<Cases>)) {
    static_assert((... && internal::IsSelectCase<Cases>),
                  "SelectThen takes cases, such as Recv(c, &value)");
  } else {
    internal::BackgroundSelect select(std::in_place,
                                      std::forward<Cases>(cases)...);
    pending.canceler_ = select.canceler();
    Go([select = std::move(select), callback = std::move(callback)]() mutable {
      if (select.Choose())
        static_cast<void>(std::invoke(callback, select.Finish()));
    });
  }
  return pending;
}

}  // namespace gort

#endif  // GORT_INTEROP_SELECT_THEN_H_
