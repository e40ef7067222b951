// The C++ runtime's unwinder does the walking. It was written for a thread that
// unwinds its own, well-formed stack, so a dump has to allow for two things.
//
// It faults. Where a return address has no unwind table, the unwinder reads the
// code there, to see whether that is a signal's trampoline. The address may be
// the dummy at the bottom of a fiber, or lie in a library that has been
// unloaded, and no callback sees it first. So each walk is an Attempt, which
// the handler of the fault leaves by siglongjmp. The unwinder holds no lock at
// that point, and the frames so far are kept.
//
// It locks. Once any tables have been registered at run time, as a JIT and
// every static program do, libgcc takes one mutex for each lookup. A goroutine
// may be paused while it holds that, and then needs a P to release it, but a
// dump holds up every P. So a dump first counts itself in `stack_walkers`,
// after which no thread is paused, and then calls AwaitUnwinder. If a thread
// was paused before, with the lock, that call blocks. Sysmon then hands the
// caller's P on, as for any blocked goroutine, and in time that thread gets it
// and unlocks.

#include "gort/internal/report/traceback.h"

#include <pthread.h>
#include <ucontext.h>

#include <algorithm>
#include <atomic>
#include <csetjmp>
#include <utility>

#include "gort/internal/base/race.h"
#include "gort/internal/sched/stack/context.h"

namespace gort::internal {
namespace {

// Where this thread's innermost Attempt goes on if it is abandoned.
[[gnu::tls_model("initial-exec")]] constinit thread_local sigjmp_buf* way_out =
    nullptr;

// Set if a dying process has waited in vain for the unwinder's lock. Each later
// walk would wait as long.
constinit std::atomic<bool> unwinder_is_stuck = false;

}  // namespace

bool Attempt(absl::FunctionRef<void()> fn) {
  const RaceHidden hidden;
  sigjmp_buf here;
  sigjmp_buf* const outer = way_out;
  // Saving the mask would take a system call, so the handler restores it.
  if (sigsetjmp(here, /*savemask=*/0) != 0) {
    way_out = outer;
    return false;
  }
  way_out = &here;
  fn();
  way_out = outer;
  return true;
}

bool InAttempt() { return way_out != nullptr; }

void AbandonAttempt(const void* context) {
  if (!InAttempt()) return;
  // TSan lifts the hiding for a handler, and restores it only on a return.
  if (kRaceDetector) RaceHideInHandler(), --ThisThread().race_depth;
  pthread_sigmask(SIG_SETMASK,
                  &static_cast<const ucontext_t*>(context)->uc_sigmask,
                  nullptr);
  siglongjmp(*way_out, 1);
}

void RecoverFromFault(const siginfo_t& info, const void* context) {
  // The code is positive only if the kernel, not some process, sent the signal.
  if (info.si_code > 0) AbandonAttempt(context);
}

// The shortest walk takes every lock that a long one does.
void AwaitUnwinder() {
  const auto stop = [](_Unwind_Context*, void*) { return _URC_END_OF_STACK; };
  if (!unwinder_is_stuck && !Attempt([&] { _Unwind_Backtrace(stop, nullptr); }))
    unwinder_is_stuck = true;
}

_Unwind_Reason_Code Traceback::Add(_Unwind_Context* frame) {
  int interrupted = 0;
  const uintptr_t pc = _Unwind_GetIPInfo(frame, &interrupted);
  if (pc == 0) return _URC_END_OF_STACK;
  if (interrupted != 0) depth_ = 0;  // The frames so far were a handler's.
  // The second half of the array is a ring, which keeps the outermost frames.
  const size_t index = depth_ < kFramesAtEachEnd
                           ? depth_
                           : kFramesAtEachEnd + depth_ % kFramesAtEachEnd;
  // A return address may belong to the next line, or the next function.
  pcs_[index] = interrupted != 0 ? pc : pc - 1;
  ++depth_;
  return endless() ? _URC_END_OF_STACK : _URC_NO_REASON;
}

void Traceback::Walk(const void* sp) {
  depth_ = 0;
  // The first frame is the walk's own.
  auto add = [this, first = true](_Unwind_Context* frame) mutable {
    return std::exchange(first, false) ? _URC_NO_REASON : Add(frame);
  };
  const _Unwind_Trace_Fn step = [](_Unwind_Context* frame, void* closure) {
    return (*static_cast<decltype(add)*>(closure))(frame);
  };
  const RaceHidden hidden;
  cut_short_ = unwinder_is_stuck || !Attempt([&] {
                 if (sp != nullptr)
                   return gort_unwind_suspended(step, &add, sp);
                 _Unwind_Backtrace(step, &add);
               });
  if (elided() == 0) return;
  const std::span<uintptr_t> ring = std::span(pcs_).subspan(kFramesAtEachEnd);
  std::ranges::rotate(ring, ring.subspan(depth_ % ring.size()).begin());
}

void Traceback::SetInnermost(uintptr_t pc) {
  pcs_[0] = pc;
  depth_ = 1;
}

std::span<const uintptr_t> Traceback::pcs() const {
  return std::span(pcs_).first(std::min(depth_, pcs_.size()));
}

}  // namespace gort::internal
