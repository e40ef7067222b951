#include "gort/internal/base/os.h"
#include "gort/internal/sched/machine.h"
#include "gort/internal/sched/stack/stack.h"

namespace gort::internal {
namespace {

constinit Note wake_up;

[[noreturn]] void RunScavenger() {
  for (;;) {
    wake_up.SleepUntil(kNever);
    CoolUnusedStacks();
  }
}

}  // namespace

void StartScavenger() { StartServiceThread(&RunScavenger, "gort-scavenger"); }

void WakeScavenger() { wake_up.Wake(); }

}  // namespace gort::internal
