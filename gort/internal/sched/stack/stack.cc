#include "gort/internal/sched/stack/stack.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <new>
#include <string>
#include <utility>

#include "gort/internal/base/list.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/stack/context.h"

namespace gort::internal {

// One mapping, which holds up to a batch of stacks, each above its guard.
struct StackSlab {
  using Set = uint32_t;  // A bit for each of `stacks`.

  Set all() const { return ~Set{0} >> (Stack::kBatchSize - count); }

  std::span<std::byte> mapping;
  int count = 0;

  // Under `slab_lock`. It is on its pool's list while any stack is cold.
  Set cold = 0;
  ListLinks<StackSlab> links;

  // The scavenger's alone: the stacks that it is about to cool.
  Set cooling = 0;
  StackSlab* next_cooling = nullptr;

  std::array<Stack, Stack::kBatchSize> stacks;
};

namespace {

struct Pool {
  Depot<Stack> warm;
  List<StackSlab> with_cold;  // Under `slab_lock`.
};

constexpr auto kFirstClass = static_cast<size_t>(StackClass::kSmallest);
constinit std::array<Pool, static_cast<size_t>(StackClass::kLargest) -
                               kFirstClass + 1>
    pools;

constinit SpinLock slab_lock;
constinit List<StackSlab> unmapped_slabs;  // Under `slab_lock`.

// Relaxed: only its changes matter.
constinit std::atomic<uint32_t> cooling_round = 0;

Pool& PoolOf(StackClass size_class) {
  return pools[static_cast<size_t>(size_class) - kFirstClass];
}

// Where a slab's stacks go.
//
// A parked goroutine needs a page table for its top page, and one for the guard
// region below its stack. To halve that cost, each guard lies just above the
// top of the stack before it, and both lie in the middle of one table's span.
// So a stack that is as large as that span is stretched, until the stride is a
// multiple of it: 8 MiB become 9.75. One more page, given to the guard, keeps
// the tops out of one another's TLB set.
struct Layout {
  explicit Layout(StackClass size_class) : usable(SizeOf(size_class)) {
    const size_t table_span = page / sizeof(uint64_t) * page;
    if (usable < table_span) return;
    usable += table_span - kGuardSize;
    alignment = table_span;
  }

  size_t stride() const { return page + kGuardSize + usable; }

  // A multiple of the alignment, or some kernels leave gaps between slabs,
  // which then count as a mapping each.
  size_t MappingSize(size_t count) const {
    if (alignment == 0) return count * stride();
    return (count * stride() / alignment + 2) * alignment;
  }

  std::byte* FirstGuard(std::byte* mapping) const {
    if (alignment == 0) return mapping;
    const auto address = reinterpret_cast<uintptr_t>(mapping);
    return mapping + (alignment / 2 - address) % alignment;
  }

  const size_t page = static_cast<size_t>(getpagesize());
  size_t usable;
  size_t alignment = 0;
};

[[noreturn]] void FailToReserve(StackClass size_class) {
  std::array<char, 320> text;
  std::snprintf(text.data(), text.size(),
                "out of memory: no address space for another stack of %zu "
                "bytes: lower the size with SetDefaultStackSize or "
                "GoOptions::stack_size (the limits are ulimit -v, -d and -l, "
                "vm.max_map_count and vm.overcommit_memory)",
                SizeOf(size_class));
  Fatal(text.data());
}

StackSlab& NewSlab() {
  constexpr size_t kAtOnce = 128;
  const SpinLockHolder hold(slab_lock);
  if (unmapped_slabs.empty()) {
    std::byte* pages = MapPages(kAtOnce * sizeof(StackSlab), "stacks");
    for (size_t i = 0; i < kAtOnce; ++i) {
      unmapped_slabs.PushBack(*new (pages + i * sizeof(StackSlab)) StackSlab);
    }
  }
  return *unmapped_slabs.PopFront();
}

StackSlab& MapSlab(StackClass size_class) {
  // Every P may hold a slab that it hardly uses, so one is a small share.
  const size_t share = std::min<size_t>(256 << 20, AddressSpace() / 256);
  const size_t count =
      std::clamp<size_t>(share / SizeOf(size_class), 1, Stack::kBatchSize);
  const Layout layout(size_class);
  StackSlab& slab = NewSlab();
  slab.mapping = ReserveAddressSpace(layout.MappingSize(count));
  if (slab.mapping.empty()) FailToReserve(size_class);
  slab.count = static_cast<int>(count);
  std::byte* top = layout.FirstGuard(slab.mapping.data());
  for (Stack& stack : std::span(slab.stacks).first(count)) {
    top += layout.stride();
    stack.base = top - layout.usable;
    stack.start = top;
    stack.slab = &slab;
    stack.size_class = size_class;
    AnnounceStack(stack.base, layout.usable);
  }
  return slab;
}

// Under `slab_lock`.
StackSlab::Set TakeCold(Pool& pool, StackSlab& slab) {
  if (slab.cold != 0) pool.with_cold.Remove(slab);
  return std::exchange(slab.cold, 0);
}

// Never empty.
Batch<Stack> TakeBatch(StackClass size_class) {
  Pool& pool = PoolOf(size_class);
  Batch<Stack> batch = pool.warm.Take();
  if (batch.head != nullptr) return batch;

  const ErrnoSaver saver;
  StackSlab* slab = nullptr;
  StackSlab::Set taken = 0;
  if (const SpinLockHolder hold(slab_lock); !pool.with_cold.empty()) {
    slab = pool.with_cold.PopFront();
    taken = std::exchange(slab->cold, 0);
  }
  if (slab == nullptr) {
    slab = &MapSlab(size_class);
    taken = slab->all();
  }
  for (; taken != 0; taken &= taken - 1) {
    batch.Push(slab->stacks[static_cast<size_t>(std::countr_zero(taken))]);
  }
  PrepareStacks(batch);
  return batch;
}

// Neighbours are released together, guards and all, because the kernel frees a
// page table only if one call empties it.
void ReleasePages(std::span<Stack> neighbours) {
  for (Stack& stack : neighbours) RemoveGuard(stack);
  std::byte* begin = neighbours.front().base - kGuardSize;
  madvise(begin, static_cast<size_t>(neighbours.back().start - begin),
          MADV_DONTNEED);
}

void Cool(Pool& pool, StackSlab& slab) {
  StackSlab::Set cold = std::exchange(slab.cooling, 0);
  if (const SpinLockHolder hold(slab_lock); true) cold |= TakeCold(pool, slab);
  const std::span<Stack> stacks = slab.stacks;
  if (cold == slab.all()) {
    for (Stack& stack : stacks) ForgetGuard(stack);
    // That fails if it would split a mapping, and no more are allowed.
    if (munmap(slab.mapping.data(), slab.mapping.size()) == 0) {
      const SpinLockHolder hold(slab_lock);
      unmapped_slabs.PushBack(slab);
      return;
    }
  }
  for (uint64_t rest = cold; rest != 0;) {
    const auto first = static_cast<size_t>(std::countr_zero(rest));
    const auto count = static_cast<size_t>(std::countr_one(rest >> first));
    ReleasePages(stacks.subspan(first, count));
    rest &= ~uint64_t{0} << (first + count);
  }
  const SpinLockHolder hold(slab_lock);
  slab.cold = cold;
  pool.with_cold.PushBack(slab);
}

void CoolUnused(Pool& pool) {
  StackSlab* slabs = nullptr;
  for (int64_t unused = pool.warm.CountUnused(); unused > 0;) {
    Batch<Stack> batch = pool.warm.Take();
    unused = batch.head == nullptr ? 0 : unused - batch.size;
    while (Stack* stack = batch.Pop()) {
      StackSlab& slab = *stack->slab;
      if (slab.cooling == 0) slab.next_cooling = std::exchange(slabs, &slab);
      slab.cooling |= StackSlab::Set{1} << (stack - slab.stacks.data());
    }
  }
  while (slabs != nullptr) {
    Cool(pool, *std::exchange(slabs, slabs->next_cooling));
  }
}

}  // namespace

constinit std::atomic<StackClass> default_stack_class = StackClass::kThread;

StackClass StackClassFor(int64_t bytes) {
  if (bytes <= 0 || static_cast<size_t>(bytes) > SizeOf(StackClass::kLargest)) {
    ThrowPanic(("gort: stack size " + std::to_string(bytes) +
                " is out of range: it must be positive, and at most 1 GiB")
                   .c_str());
  }
  return std::max(
      static_cast<StackClass>(std::bit_width(static_cast<uint64_t>(bytes - 1))),
      StackClass::kSmallest);
}

// The largest of which a million fit, with their guards.
void ChooseDefaultStackClass() {
  static constinit SpinLock lock;
  static constinit bool chosen = false;
  const SpinLockHolder hold(lock);
  if (std::exchange(chosen, true)) return;
  default_stack_class = StackClassFor(static_cast<int64_t>(
      std::clamp(std::bit_floor(AddressSpace() >> 21),
                 SizeOf(StackClass::kCompact), SizeOf(StackClass::kThread))));
}

StackClass SetDefaultStackClass(StackClass size_class) {
  ChooseDefaultStackClass();
  return default_stack_class.exchange(size_class);
}

StackClass MainStackClass() {
  return AddressSpace() >= 2 * SizeOf(StackClass::kLargest)
             ? StackClass::kLargest
             : StackClass::kThread;
}

Stack& StackCache::TakeSlow(StackClass size_class) {
  if (size_class != size_class_) {
    if (size_class != default_stack_class.load(std::memory_order_relaxed)) {
      return TakeStack(size_class);
    }
    Flush();
    size_class_ = size_class;
  }
  cache_.Refill(TakeBatch(size_class));
  return *cache_.Take();
}

bool StackCache::Keep(Stack& stack) {
  if (stack.size_class != size_class_) return false;
  StopUsing(stack);
  cache_.Put(stack, PoolOf(size_class_).warm);
  return true;
}

void StackCache::Flush() { cache_.Flush(PoolOf(size_class_).warm); }

void StackCache::FlushIfDue() {
  const uint32_t round = cooling_round.load(std::memory_order_relaxed);
  if (std::exchange(flushed_in_round_, round) != round) Flush();
}

Stack& TakeStack(StackClass size_class) {
  Batch<Stack> batch = TakeBatch(size_class);
  Stack& stack = *batch.Pop();
  PoolOf(size_class).warm.Put(batch);
  return stack;
}

void FreeStack(Stack& stack) {
  StopUsing(stack);
  PoolOf(stack.size_class).warm.PutOne(stack);
}

void CoolUnusedStacks() {
  for (Pool& pool : pools) CoolUnused(pool);
  cooling_round.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace gort::internal
