// Walking a stack by the unwind tables (traceback.cc), and naming its frames
// (symbols.cc). Neither calls malloc, so a dying thread may do both.

#ifndef GORT_INTERNAL_REPORT_TRACEBACK_H_
#define GORT_INTERNAL_REPORT_TRACEBACK_H_

#include <unwind.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace gort::internal {

// For each frame, innermost first, an address inside its current instruction.
// Of a deep stack it keeps kFramesAtEachEnd frames at both ends.
class Traceback {
 public:
  static constexpr size_t kFramesAtEachEnd = 64;

  // Walks the caller's stack. In a signal handler, it is that of the
  // interrupted code.
  void WalkOwn() { Walk(nullptr); }
  // Walks a stack that gort_switch left at `sp`, and that stays suspended
  // meanwhile; or the caller's, if `sp` is null.
  void Walk(const void* sp);
  // For a stack of which only the innermost frame is known.
  void SetInnermost(uintptr_t pc);

  std::span<const uintptr_t> pcs() const;
  // The frames before the gap, if there is one.
  std::span<const uintptr_t> unbroken_pcs() const {
    return elided() == 0 ? pcs() : pcs().first(kFramesAtEachEnd);
  }
  // How many frames are missing in the middle.
  size_t elided() const { return depth_ - pcs().size(); }
  // Whether the walk gave up because the stack seemed to have no end.
  bool endless() const { return depth_ == kDeepest; }
  // Whether the walk ended at a frame that the unwinder could not get past.
  bool cut_short() const { return cut_short_; }

 private:
  static constexpr size_t kDeepest = 100'000;

  _Unwind_Reason_Code Add(_Unwind_Context* frame);

  std::array<uintptr_t, 2 * kFramesAtEachEnd> pcs_ = {};
  size_t depth_ = 0;
  bool cut_short_ = false;
};

// Calls `fn`, and returns whether it finished. A signal handler can abandon it
// by the functions below, so it must hold no lock where that may happen, unless
// the process is dying.
bool Attempt(absl::FunctionRef<void()> fn);
// Whether the calling thread, or the code that its handler has interrupted, is
// inside Attempt.
bool InAttempt();
// For a signal handler, with its arguments. If the thread is inside Attempt,
// these leave the handler, and that call returns false. RecoverFromFault does
// so only for a bad memory access.
void AbandonAttempt(const void* context);
void RecoverFromFault(const siginfo_t& info, const void* context);

// Returns once the caller has taken and released the unwinder's locks. It may
// block, so the caller should not be pinned.
void AwaitUnwinder();

struct LoadedSegment;

// Like WithSegmentAt, but `visit` may block, and the segment's `object` is the
// path of its file even for the program itself.
void FindSegment(uintptr_t pc,
                 absl::FunctionRef<void(const LoadedSegment&)> visit);

// The strings live only as long as the call that is given the frame.
struct Frame {
  uintptr_t pc;
  std::string_view function;  // Demangled, or "?".
  // From the debug information. Empty, and 0, where there is none.
  std::string_view file = {};
  int line = 0;
};
using FrameVisitor = absl::FunctionRef<void(const Frame&)>;

// Calls `visit` once, with the frame at `pc`. Of inlined calls, that is the
// innermost that is not gort's or the standard library's.
void NameFrame(uintptr_t pc, FrameVisitor visit);

// Visits the frames that are the program's own, or with `verbose` all. An
// inlined call is a frame too, with the same `pc` as its caller.
// `created_by` is an address in the function that started the goroutine, or 0.
void NameFrames(std::span<const uintptr_t> pcs, uintptr_t created_by,
                bool verbose, FrameVisitor visit);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_REPORT_TRACEBACK_H_
