// A select that runs on a goroutine of its own, and that others can cancel.
//
// Cancellation is one more case of that select, a receive from an unbuffered
// channel. So it competes with the others as any case does: either it runs and
// none of them, or the reverse, and the canceler's send says which.

#ifndef GORT_INTEROP_INTERNAL_BACKGROUND_SELECT_H_
#define GORT_INTEROP_INTERNAL_BACKGROUND_SELECT_H_

#include <optional>
#include <type_traits>
#include <utility>

#include "gort/chan/chan.h"

namespace gort::internal {

// Empty by default, as if its select had ended.
class SelectCanceler {
 public:
  // Returns whether this call ended the select. It waits only for the select to
  // begin or end its wait, and never for users' code.
  bool Cancel() const;

 private:
  friend class BackgroundSelect;

  Chan<Unit> request_;
  Chan<Unit> decided_;  // Closed once a case has been chosen.
};

class BackgroundSelect {
 public:
  template <typename... Cases>
  explicit BackgroundSelect(std::in_place_t, Cases&&... cases) {
    static_assert((0 + ... + int{std::remove_cvref_t<Cases>::kIsDefault}) <= 1,
                  "multiple defaults in select");
    (selector_.Add(std::forward<Cases>(cases)), ...);
    AddCancellation();
  }

  const SelectCanceler& canceler() const { return canceler_; }

  // Once. Blocks as a select does, and returns false if it was canceled.
  bool Choose();

  // Stores what the chosen case received, runs its handler, and returns its
  // position.
  int Finish();

  // Instead of Finish: gives what was received back to its channel. Does
  // nothing unless Choose returned true.
  void Undo();

 private:
  void AddCancellation();

  Selector selector_;
  SelectCanceler canceler_;
  std::optional<Choice> choice_;
};

}  // namespace gort::internal

#endif  // GORT_INTEROP_INTERNAL_BACKGROUND_SELECT_H_
