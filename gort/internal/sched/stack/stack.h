// Goroutine stacks: reserved address space, with a guard below, which the
// kernel commits page by page. They are reused, and never unmapped.
//
// A free stack is warm (it may still have pages) or cold (it has none). Sysmon
// cools those that stay unused.

#ifndef GORT_INTERNAL_SCHED_STACK_STACK_H_
#define GORT_INTERNAL_SCHED_STACK_STACK_H_

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "gort/internal/base/free_list.h"

namespace gort::internal {

// The base-two logarithm of a stack's size.
enum class StackClass : uint8_t {
  kSmallest = 16,
  kDefault = 18,
  kLargest = 30,
};

constexpr size_t SizeOf(StackClass size_class) {
  return size_t{1} << static_cast<int>(size_class);
}

// Rounds up. Throws Panic if `bytes` is not positive, or over the limit.
StackClass StackClassFor(int64_t bytes);

// Relaxed everywhere: any recent value will do.
extern std::atomic<StackClass> default_stack_class;

inline constexpr size_t kGuardSize = 64 << 10;

// Kept apart from the stack itself, so that a cold stack costs no page.
struct Stack {
  static constexpr int kBatchSize = 32;

  size_t size() const { return SizeOf(size_class); }

  std::byte* base;   // The lowest usable byte.
  std::byte* start;  // Where the first frame goes.
  StackClass size_class;
  bool guarded;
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

 private:
  Stack& TakeSlow(StackClass size_class);

  StackClass size_class_ = StackClass::kDefault;
  Cache<Stack> cache_;
};

// For callers without a P.
Stack& TakeStack(StackClass size_class);
void FreeStack(Stack& stack);

// For sysmon: notes which stacks have lain unused since the last call.
void MarkUnusedStacks();
// Returns some of those stacks' pages, and whether more remain.
bool CoolUnusedStacks();

// Set when the kernel can guard no more stacks. Relaxed: the hand-over of such
// a stack orders it.
extern std::atomic<bool> any_unguarded_stack;

// The canary of a stack that has no guard: the bytes below it are still zero.
bool Overflowed(const Stack& stack);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_STACK_STACK_H_
