#include "gort/xsync/semaphore.h"

#include <cstdint>
#include <mutex>
#include <utility>

#include "absl/status/status.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/panic.h"

namespace gort::semaphore {

absl::Status Weighted::Acquire(const context::Context& ctx, int64_t n) {
  if (absl::Status err = ctx.Err(); !err.ok()) return err;
  if (n <= size_ && TryAcquire(n)) return absl::OkStatus();
  return Await(ctx, n);
}

absl::Status Weighted::Await(const context::Context& ctx, int64_t n) {
  if (n > size_) {
    ctx.Done().Recv();
    return ctx.Err();
  }
  // These allocate and may throw, so they come before the lock.
  const RecvChan<Unit> done = ctx.Done();
  const Chan<Unit> granted = MakeChan<Unit>();
  Queue::node_type request = Queue{{0, Request{n, granted}}}.extract(0);
  uint64_t ticket = 0;
  {
    const std::lock_guard hold(mu_);
    if (TakeIfFree(n)) return absl::OkStatus();
    request.key() = ticket = next_ticket_++;
    queue_.insert(queue_.end(), std::move(request));
  }
  Select(Recv(granted), Recv(done));
  // If both have happened, cancellation wins.
  absl::Status err = ctx.Err();
  if (!err.ok()) GiveUp(ticket, n);
  return err;
}

bool Weighted::TryAcquire(int64_t n) {
  const std::lock_guard hold(mu_);
  return TakeIfFree(n);
}

void Weighted::Release(int64_t n) {
  mu_.lock();
  if (n > taken_) {
    mu_.unlock();
    throw Panic("semaphore: released more than held");
  }
  taken_ -= n;
  queue_.empty() ? mu_.unlock() : GrantAndUnlock();
}

bool Weighted::TakeIfFree(int64_t n) {
  if (!queue_.empty() || n > size_ - taken_) return false;
  taken_ += n;
  return true;
}

// A request that is no longer queued was granted.
void Weighted::GiveUp(uint64_t ticket, int64_t n) {
  mu_.lock();
  const Queue::node_type request = queue_.extract(ticket);
  if (request.empty()) taken_ -= n;
  GrantAndUnlock();
}

// Wakes only after unlocking: a waiter may destroy the semaphore at once.
void Weighted::GrantAndUnlock() {
  Queue served;
  while (!queue_.empty() && queue_.begin()->second.weight <= size_ - taken_) {
    taken_ += queue_.begin()->second.weight;
    served.insert(served.end(), queue_.extract(queue_.begin()));
  }
  mu_.unlock();
  for (const auto& [ticket, request] : served) request.granted.Close();
}

}  // namespace gort::semaphore
