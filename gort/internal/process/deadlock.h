// The verdict that nothing can ever run again.

#ifndef GORT_INTERNAL_PROCESS_DEADLOCK_H_
#define GORT_INTERNAL_PROCESS_DEADLOCK_H_

#include "gort/internal/base/arch.h"

namespace gort::internal {

// For sysmon: ends the process if it is deadlocked, under Main.
void CheckForDeadlock();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_PROCESS_DEADLOCK_H_
