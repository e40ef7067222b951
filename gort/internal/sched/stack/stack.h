// Goroutine stacks. A stack is reserved address space, which the kernel commits
// page by page as it is touched, with a *guard* below it that faults. stack.cc
// explains how stacks are mapped, guarded, reused and given back.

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

// Rounds up. Throws Panic if `bytes` is not positive, or is over the limit.
StackClass StackClassFor(int64_t bytes);

// Every access is relaxed: any recent value will do.
extern std::atomic<StackClass> default_stack_class;
// At start-up. Fits the default to the process's address space, unless the
// program has set one.
void ChooseDefaultStackClass();
// Returns the previous default.
StackClass SetDefaultStackClass(StackClass size_class);
// The class of goroutine 1's stack.
StackClass MainStackClass();

// The least that lies between a stack and the one below it.
inline constexpr size_t kGuardSize = 256 << 10;

// What makes the bytes below a stack fault.
enum class Guard : uint8_t { kNone, kRegion, kMapping };

// The description of a stack. It is kept apart from the stack's memory, so that
// a free stack need have no page. It is never freed, so a stale pointer to one
// can be read safely.
struct Stack {
  static constexpr int kBatchSize = 32;

  // At least the size of its class.
  std::span<std::byte> bytes() const { return {base, start}; }

  std::byte* base = nullptr;   // The lowest usable byte.
  std::byte* start = nullptr;  // Where the first frame goes.
  StackSlab* slab = nullptr;
  StackClass size_class = StackClass::kThread;

  // These three are explained at MappedGuards, in stack.cc.
  std::atomic<Guard> guard = Guard::kNone;
  uint32_t guard_index = 0;
  std::atomic<const Context*> user = nullptr;

  // For the lists of free stacks.
  Stack* next = nullptr;
  BatchLinks<Stack> batch = {};
};

// A P's free stacks, which are all of one class.
class StackCache {
 public:
  Stack& Take(StackClass size_class) {
    Stack* stack = size_class == size_class_ ? cache_.Take() : nullptr;
    return stack != nullptr ? *stack : TakeSlow(size_class);
  }

  // Returns false if the stack is of another class. Otherwise only this P can
  // take it, so the caller may still be running on it.
  bool Keep(Stack& stack);

  // Moves the stacks to the pool that all Ps share.
  void Flush();
  // Flushes once after each MarkUnusedStacks, so that a P which is never idle
  // does not hoard stacks that it no longer needs.
  void FlushIfDue();

 private:
  Stack& TakeSlow(StackClass size_class);

  StackClass size_class_ = StackClass::kThread;
  uint32_t flushed_in_round_ = 0;
  Cache<Stack> cache_;
};

// For callers that have no P.
Stack& TakeStack(StackClass size_class);
void FreeStack(Stack& stack);

// For the stack's user, before it runs there again. Its `Context::sp` is null,
// and a full fence has followed that store.
void EnsureGuard(Stack& stack);

// From now until the stack is freed, it has a guard whenever `user.sp` is null.
inline void StartUsing(Stack& stack, const Context& user) {
  // Relaxed: only whoever holds a stack gives it a region, or takes that away.
  if (stack.guard.load(std::memory_order_relaxed) == Guard::kRegion) return;
  stack.user = &user;
  EnsureGuard(stack);
}

// These three are for the spawner, the thread that makes Ms.
//
// Called about once a second, this marks the free stacks that nobody has needed
// since the last call.
void MarkUnusedStacks();
// Gives the memory of a few marked stacks back to the kernel. Returns false if
// none were left. It is brief, so that new Ms are not held up.
bool CoolOneSlab();
// Keeps guards from using the mappings that one more thread needs.
void LeaveMappingsForThread();

// Roughly how many bytes the process may reserve, as of the first call.
size_t AddressSpace();

// Writable memory that costs nothing until it is touched, even after mlockall.
// Empty if the kernel refuses.
std::span<std::byte> ReserveAddressSpace(size_t size);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_STACK_STACK_H_
