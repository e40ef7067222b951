// A slot points to a record on the sleeper's stack. A reader swaps in `kInUse`
// and then puts the pointer back, and the sleeper leaves only by swapping out
// its own pointer. So sleepers share no lock, and nothing is allocated.

#include "gort/internal/sched/wait/blocked_threads.h"

#include <unistd.h>

#include <array>
#include <atomic>

#include "gort/internal/base/spin_lock.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/stack/unwind.h"

namespace gort::internal {
namespace {

using Slot = std::atomic<const BlockedThread*>;

constinit std::array<Slot, kBlockedThreadSlots> slots = {};
constinit thread_local pid_t own_tid = 0;

constexpr Waiter kNobody;
constexpr BlockedThread kInUse = {kNobody, WaitReason::kNone, nullptr};

// Null if the table is crowded. Consecutive ids get different cache lines.
Slot* Enter(const BlockedThread& self) {
  constexpr size_t kTries = 64;
  const size_t home = static_cast<size_t>(self.tid) * 9;
  for (size_t i = 0; i < kTries; ++i) {
    Slot& slot = slots[(home + i) % slots.size()];
    const BlockedThread* empty = nullptr;
    if (slot.compare_exchange_strong(empty, &self)) return &slot;
  }
  return nullptr;
}

void Leave(Slot& slot, const BlockedThread& self) {
  for (Backoff backoff;; backoff.Wait()) {
    const BlockedThread* own = &self;
    if (slot.compare_exchange_strong(own, nullptr)) return;
  }
}

}  // namespace

void SleepListed(BlockedThread self, absl::FunctionRef<void()> sleep) {
  if (self.reason == WaitReason::kNone) return sleep();
  if (own_tid == 0) own_tid = gettid();
  self.tid = own_tid;
  auto body = [&](const void* sp) {
    self.sp = sp;
    Slot* slot = Enter(self);
    sleep();
    if (slot != nullptr) Leave(*slot, self);
  };
  gort_call_suspended(&body, [](void* call, const void* sp) {
    (*static_cast<decltype(body)*>(call))(sp);
  });
}

void ForgetBlockedThreads() {
  own_tid = 0;
  for (Slot& slot : slots) {
    if (slot != nullptr) slot = nullptr;  // A write would copy the page.
  }
}

bool HoldsBlockedThread(size_t slot) { return slots[slot] != nullptr; }

void WithBlockedThread(size_t slot,
                       absl::FunctionRef<void(const BlockedThread&)> use) {
  const BlockedThread* thread = slots[slot];
  if (thread == nullptr || thread == &kInUse ||
      !slots[slot].compare_exchange_strong(thread, &kInUse)) {
    return;
  }
  use(*thread);
  slots[slot] = thread;
}

}  // namespace gort::internal
