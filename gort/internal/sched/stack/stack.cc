#include "gort/internal/sched/stack/stack.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <new>
#include <string>

#include "gort/internal/base/fatal.h"
#include "gort/internal/base/godebug.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/valgrind.h"
#include "gort/internal/sched/stack/context.h"

namespace gort::internal {
namespace {

constexpr int kMadviseGuardInstall = 102;  // Linux 6.13.
constexpr int kMadvisePopulateWrite = 23;
constexpr int kThisProcess = -10000;  // PIDFD_SELF, Linux 6.15.
constexpr size_t kSlabSize = 8 << 20;

struct Pool {
  Depot<Stack> warm;
  Depot<Stack> cold;
  int64_t unused = 0;  // Sysmon's alone.
};

constexpr auto kFirstClass = static_cast<size_t>(StackClass::kSmallest);
constinit std::array<Pool, static_cast<size_t>(StackClass::kLargest) -
                               kFirstClass + 1>
    pools;

Pool& PoolOf(StackClass size_class) {
  return pools[static_cast<size_t>(size_class) - kFirstClass];
}

// Gives the same advice about `count` ranges, `stride` apart, in one call.
bool AdviseEach(std::byte* first, size_t size, size_t stride, size_t count,
                int advice) {
  std::array<iovec, Stack::kBatchSize> ranges{};
  for (size_t i = 0; i < count; ++i) ranges[i] = {first + i * stride, size};
  return syscall(SYS_process_madvise, kThisProcess, ranges.data(), count,
                 advice, 0) == static_cast<long>(count * size);
}

// A guard that costs no mapping.
bool InstallGuardRegion(std::byte* guard) {
  static constinit std::atomic<bool> proven = false;
  // Valgrind and gdb's gcore expect to be able to read all of a mapping.
  if (UnderValgrind() || DebugSetting("guardregions", 1) == 0) return false;
  if (madvise(guard, kGuardSize, kMadviseGuardInstall) != 0) return false;
  // Emulators accept advice that they do not follow.
  if (!proven && access(reinterpret_cast<char*>(guard), F_OK) != 0 &&
      errno == EFAULT) {
    proven = true;
  }
  return proven;
}

// A guard that costs two mappings. Stacks get half of the process's limit,
// after which only each slab's lowest, which stops a runaway recursion, has
// one.
bool ProtectGuard(std::byte* guard, bool lowest) {
  static constinit std::atomic<int> budget = 0;
  static constinit std::atomic<int> spent = 0;
  if (budget == 0) budget = MappingLimit().value_or(65530) / 4;
  const bool affordable = spent < budget + (lowest ? budget / 2 : 0);
  if (affordable && mprotect(guard, kGuardSize, PROT_NONE) == 0) {
    ++spent;
    return true;
  }
  if (!any_unguarded_stack.exchange(true)) {
    Warn(
        "stacks beyond the first %d have a canary, not a guard page: raise "
        "vm.max_map_count, or use Linux 6.13 or later",
        spent.load());
  }
  return false;
}

std::byte* AllocateDescriptors(size_t count) {
  constexpr size_t kChunk = 256 << 10;
  static constinit SpinLock lock;
  static constinit std::byte* chunk = nullptr;
  static constinit size_t left = 0;
  const SpinLockHolder hold(lock);
  if (left < count * sizeof(Stack)) {
    chunk = MapPages(kChunk, "stack descriptors");
    left = kChunk;
  }
  left -= count * sizeof(Stack);
  return chunk + left;
}

Batch<Stack> MapSlab(StackClass size_class) {
  const ErrnoSaver saver;
  const size_t size = SizeOf(size_class);
  const size_t stride = kGuardSize + size;
  const size_t count =
      std::clamp<size_t>(kSlabSize / size, 1, Stack::kBatchSize);
  std::byte* slab = MapPages(count * stride, "goroutine stacks");
  madvise(slab, count * stride, MADV_NOHUGEPAGE);
  std::byte* descriptors = AllocateDescriptors(count);
  // Two calls in place of a call and a page fault for each stack.
  const bool all_guarded =
      InstallGuardRegion(slab) &&
      AdviseEach(slab, kGuardSize, stride, count, kMadviseGuardInstall);
  if (all_guarded) {
    const auto page = static_cast<size_t>(getpagesize());
    AdviseEach(slab + stride - page, page, stride, count,
               kMadvisePopulateWrite);
  }
  Batch<Stack> batch;
  for (size_t i = 0; i < count; ++i) {
    std::byte* guard = slab + i * stride;
    AnnounceStack(guard + kGuardSize, size);
    batch.Push(*new (descriptors + i * sizeof(Stack))
                   Stack{.base = guard + kGuardSize,
                         .start = guard + stride,
                         .size_class = size_class,
                         .guarded = all_guarded || InstallGuardRegion(guard) ||
                                    ProtectGuard(guard, i == 0)});
  }
  return batch;
}

// Never empty.
Batch<Stack> TakeBatch(StackClass size_class) {
  Pool& pool = PoolOf(size_class);
  Batch<Stack> batch = pool.warm.Take();
  if (batch.head == nullptr) batch = pool.cold.Take();
  return batch.head != nullptr ? batch : MapSlab(size_class);
}

}  // namespace

constinit std::atomic<StackClass> default_stack_class = StackClass::kDefault;
constinit std::atomic<bool> any_unguarded_stack = false;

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
  cache_.Put(stack, PoolOf(size_class_).warm);
  return true;
}

void StackCache::Flush() { cache_.Flush(PoolOf(size_class_).warm); }

Stack& TakeStack(StackClass size_class) {
  Batch<Stack> batch = TakeBatch(size_class);
  Stack& stack = *batch.Pop();
  PoolOf(size_class).warm.Put(batch);
  return stack;
}

void FreeStack(Stack& stack) { PoolOf(stack.size_class).warm.PutOne(stack); }

void MarkUnusedStacks() {
  for (Pool& pool : pools) pool.unused = pool.warm.CountUnused();
}

bool CoolUnusedStacks() {
  for (Pool& pool : pools) {
    if (pool.unused <= 0) continue;
    const Batch<Stack> batch = pool.warm.Take();
    for (Stack* stack = batch.head; stack != nullptr; stack = stack->next) {
      madvise(stack->base, stack->size(), MADV_DONTNEED);
    }
    pool.cold.Put(batch);
    pool.unused = batch.head == nullptr ? 0 : pool.unused - batch.size;
    return true;
  }
  return false;
}

// Reading untouched memory commits no page.
[[gnu::no_sanitize_address]] bool Overflowed(const Stack& stack) {
  if (stack.guarded) return false;
  const auto* words = reinterpret_cast<const uint64_t*>(stack.base);
  uint64_t seen = 0;
  for (ptrdiff_t i = 1; i <= 128; ++i) seen |= words[-i];
  return seen != 0;
}

}  // namespace gort::internal
