#include <ucontext.h>

#include <cstdint>

#include "gort/internal/base/race.h"
#include "gort/internal/base/signals.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/report/report.h"
#include "gort/internal/sched/goroutine.h"

namespace gort::internal {
namespace {

// Either the guard was hit, or the stack pointer is past it and the access is
// near that: a frame jumped the guard.
bool IsOverflow(const Stack& stack, uintptr_t address, uintptr_t sp) {
  constexpr uintptr_t kFarthest = uintptr_t{1} << 32;
  const auto base = reinterpret_cast<uintptr_t>(stack.base);
  return address < base &&
         (address >= base - kGuardSize ||
          (sp < base && base - sp < kFarthest && address + kGuardSize >= sp));
}

void OnFault(int signal, siginfo_t* info, void* context,
             struct sigaction& outer) {
  const bool from_kernel = info->si_code > 0;
  const Goroutine* goroutine = ThisThread().goroutine;
  if (from_kernel && goroutine != nullptr && goroutine->stack != nullptr &&
      IsOverflow(*goroutine->stack, reinterpret_cast<uintptr_t>(info->si_addr),
                 StackPointerOf(*static_cast<ucontext_t*>(context)))) {
    RaceHideInHandler();
    ReportStackOverflow(*goroutine);
  }
  if (ForwardSignal(outer, signal, info, context)) return;
  if (!from_kernel && outer.sa_handler == SIG_IGN) return;
  RaiseWithDefaultAction(signal, info);
}

}  // namespace

void CatchStackOverflows() { InterceptSignal(SIGSEGV, &OnFault); }

}  // namespace gort::internal
