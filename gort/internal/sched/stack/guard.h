// Guards. No code runs on a stack that has none.
//
// From Linux 6.13, a guard is a *guard region*: marks in a page table, which
// every stack keeps. Before that it is an inaccessible *mapping*. The kernel
// limits those, so once they are spent, a stack that is about to run takes the
// guard of one that is not running.

#ifndef GORT_INTERNAL_SCHED_STACK_GUARD_H_
#define GORT_INTERNAL_SCHED_STACK_GUARD_H_

#include <atomic>

#include "gort/internal/base/free_list.h"
#include "gort/internal/sched/stack/stack.h"

namespace gort::internal {

// For stacks that were cold: commits their top pages, and gives them guard
// regions if the kernel has those.
void PrepareStacks(const Batch<Stack>& batch);

// For the stack's user, before it runs there again. Its `Context::sp` is null,
// and a full fence has followed that store.
void EnsureGuard(Stack& stack);

// From now on `stack` has a guard whenever `user.sp` is null.
inline void StartUsing(Stack& stack, const Context& user) {
  // Relaxed: only whoever holds a stack gives it a region, or takes that away.
  if (stack.guard.load(std::memory_order_relaxed) == Guard::kRegion) return;
  stack.user = &user;
  EnsureGuard(stack);
}

// The caller may go on running, but only near the stack's top.
inline void StopUsing(Stack& stack) {
  // Release: pairs with the load in `IsRunning`.
  stack.user.store(nullptr, std::memory_order_release);
}

// For a free stack.
void RemoveGuard(Stack& stack);
// The same, where the memory is about to be unmapped.
void ForgetGuard(Stack& stack);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_STACK_GUARD_H_
