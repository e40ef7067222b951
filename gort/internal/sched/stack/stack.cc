// The life of a stack.
//
// Stacks are mapped a *slab* at a time: up to 32 of one class, each above its
// guard. A free stack is *warm* or *cold*. A warm one may have pages, and lies
// in a P's cache or in its class's pool. A cold one has none, and is back in
// its slab. A warm stack that goes unused for a second is cooled, and a slab
// whose stacks are all cold is unmapped.
//
// No code runs on a stack that has no guard. From Linux 6.13 a guard is a
// *region*: marks in a page table, which cost next to nothing. Before that it
// is an inaccessible *mapping*, and the kernel limits those: see MappedGuards.
//
// Pinned code takes stacks, so nothing here calls malloc.

#include "gort/internal/sched/stack/stack.h"

#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <string>
#include <utility>

#include "gort/internal/base/environment.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/goroutine.h"

namespace gort::internal {

struct StackSlab {
  using Set = uint32_t;  // A bit for each of `stacks`.

  std::span<std::byte> mapping;
  Set all = 0;  // Those that fit in the mapping.

  // Under `slab_lock`. The slab is on its pool's list while any stack is cold.
  Set cold = 0;
  ListLinks<StackSlab> links;

  // The spawner's alone: the stacks that it is going to cool.
  Set marked = 0;
  StackSlab* next_marked = nullptr;

  std::array<Stack, Stack::kBatchSize> stacks;
};

namespace {

size_t PageSize() { return static_cast<size_t>(getpagesize()); }

// Limits on the address space.

void* MapInaccessible(size_t size) {
  return mmap(nullptr, size, PROT_NONE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

size_t Limit(int resource) {
  rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

// This limit binds only an unprivileged process that has called mlockall. Only
// then is a larger mapping refused with EAGAIN.
size_t LockedMemoryLimit() {
  const size_t limit = Limit(RLIMIT_MEMLOCK);
  if (limit == SIZE_MAX) return limit;
  void* probe = MapInaccessible(limit + PageSize());
  if (probe == MAP_FAILED) return errno == EAGAIN ? limit : SIZE_MAX;
  munmap(probe, limit + PageSize());
  return SIZE_MAX;
}

// Under strict overcommit, a reservation counts as memory.
size_t CommitLimit() {
  struct sysinfo memory = {};
  const bool strict = ReadKernelNumber("/proc/sys/vm/overcommit_memory") == 2;
  if (!strict || sysinfo(&memory) != 0) return SIZE_MAX;
  return (memory.totalram / 2 + memory.totalswap) * memory.mem_unit;
}

// Guards.

// Older headers lack these.
constexpr int kMadvisePopulateWrite = 23;
constexpr int kMadviseGuardInstall = 102;  // Linux 6.13.
constexpr int kMadviseGuardRemove = 103;
constexpr int kThisProcess = -10000;  // PIDFD_SELF, Linux 6.15.

std::byte* GuardOf(const Stack& stack) { return stack.base - kGuardSize; }

// The guards that are mappings. Each splits its slab's mapping, and so takes
// two of the vm.max_map_count that the process may have. Guards get three
// quarters of those, less what the runtime's threads need, but at least half.
// Once that budget is spent, a stack that is about to run takes the guard of
// one that is not running, which costs two system calls.
//
// Taking a guard races with its stack's user, who may be about to run:
//
//   user:  `user` = itself, or `user->sp` = null;  fence;  read `guard`
//   taker: `guard` = kNone;                        fence;  read `user`, `sp`
//
// At least one sees the other's store. If the taker does, it puts `guard` back.
// If the user does, it waits for the lock, and then gets a guard anew.
class MappedGuards {
 public:
  void Give(Stack& stack) {
    const ErrnoSaver saver;
    const SpinLockHolder hold(lock_);
    if (stack.guard != Guard::kNone) return;
    if (guarded_.empty()) {
      const auto limit = ReadKernelNumber("/proc/sys/vm/max_map_count");
      limit_ = static_cast<size_t>(limit.value_or(65530));
      guarded_.Resize(std::min<size_t>(limit_ / 2, 1 << 20), "stack guards");
      ceiling_ = guarded_.size();
    }
    GetBelowBudget();
    while (count_ == guarded_.size() ||
           mprotect(GuardOf(stack), kGuardSize, PROT_NONE) != 0) {
      // The program has used the rest of the mappings, so leave it some more.
      ceiling_ = count_ / 2;
      if (!GetBelowBudget()) {
        Fatal(
            "out of memory: no mapping is left for a stack's guard: raise "
            "vm.max_map_count");
      }
    }
    stack.guard_index = count_;
    guarded_[count_++] = &stack;
    stack.guard = Guard::kMapping;
  }

  // For a free stack. Without `unprotect`, it is about to be unmapped.
  void Remove(Stack& stack, bool unprotect) {
    const SpinLockHolder hold(lock_);
    if (stack.guard.exchange(Guard::kNone) == Guard::kMapping) {
      Unlist(stack, unprotect);
    }
  }

  void LeaveRoomForThread() {
    const SpinLockHolder hold(lock_);
    ++threads_;
    if (!guarded_.empty()) GetBelowBudget();
  }

 private:
  void Unlist(const Stack& stack, bool unprotect) {
    if (unprotect) mprotect(GuardOf(stack), kGuardSize, PROT_READ | PROT_WRITE);
    Stack* last = guarded_[--count_];
    last->guard_index = stack.guard_index;
    guarded_[stack.guard_index] = last;
  }

  // Goes as far as the running goroutines allow. Returns whether it took any
  // guard. A thread needs up to four mappings, as many as two guards.
  bool GetBelowBudget() {
    const size_t budget = limit_ * 3 / 8 - std::min(2 * threads_, limit_ / 8);
    const uint32_t before = count_;
    while (count_ >= std::min(budget, ceiling_) && TakeOne()) {
    }
    return count_ < before;
  }

  // Starts at random: where goroutines run in turn, the oldest guard is the
  // very next to be needed. Returns false if all the guarded stacks are
  // running.
  bool TakeOne() {
    if (!std::exchange(moving_, true)) {
      ResumptionBarrier::CheckGuards();
      Warn(
          "%u goroutines have used up the mappings for stack guards, so "
          "switches will be much slower: raise vm.max_map_count (now %zu) to 3 "
          "for each goroutine, or use Linux 6.13 or later",
          count_, limit_);
    }
    random_ = random_ * 1664525 + 1013904223;
    for (uint32_t i = 0; i < count_; ++i) {
      Stack& stack = *guarded_[((random_ >> 8) + i) % count_];
      stack.guard = Guard::kNone;
      const Context* user = stack.user;
      if (user == nullptr || user->sp != nullptr) {
        Unlist(stack, /*unprotect=*/true);
        return true;
      }
      stack.guard = Guard::kMapping;
    }
    return false;
  }

  SpinLock lock_;  // Guards all the rest, and each `Stack::guard_index`.
  MappedArray<Stack*> guarded_;  // Each is at its `guard_index`.
  uint32_t count_ = 0;
  size_t limit_ = 0;    // vm.max_map_count.
  size_t ceiling_ = 0;  // On the budget. Lowered when the kernel refuses.
  size_t threads_ = 0;
  uint32_t random_ = 0;
  bool moving_ = false;  // Whether any guard has been taken from its stack.
};

constinit MappedGuards mapped_guards;

// Returns false if the kernel has no guard regions, or they may not be used.
bool InstallRegion(const Stack& stack) {
  static constinit std::atomic<bool> proven = false;
  // Valgrind and gdb's gcore expect to be able to read all of a mapping.
  if (UnderValgrind() || DebugSetting("guardregions", 1) == 0) return false;
  if (madvise(GuardOf(stack), kGuardSize, kMadviseGuardInstall) != 0) {
    return false;
  }
  // Emulators accept advice that they do not follow, so see it fault once.
  const auto* guard = reinterpret_cast<const char*>(GuardOf(stack));
  if (!proven && access(guard, F_OK) != 0 && errno == EFAULT) proven = true;
  return proven;
}

// Gives the same advice about the `size` bytes below each stack's `end`, in one
// system call. Returns whether the kernel took it all.
bool AdviseEach(const Batch<Stack>& batch, std::byte* Stack::* end, size_t size,
                int advice) {
  std::array<iovec, Stack::kBatchSize> ranges{};
  size_t count = 0;
  for (const Stack* stack = batch.head; stack != nullptr; stack = stack->next) {
    ranges[count++] = {stack->*end - size, size};
  }
  return syscall(SYS_process_madvise, kThisProcess, ranges.data(), count,
                 advice, 0) == static_cast<long>(count * size);
}

// Gives cold stacks their guard regions, if the kernel has those, and their top
// pages. That takes three calls, where each stack would take a call and a
// fault.
void WarmUp(const Batch<Stack>& batch) {
  const bool regions = InstallRegion(*batch.head);
  const bool all_guarded =
      regions &&
      AdviseEach(batch, &Stack::base, kGuardSize, kMadviseGuardInstall);
  for (Stack* stack = batch.head; stack != nullptr; stack = stack->next) {
    if (all_guarded || (regions && InstallRegion(*stack))) {
      stack->guard = Guard::kRegion;
    }
  }
  if (all_guarded) {
    AdviseEach(batch, &Stack::start, PageSize(), kMadvisePopulateWrite);
  } else {
    // When a mapped guard leaves, the pieces of its slab join again only if the
    // slab had a page before it was first split.
    *static_cast<volatile std::byte*>(batch.head->start - 1) = {};
  }
}

// Slabs and pools.

// The free stacks of one class.
struct Pool {
  Depot<Stack> warm;
  // The rest is under `slab_lock`.
  List<StackSlab> with_cold;
  size_t slabs = 0;            // How many are mapped.
  std::span<std::byte> spare;  // Mapped, for the next few slabs.
};

constexpr auto kFirstClass = static_cast<size_t>(StackClass::kSmallest);
constexpr auto kLastClass = static_cast<size_t>(StackClass::kLargest);
constinit std::array<Pool, kLastClass - kFirstClass + 1> pools;

constinit SpinLock slab_lock;
constinit List<StackSlab> unmapped_slabs;     // Under `slab_lock`.
constinit StackSlab* marked_slabs = nullptr;  // The spawner's alone.

// Counts the calls of MarkUnusedStacks. Relaxed: only its changes matter.
constinit std::atomic<uint32_t> marking_round = 0;

Pool& PoolOf(StackClass size_class) {
  return pools[static_cast<size_t>(size_class) - kFirstClass];
}

// Returns `size` bytes for a slab, or nothing if the kernel refuses. To map
// memory stalls the page faults of every other thread, so a pool that is
// growing maps up to 16 slabs at once: a quarter more than it has, within a
// small share of the address space. Under `slab_lock`.
std::span<std::byte> TakeAddressSpace(Pool& pool, size_t size) {
  if (pool.spare.empty()) {
    const size_t slabs = std::min(pool.slabs / 4, AddressSpace() / 256 / size);
    pool.spare = ReserveAddressSpace(std::clamp<size_t>(slabs, 1, 16) * size);
    if (pool.spare.empty()) return {};
  }
  ++pool.slabs;
  return std::exchange(pool.spare, pool.spare.subspan(size)).first(size);
}

// A parked goroutine needs a page table for its top page, and one for the guard
// region below its stack. To halve that cost, each guard lies just above the
// top of the stack before it, and both lie in the middle of one table's span.
// So a stack that is as large as that span is stretched, until the distance
// between stacks is a multiple of it: 8 MiB become 9.75. One more page, given
// to the guard, keeps the stacks' tops out of one another's set in the TLB.
//
// Under `slab_lock`. Returns null if the kernel refuses.
StackSlab* MapSlab(StackClass size_class) {
  // Every P may hold a slab that it hardly uses, so one is a small share.
  const size_t share = std::min<size_t>(256 << 20, AddressSpace() / 256);
  const size_t count =
      std::clamp<size_t>(share / SizeOf(size_class), 1, Stack::kBatchSize);
  const size_t table_span = PageSize() / sizeof(uint64_t) * PageSize();
  const bool stretched = SizeOf(size_class) >= table_span;
  const size_t usable =
      SizeOf(size_class) + (stretched ? table_span - kGuardSize : 0);
  const size_t stride = PageSize() + kGuardSize + usable;
  // Some kernels align large mappings. Unless the size is a multiple too, they
  // leave gaps between slabs, which then count as a mapping each.
  const size_t size = stretched ? (count * stride / table_span + 2) * table_span
                                : count * stride;
  const std::span mapping = TakeAddressSpace(PoolOf(size_class), size);
  if (mapping.empty()) return nullptr;

  if (unmapped_slabs.empty()) {
    using Many = std::array<StackSlab, 128>;
    for (StackSlab& slab : *new (MapPages(sizeof(Many), "stacks")) Many) {
      unmapped_slabs.PushBack(slab);
    }
  }
  StackSlab& slab = *unmapped_slabs.PopFront();
  slab.mapping = mapping;
  slab.cold = slab.all = ~StackSlab::Set{0} >> (Stack::kBatchSize - count);
  std::byte* top = mapping.data();
  if (stretched) {
    top += (table_span / 2 - reinterpret_cast<uintptr_t>(top)) % table_span;
  }
  for (Stack& stack : std::span(slab.stacks).first(count)) {
    stack.start = top += stride;
    stack.base = top - usable;
    stack.slab = &slab;
    stack.size_class = size_class;
    AnnounceStack(stack.base, usable);
  }
  return &slab;
}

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

// Takes warm stacks if there are any, then cold ones, and then new ones. The
// result is never empty.
Batch<Stack> TakeBatch(StackClass size_class) {
  Pool& pool = PoolOf(size_class);
  Batch<Stack> batch = pool.warm.Take();
  if (batch.head != nullptr) return batch;

  const ErrnoSaver saver;
  if (const SpinLockHolder hold(slab_lock); true) {
    StackSlab* slab = pool.with_cold.PopFront();
    if (slab == nullptr) slab = MapSlab(size_class);
    for (; slab != nullptr && slab->cold != 0; slab->cold &= slab->cold - 1) {
      batch.Push(
          slab->stacks[static_cast<size_t>(std::countr_zero(slab->cold))]);
    }
  }
  if (batch.head == nullptr) FailToReserve(size_class);
  WarmUp(batch);
  return batch;
}

// The last user of a free stack may go on running, but only near the top.
Stack& StopUsing(Stack& stack) {
  // Release: pairs with the load in `MappedGuards::TakeOne`.
  stack.user.store(nullptr, std::memory_order_release);
  return stack;
}

// Neighbours are released together, guards and all, because the kernel frees a
// page table only if one call empties it.
void ReleasePages(std::span<Stack> neighbours) {
  for (Stack& stack : neighbours) {
    if (stack.guard == Guard::kRegion) {
      madvise(GuardOf(stack), kGuardSize, kMadviseGuardRemove);
    }
    mapped_guards.Remove(stack, /*unprotect=*/true);
  }
  const std::span range(GuardOf(neighbours.front()), neighbours.back().start);
  madvise(range.data(), range.size(), MADV_DONTNEED);
}

}  // namespace

size_t AddressSpace() {
  static constinit std::atomic<size_t> known = 0;
  if (known != 0) return known;
  const ErrnoSaver saver;
  // AT_RANDOM points into the first thread's stack, which is at the top. That
  // shows a kernel with 39-bit addresses, or an emulator's small range.
  return known =
             std::min({std::bit_ceil(getauxval(AT_RANDOM)), Limit(RLIMIT_AS),
                       Limit(RLIMIT_DATA), LockedMemoryLimit(), CommitLimit()});
}

// After mlockall, the kernel fills a mapping as soon as it is writable, unless
// it has been told to lock the pages one by one, as they are touched.
std::span<std::byte> ReserveAddressSpace(size_t size) {
  void* begin = MapInaccessible(size);
  if (begin == MAP_FAILED) return {};
  const bool locked =
      madvise(begin, size, MADV_DONTNEED) != 0 && errno == EINVAL;
  if (locked) mlock2(begin, size, MLOCK_ONFAULT);
  madvise(begin, size, MADV_NOHUGEPAGE);
  if (mprotect(begin, size, PROT_READ | PROT_WRITE) != 0) {
    munmap(begin, size);
    return {};
  }
  return {static_cast<std::byte*>(begin), size};
}

constinit std::atomic<StackClass> default_stack_class = StackClass::kThread;

StackClass StackClassFor(int64_t bytes) {
  if (bytes <= 0 || static_cast<size_t>(bytes) > SizeOf(StackClass::kLargest)) {
    ThrowPanic(("gort: stack size " + std::to_string(bytes) +
                " is out of range: it must be positive, and at most 1 GiB")
                   .c_str());
  }
  const auto log = std::bit_width(static_cast<uint64_t>(bytes - 1));
  return std::max(static_cast<StackClass>(log), StackClass::kSmallest);
}

// Chooses the largest class of which a million stacks fit, with their guards.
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
  ChooseDefaultStackClass();  // So that a later start does not choose.
  return default_stack_class.exchange(size_class);
}

StackClass MainStackClass() {
  const bool fits = AddressSpace() >= 2 * SizeOf(StackClass::kLargest);
  return fits ? StackClass::kLargest : StackClass::kThread;
}

// The cache follows the default class. A stack of any other bypasses it.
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
  cache_.Put(StopUsing(stack), PoolOf(size_class_).warm);
  return true;
}

void StackCache::Flush() { cache_.Flush(PoolOf(size_class_).warm); }

void StackCache::FlushIfDue() {
  const uint32_t round = marking_round.load(std::memory_order_relaxed);
  if (std::exchange(flushed_in_round_, round) != round) Flush();
}

Stack& TakeStack(StackClass size_class) {
  Batch<Stack> batch = TakeBatch(size_class);
  Stack& stack = *batch.Pop();
  PoolOf(size_class).warm.Put(batch);
  return stack;
}

void FreeStack(Stack& stack) {
  StopUsing(stack).next = nullptr;
  PoolOf(stack.size_class).warm.Put({.head = &stack, .size = 1});
}

void EnsureGuard(Stack& stack) {
  if (stack.guard == Guard::kNone) mapped_guards.Give(stack);
}

void LeaveMappingsForThread() { mapped_guards.LeaveRoomForThread(); }

void MarkUnusedStacks() {
  for (Pool& pool : pools) {
    for (int64_t unused = pool.warm.CountUnused(); unused > 0;) {
      Batch<Stack> batch = pool.warm.Take();
      unused = batch.head == nullptr ? 0 : unused - batch.size;
      while (Stack* stack = batch.Pop()) {
        StackSlab& slab = *stack->slab;
        if (slab.marked == 0) {
          slab.next_marked = std::exchange(marked_slabs, &slab);
        }
        slab.marked |= StackSlab::Set{1} << (stack - slab.stacks.data());
      }
    }
  }
  marking_round.fetch_add(1, std::memory_order_relaxed);
}

bool CoolOneSlab() {
  if (marked_slabs == nullptr) return false;
  StackSlab& slab = *std::exchange(marked_slabs, marked_slabs->next_marked);
  const std::span<Stack> stacks = slab.stacks;
  Pool& pool = PoolOf(stacks.front().size_class);
  // The stacks that were cold already are taken too, to be released with their
  // neighbours.
  StackSlab::Set cold = std::exchange(slab.marked, 0);
  if (const SpinLockHolder hold(slab_lock); slab.cold != 0) {
    pool.with_cold.Remove(slab);
    cold |= std::exchange(slab.cold, 0);
  }
  if (cold == slab.all) {
    for (Stack& each : stacks) mapped_guards.Remove(each, /*unprotect=*/false);
    // This fails if it would split a mapping when no more are allowed.
    if (munmap(slab.mapping.data(), slab.mapping.size()) == 0) {
      const SpinLockHolder hold(slab_lock);
      --pool.slabs;
      unmapped_slabs.PushBack(slab);
      return true;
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
  return true;
}

}  // namespace gort::internal
