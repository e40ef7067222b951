#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "gort/internal/base/environment.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/spin_lock.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/stack/context.h"
#include "gort/internal/sched/stack/stack.h"

namespace gort::internal {
namespace {

constexpr int kMadvisePopulateWrite = 23;
constexpr int kMadviseGuardInstall = 102;  // Linux 6.13.
constexpr int kMadviseGuardRemove = 103;
constexpr int kThisProcess = -10000;  // PIDFD_SELF, Linux 6.15.

std::byte* GuardOf(const Stack& stack) { return stack.base - kGuardSize; }

// Gives the same advice about `size` bytes below each stack's `end`, in one
// call.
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

bool InstallRegion(const Stack& stack) {
  static constinit std::atomic<bool> proven = false;
  // Valgrind and gdb's gcore expect to be able to read all of a mapping.
  if (UnderValgrind() || DebugSetting("guardregions", 1) == 0) return false;
  std::byte* guard = GuardOf(stack);
  if (madvise(guard, kGuardSize, kMadviseGuardInstall) != 0) return false;
  // Emulators accept advice that they do not follow.
  if (!proven && access(reinterpret_cast<char*>(guard), F_OK) != 0 &&
      errno == EFAULT) {
    proven = true;
  }
  return proven;
}

// The guards that are mappings. Each splits its slab's mapping, and so costs
// two; they get half of the process's limit.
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
    if (holders_.empty()) Initialize();
    GetBelowBudget();
    while (count_ == holders_.size() ||
           mprotect(GuardOf(stack), kGuardSize, PROT_NONE) != 0) {
      // The program has used the other half, so leave it some room.
      budget_ = count_ / 2;
      if (!GetBelowBudget()) {
        Fatal(
            "out of memory: no mapping is left for a stack's guard: raise "
            "vm.max_map_count");
      }
    }
    stack.guard_index = count_;
    holders_[count_++] = &stack;
    stack.guard = Guard::kMapping;
  }

  void Remove(Stack& stack, bool unprotect) {
    const SpinLockHolder hold(lock_);
    if (stack.guard.exchange(Guard::kNone) != Guard::kMapping) return;
    if (unprotect) Unprotect(stack);
    Unlist(stack);
  }

 private:
  static constexpr size_t kMost = 1 << 18;

  static bool IsRunning(const Stack& stack) {
    const Context* user = stack.user;
    return user != nullptr && user->sp == nullptr;
  }

  static void Unprotect(const Stack& stack) {
    mprotect(GuardOf(stack), kGuardSize, PROT_READ | PROT_WRITE);
  }

  void Initialize() {
    const auto limit = static_cast<size_t>(
        ReadKernelNumber("/proc/sys/vm/max_map_count").value_or(65530));
    const size_t most = std::min(limit / 2, kMost);
    holders_ = {reinterpret_cast<Stack**>(
                    MapPages(most * sizeof(Stack*), "stack guards")),
                most};
    budget_ = static_cast<uint32_t>(std::min(limit / 4, kMost - 1));
  }

  void Unlist(const Stack& stack) {
    Stack* last = holders_[--count_];
    last->guard_index = stack.guard_index;
    holders_[stack.guard_index] = last;
  }

  // As far as the running goroutines allow. Returns whether it took any guard.
  bool GetBelowBudget() {
    const uint32_t before = count_;
    while (count_ >= budget_ && TakeOne()) {
    }
    return count_ < before;
  }

  // Starts at random: taking the oldest would take the very next that is needed
  // from goroutines that run in turn. Returns false if all are in use.
  bool TakeOne() {
    if (!std::exchange(moving_, true)) ResumptionBarrier::CheckGuards();
    random_ = random_ * 1664525 + 1013904223;
    for (uint32_t i = 0; i < count_; ++i) {
      Stack& stack = *holders_[((random_ >> 8) + i) % count_];
      stack.guard = Guard::kNone;
      if (IsRunning(stack)) {
        stack.guard = Guard::kMapping;
        continue;
      }
      Unprotect(stack);
      Unlist(stack);
      return true;
    }
    return false;
  }

  SpinLock lock_;  // Guards all the rest, and each `Stack::guard_index`.
  std::span<Stack*> holders_;
  uint32_t count_ = 0;
  uint32_t budget_ = 0;
  uint32_t random_ = 0;
  bool moving_ = false;
};

constinit MappedGuards mapped_guards;

}  // namespace

// The usual case is three calls, in place of a call and a fault for each stack.
void PrepareStacks(const Batch<Stack>& batch) {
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
    AdviseEach(batch, &Stack::start, static_cast<size_t>(getpagesize()),
               kMadvisePopulateWrite);
  } else {
    // The pieces of a mapping can join again, when a guard leaves, only if it
    // had a page before it was first split.
    *static_cast<volatile std::byte*>(batch.head->start - 1) = {};
  }
}

void EnsureGuard(Stack& stack) {
  if (stack.guard == Guard::kNone) mapped_guards.Give(stack);
}

void RemoveGuard(Stack& stack) {
  if (stack.guard == Guard::kRegion) {
    madvise(GuardOf(stack), kGuardSize, kMadviseGuardRemove);
  }
  mapped_guards.Remove(stack, /*unprotect=*/true);
}

void ForgetGuard(Stack& stack) {
  mapped_guards.Remove(stack, /*unprotect=*/false);
}

}  // namespace gort::internal
