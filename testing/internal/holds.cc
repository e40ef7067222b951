#include "gort/testing/internal/holds.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "gort/internal/base/spin_lock.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/sema.h"
#include "gort/testing/internal/objects.h"

namespace gort::internal {
namespace {

struct LeftLock {
  const void* lock;
  Holder holder;
};

// A ring of the latest. Most of them have since been destroyed.
constinit SpinLock left_lock;
constinit std::array<LeftLock, 1 << 14> left_locks = {};  // By `left_lock`.
constinit size_t left_count = 0;                          // By `left_lock`.

}  // namespace

void Holds::Lock(const void* lock, const Holder& holder) {
  auto& holders = locks_[lock];
  // Any others held a lock that was destroyed at this address.
  if (!holder.reads) holders.clear();
  holders.push_back(holder);
}

void Holds::Unlock(const void* lock, Actor by) {
  const auto found = locks_.find(lock);
  if (found == locks_.end()) return;
  auto& holders = found->second;
  const auto own = std::ranges::find(holders, by, &Holder::number);
  holders.erase(own != holders.end() ? own : holders.begin());
  if (holders.empty()) locks_.erase(found);
}

void Holds::Count(const void* object, int delta) {
  if ((counts_[object] += delta) <= 0) counts_.erase(object);
}

std::span<const Holder> Holds::HoldersOf(const void* lock) const {
  const auto found = locks_.find(lock);
  if (found == locks_.end()) return {};
  return {found->second.data(), found->second.size()};
}

void Holds::EndRun() {
  for (const auto& [lock, holders] : locks_) {
    const SpinLockHolder hold(left_lock);
    left_locks[left_count++ % left_locks.size()] = {lock, holders.front()};
  }
  locks_.clear();
  counts_.clear();
}

// The holder's id tells a lock from a later one at its address. Readers leave
// none.
bool AwaitsLeftLock(const Goroutine& goroutine) {
  if (!LockAwaitedFor(goroutine.wait_reason)) return false;
  const std::optional<int64_t> id = HolderAwaitedBy(goroutine);
  const SpinLockHolder hold(left_lock);
  return std::ranges::any_of(
      std::span(left_locks).first(std::min(left_count, left_locks.size())),
      [&](const LeftLock& left) {
        return left.lock == goroutine.wait_object &&
               (id ? *id == left.holder.id
                   : left.holder.reads &&
                         goroutine.wait_reason == WaitReason::kRWMutexLock);
      });
}

}  // namespace gort::internal
