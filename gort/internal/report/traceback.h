// Walking a stack, by the unwind tables, and naming its frames. Walking does
// not call malloc; for naming, see symbols.h.

#ifndef GORT_INTERNAL_REPORT_TRACEBACK_H_
#define GORT_INTERNAL_REPORT_TRACEBACK_H_

#include <unwind.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace gort::internal {

// For each frame, innermost first, an address inside its current instruction.
// Of a deep stack it keeps both ends.
class Traceback {
 public:
  static constexpr size_t kEnd = 64;

  // The caller's stack. In a signal handler, that of the interrupted code.
  void WalkOwn();
  // A stack that gort_switch left at `sp`, and that stays suspended meanwhile.
  void WalkSuspended(const void* sp);
  // For a stack of which only this is known.
  void SetInnermost(uintptr_t pc);

  std::span<const uintptr_t> pcs() const;
  // Those before the gap, if there is one.
  std::span<const uintptr_t> unbroken_pcs() const {
    return elided() == 0 ? pcs() : pcs().first(kEnd);
  }
  // How many frames are missing after the first `kEnd`.
  size_t elided() const { return depth_ - pcs().size(); }
  // Whether the walk gave up before the outermost frame.
  bool cut_short() const { return depth_ == kDeepest; }

 private:
  static constexpr size_t kDeepest = 100'000;

  static _Unwind_Reason_Code Step(_Unwind_Context* context, void* traceback);
  void Finish();

  std::array<uintptr_t, 2 * kEnd> pcs_ = {};
  size_t depth_ = 0;
  bool skip_next_ = false;
};

struct Frame {
  uintptr_t pc;
  std::string_view function;  // Demangled, or "?".
  // From the debug information. Empty, and 0, where there is none.
  std::string_view file = {};
  int line = 0;
};

// Calls `visit` once, with the frame at `pc`. Of inlined calls, that is the
// innermost that is not gort's or the standard library's.
void NameFrame(uintptr_t pc, absl::FunctionRef<void(const Frame&)> visit);

// Visits the frames that are the program's own, or with `verbose` all. An
// inlined call is a frame too, with the same `pc` as its caller.
// `created_by` is an address in the function that started the goroutine, or 0.
void NameFrames(std::span<const uintptr_t> pcs, uintptr_t created_by,
                bool verbose, absl::FunctionRef<void(const Frame&)> visit);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_REPORT_TRACEBACK_H_
