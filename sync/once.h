// Doing something exactly once.
//
// Calls that can wait: Do, while another caller is running the function.

#ifndef GORT_SYNC_ONCE_H_
#define GORT_SYNC_ONCE_H_

#include <atomic>
#include <concepts>
#include <cstdint>
#include <functional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::sync {

// Go's sync.Once.
//
//   constinit sync::Once once;
//   once.Do([] { LoadTables(); });
//
// It can be a `constinit` global. Whoever returns from Do may destroy it, while
// the call that ran the function has yet to return.
class Once {
 public:
  constexpr Once() = default;
  Once(const Once&) = delete;
  Once& operator=(const Once&) = delete;

  // Calls `fn` if this is the first Do. Every Do returns after that call has
  // ended, so a Do from inside `fn` deadlocks. Unlike with std::call_once, a
  // call that throws or calls Goexit counts: only its own caller sees that.
  template <std::invocable Fn>
  void Do(Fn&& fn) {
    if (!internal::InBubble() && IsDone()) [[likely]] {
      return;
    }
    if (!Begin()) return;
    const absl::Cleanup finish = [this] { Finish(); };
    static_cast<void>(std::invoke(std::forward<Fn>(fn)));
  }

 private:
  // The state is 0 at first. While the function runs, it is kRunning with the
  // caller's HolderTag, and kAwaited if the queue may have waiters.
  static constexpr uint64_t kRunning = uint64_t{1} << 32;
  static constexpr uint64_t kAwaited = kRunning << 1;
  static constexpr uint64_t kDone = 1;

  bool IsDone() const {
    internal::RaceHidden hidden;
    if (state_.load() != kDone) return false;
    internal::RaceAcquire(this);
    return true;
  }

  // Returns true to the first caller at once, and false to others after Finish.
  bool Begin();
  void AwaitFinish();
  void Finish();

  std::atomic<uint64_t> state_ = 0;
};

}  // namespace gort::sync

#endif  // GORT_SYNC_ONCE_H_
