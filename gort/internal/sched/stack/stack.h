// Goroutine stacks: reserved address space, with a guard below, which the
// kernel commits page by page. They are mapped a slab at a time.
//
// A free stack is warm (it may have pages, and is in a P's cache or a shared
// depot) or cold (it has none, and is back in its slab). The scavenger cools
// those that stay unused, and unmaps a slab whose stacks are all cold.

#ifndef GORT_INTERNAL_SCHED_STACK_STACK_H_
#define GORT_INTERNAL_SCHED_STACK_STACK_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "gort/internal/base/list.h"

namespace gort::internal {

struct Context;
struct StackSlab;

// The base-two logarithm of a stack's size.
enum class StackClass : uint8_t {
  kSmallest = 16,
  kCompact = 18,  // The default where address space is short.
  kThread = 23,   // The default elsewhere: as much as a thread usually gets.
  kLargest = 30,
};

constexpr size_t SizeOf(StackClass size_class) {
  return size_t{1} << static_cast<int>(size_class);
}

// Rounds up. Throws Panic if `bytes` is not positive, or over the limit.
StackClass StackClassFor(int64_t bytes);

// Fits the default to the process's address space, unless the program has set
// one. Called when the runtime starts.
void ChooseDefaultStackClass();
// Returns the previous one.
StackClass SetDefaultStackClass(StackClass size_class);
// Relaxed everywhere: any recent value will do.
extern std::atomic<StackClass> default_stack_class;

// For goroutine 1.
StackClass MainStackClass();

// The least that lies between a stack and the one below it.
inline constexpr size_t kGuardSize = 256 << 10;

// What makes the bytes below a stack fault; see guard.h.
enum class Guard : uint8_t { kNone, kRegion, kMapping };

// Kept apart from the stack itself, so that a cold stack costs no page. Never
// freed, so a stale pointer to one can be read safely.
struct Stack {
  static constexpr int kBatchSize = 32;

  // At least the size of its class.
  std::span<std::byte> bytes() const { return {base, start}; }

  std::byte* base = nullptr;   // The lowest usable byte.
  std::byte* start = nullptr;  // Where the first frame goes.
  StackSlab* slab = nullptr;
  StackClass size_class = StackClass::kThread;

  // These three are guard.cc's.
  std::atomic<Guard> guard = Guard::kNone;
  uint32_t guard_index = 0;
  std::atomic<const Context*> user = nullptr;

  Stack* next = nullptr;
  BatchLinks<Stack> batch = {};
};

// A P's stacks, all of one class.
class StackCache {
 public:
  Stack& Take(StackClass size_class) {
    Stack* stack = size_class == size_class_ ? cache_.Take() : nullptr;
    return stack != nullptr ? *stack : TakeSlow(size_class);
  }

  // Returns false if the stack is of another class. Otherwise only this P can
  // take it, so the caller may still be running on it.
  bool Keep(Stack& stack);

  void Flush();
  // Flushes once for each CoolUnusedStacks, so that a P which is never idle
  // does not hoard stacks that it no longer needs.
  void FlushIfDue();

 private:
  Stack& TakeSlow(StackClass size_class);

  StackClass size_class_ = StackClass::kThread;
  uint32_t flushed_in_round_ = 0;
  Cache<Stack> cache_;
};

// For callers without a P.
Stack& TakeStack(StackClass size_class);
void FreeStack(Stack& stack);

// For the scavenger: returns the memory of the free stacks that nobody has
// needed since the last call.
void CoolUnusedStacks();

// Guards. No code runs on a stack that has none.
//
// From Linux 6.13, a guard is a *guard region*: marks in a page table, which
// every stack keeps. Before that it is an inaccessible *mapping*. The kernel
// limits those, so once they are spent, a stack that is about to run takes the
// guard of one that is not running.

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

// Address space for stacks, under whatever limits the process has. Nothing here
// allocates.

// Roughly how many bytes the process may reserve, as of the first call.
size_t AddressSpace();

// Writable memory that costs nothing until it is touched, even after mlockall.
// Empty if the kernel refuses.
std::span<std::byte> ReserveAddressSpace(size_t size);

// The thread that gives the memory of unused free stacks back to the kernel. It
// is not sysmon's job because it takes long.

void StartScavenger();

// Has it do one round. Sysmon calls this about once a second.
void WakeScavenger();

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_STACK_STACK_H_
