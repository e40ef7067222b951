#include "gort/internal/sched/stack/scavenger.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "gort/internal/base/clock.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/machine.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/stack/stack.h"
#include "gort/internal/sched/stack/unwind.h"

namespace gort::internal {
namespace {

constinit Note wake_up;

// Looks only at the top 4,096 pages: a stack that went deeper has passed them.
bool HasPages(std::span<std::byte> range, size_t page) {
  std::array<unsigned char, 4096> resident{};
  range = range.last(std::min(range.size(), resident.size() * page));
  if (mincore(range.data(), range.size(), resident.data()) != 0) return true;
  unsigned char any = 0;
  for (const unsigned char bits : resident) any |= bits;
  return (any & 1) != 0;
}

// Whether all live frames are above `sp`. They are not if the goroutine parked
// in a fiber of the program's own whose stack is a local array, as in
// makecontext's manual: the frames that switched to the fiber lie below it. So
// this follows the callers, which must lead steadily up to the stack's start.
bool NothingLivesBelow(const Stack& stack, const void* sp) {
  static constexpr int kDeepest = 1000;
  static constexpr uintptr_t kEntryFrame = 16;
  struct Walk {
    uintptr_t at;
    uintptr_t goal;
    int depth = 0;
  } walk = {reinterpret_cast<uintptr_t>(sp),
            reinterpret_cast<uintptr_t>(stack.start) - kEntryFrame};
  gort_unwind_suspended(
      [](_Unwind_Context* context, void* argument) {
        Walk& self = *static_cast<Walk*>(argument);
        if (self.depth++ == 0) return _URC_NO_REASON;
        const uintptr_t frame = _Unwind_GetCFA(context);
        if (frame < self.at || frame > self.goal + kEntryFrame) {
          return _URC_END_OF_STACK;
        }
        self.at = frame;
        return frame >= self.goal || self.depth == kDeepest ? _URC_END_OF_STACK
                                                            : _URC_NO_REASON;
      },
      &walk, sp);
  return walk.at >= walk.goal;
}

// The goroutine stays suspended at `sp` meanwhile.
void Trim(const Stack& stack, void* sp) {
  const auto page = static_cast<size_t>(getpagesize());
  const uintptr_t unused =
      reinterpret_cast<uintptr_t>(sp) - reinterpret_cast<uintptr_t>(stack.base);
  if (unused >= stack.bytes().size()) return;  // On a stack of the program's.
  const std::span<std::byte> dead = stack.bytes().first(unused / page * page);
  if (HasPages(dead, page) && NothingLivesBelow(stack, sp)) {
    madvise(dead.data(), dead.size(), MADV_DONTNEED);
  }
}

// The unwinder faults on a frame of a library that is gone. Returns an id from
// which on no goroutine can have one. The first call only starts the watch.
int64_t FirstIdSinceUnloading() {
  static constinit std::optional<uint64_t> unloaded;
  static constinit int64_t first_id = 0;
  SearchObjects([](const dl_phdr_info& object) {
    if (std::exchange(unloaded, object.dlpi_subs).value_or(object.dlpi_subs) !=
        object.dlpi_subs) {
      first_id = GoroutineIdLimit();
    }
    return true;
  });
  return first_id;
}

// Trims each goroutine whose wait began at or after `from`, and before `to`.
void TrimParked(Nanos from, Nanos to) {
  std::optional<ResumptionBarrier::ForOne> barrier;
  ForEachGoroutine([&](Goroutine& goroutine) {
    // These reads race with the goroutine, but only choose whom to look at.
    if (goroutine.status() != GoroutineStatus::kWaiting ||
        goroutine.waiting_since < from || goroutine.waiting_since >= to) {
      return;
    }
    if (!barrier.has_value()) barrier.emplace();
    WithLoaderLock([&] {
      const int64_t first_id = FirstIdSinceUnloading();
      barrier->IfSuspended(goroutine, [&](void* sp) {
        if (goroutine.id >= first_id) Trim(*goroutine.stack, sp);
      });
    });
  });
}

int64_t CountSwitches() {
  int64_t switches = 0;
  for (const Processor& processor : AllProcessors()) {
    switches += processor.switches.get();
  }
  return switches;
}

// One that is on a thread may park with no further switch.
bool AnyGoroutineIsOnAThread() {
  const Machine* machine = nullptr;
  if (const SchedulerLock lock; true) machine = sched.all_machines;
  const RaceHidden hidden;
  while (machine != nullptr && machine->running == nullptr) {
    machine = machine->next_of_all;
  }
  return machine != nullptr;
}

// A wait is trimmed once, when it has lasted a whole round. Goroutines that
// wake more often than that are likely to need their pages again, so they are
// trimmed only every few rounds. A program that stands still is not searched.
[[noreturn]] void RunScavenger() {
  constexpr uint64_t kRoundsBetweenFullTrims = 8;
  Nanos trimmed_until = 0;
  Nanos last_round = 0;
  Nanos last_full_trim = 0;
  Nanos last_active = 0;
  int64_t switches = 0;
  for (uint64_t round = 1;; ++round) {
    wake_up.SleepUntil(kNever);
    CoolUnusedStacks();
    FirstIdSinceUnloading();  // The sooner it knows, the fewer it passes over.
    const Nanos now = sched.coarse_now.load(std::memory_order_relaxed);
    const int64_t count = CountSwitches();
    if (std::exchange(switches, count) != count || AnyGoroutineIsOnAThread()) {
      last_active = now;
    }
    Nanos from = std::exchange(trimmed_until, last_round);
    Nanos to = std::exchange(last_round, now);
    if (round % kRoundsBetweenFullTrims == 0) {
      from = std::min(from, std::exchange(last_full_trim, now));
      to = kNever;
    }
    if (last_active >= from) TrimParked(from, to);
  }
}

}  // namespace

void StartScavenger() {
  FirstIdSinceUnloading();
  StartServiceThread(&RunScavenger, "gort-scavenger");
}

void WakeScavenger() { wake_up.Wake(); }

}  // namespace gort::internal
