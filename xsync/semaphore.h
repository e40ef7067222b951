// A weighted semaphore, as in golang.org/x/sync.
//
//   semaphore::Weighted memory(1 << 30);
//
//   if (absl::Status s = memory.Acquire(ctx, bytes); !s.ok()) return s;
//   absl::Cleanup release = [&] { memory.Release(bytes); };
//
// Calls that can wait: Acquire.

#ifndef GORT_XSYNC_SEMAPHORE_H_
#define GORT_XSYNC_SEMAPHORE_H_

#include <cstdint>
#include <map>

#include "absl/status/status.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/sync/sync.h"
#include "gort/xsync/internal/brief_lock.h"

namespace gort::semaphore {

// Serves waiters strictly in order: a large request holds back smaller ones
// behind it, so that it cannot starve.
class Weighted {
 public:
  explicit Weighted(int64_t size) : size_(size) {}
  Weighted(const Weighted&) = delete;
  Weighted& operator=(const Weighted&) = delete;

  // Blocks until it has taken `n`, or else returns `ctx.Err()` and has taken
  // nothing. A context that is already done always fails. A request above the
  // whole size waits only for `ctx`, and holds back nobody.
  absl::Status Acquire(const context::Context& ctx, int64_t n);

  // Takes `n` if it is free and nobody is waiting.
  [[nodiscard]] bool TryAcquire(int64_t n);

  // Gives back `n`. Panics, and changes nothing, if less than that is taken.
  void Release(int64_t n);

 private:
  struct Request {
    int64_t weight;
    Chan<Unit> granted;
  };

  using Queue = std::map<uint64_t, Request>;  // By ticket, so oldest first.

  absl::Status Await(const context::Context& ctx, int64_t n);
  bool TakeIfFree(int64_t n);
  void GiveUp(uint64_t ticket, int64_t n);
  void GrantAndUnlock();

  const int64_t size_;
  internal::BriefLock mu_;  // Guards what follows.
  int64_t taken_ = 0;
  uint64_t next_ticket_ = 0;
  Queue queue_;
};

// Go's spelling: `auto sem = semaphore::NewWeighted(4);`.
[[nodiscard]] inline Weighted NewWeighted(int64_t size) {
  return Weighted(size);
}

}  // namespace gort::semaphore

#endif  // GORT_XSYNC_SEMAPHORE_H_
