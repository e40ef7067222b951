#include "gort/internal/report/overflow.h"

#include <ucontext.h>

#include <cstdint>

#include "gort/internal/base/race.h"
#include "gort/internal/base/signals.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/goroutine.h"

namespace gort::internal {
namespace {

struct sigaction outer_fault_action;

// Either the guard was hit, or the stack pointer is past it and the access is
// near that: a frame jumped the guard.
bool IsOverflow(const Stack& stack, uintptr_t address, uintptr_t sp) {
  constexpr uintptr_t kFarthest = uintptr_t{1} << 32;
  const auto base = reinterpret_cast<uintptr_t>(stack.base);
  return address < base &&
         (address >= base - kGuardSize ||
          (sp < base && base - sp < kFarthest && address + kGuardSize >= sp));
}

void OnFault(int signal, siginfo_t* info, void* context) {
  const bool from_kernel = info->si_code > 0;
  const Goroutine* goroutine = ThisThread().goroutine;
  if (from_kernel && goroutine != nullptr && goroutine->stack != nullptr &&
      IsOverflow(*goroutine->stack, reinterpret_cast<uintptr_t>(info->si_addr),
                 StackPointerOf(*static_cast<ucontext_t*>(context)))) {
    RaceHideInHandler();
    ReportStackOverflow(*goroutine);
  }
  if (ForwardSignal(outer_fault_action, signal, info, context)) return;
  if (!from_kernel && outer_fault_action.sa_handler == SIG_IGN) return;
  // A fault repeats when the handler returns.
  std::signal(signal, SIG_DFL);
  if (!from_kernel) std::raise(signal);
}

}  // namespace

void CatchStackOverflows() {
  InterceptSignal(SIGSEGV, &OnFault, outer_fault_action);
}

}  // namespace gort::internal
