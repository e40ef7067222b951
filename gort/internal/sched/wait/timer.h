// Timers, and the heap of them that each P and each bubble has.

#ifndef GORT_INTERNAL_SCHED_WAIT_TIMER_H_
#define GORT_INTERNAL_SCHED_WAIT_TIMER_H_

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>

#include "gort/internal/base/clock.h"
#include "gort/internal/base/spin_lock.h"

namespace gort::internal {

class TimerHeap;

// The owner serializes Start and Stop, and calls Stop before any part of the
// object is destroyed. Neither switches or allocates. Lock order: the owner's
// lock, the heap's, then whatever Fire takes.
class Timer {
 public:
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;

  // Arms a stopped timer for `when`, on the clock of `Now`.
  void Start(Nanos when);

  // Returns whether it was armed. Afterwards Fire is not running.
  bool Stop();

 protected:
  constexpr Timer() = default;
  ~Timer() = default;

  // Runs in the scheduler or on sysmon, pinned, under the heap's lock. It may
  // Ready waiters, Spawn a closure that fits inline and take spin locks. It
  // must not allocate, free, run user code, or start or stop a timer. Returns
  // when to fire again, or kNever.
  virtual Nanos Fire(Nanos now) noexcept = 0;

  // Runs, with no lock held, when its bubble ends while it is armed.
  virtual void Dropped() noexcept {}

 private:
  friend class TimerHeap;

  // Set while armed or firing. Written under that heap's lock.
  std::atomic<TimerHeap*> heap_ = nullptr;
  size_t index_ = 0;
};

// A 4-ary min-heap; equal times fire in the order of arming. Stop may lock a
// heap that its timer has just left, so heaps are never freed.
class TimerHeap {
 public:
  constexpr TimerHeap() = default;

  void Add(Timer& timer, Nanos when);
  bool Remove(Timer& timer);

  // Fires at most `limit` of the timers that are due at `now`.
  void FireDue(Nanos now, size_t limit);

  // For a bubble. Fires one of the earliest timers, if those are due at `now`.
  // `RandomBelow` chooses among them.
  bool FireAnyDue(Nanos now);

  // A number that each arming raises, and whether a timer that is due by
  // `limit` has been armed, without a break, since before it had the value
  // `sequence`.
  uint64_t sequence();
  bool HasOlderThan(uint64_t sequence, Nanos limit);

  // Disarms all timers, and tells each.
  void Clear();

  // The earliest time, or kNever. Relaxed: whoever acts on it takes the lock.
  Nanos next() const { return next_.load(std::memory_order_relaxed); }

 private:
  struct Entry {
    Nanos when;
    uint64_t sequence;
    Timer* timer;
  };

  static bool Before(const Entry& a, const Entry& b);
  void Fire(size_t index, Nanos now);
  void Resize(size_t capacity);
  void Place(size_t index, const Entry& entry);
  void Settle(size_t hole, Entry entry);
  void Erase(size_t index);
  void PublishNext();

  SpinLock lock_;
  std::atomic<Nanos> next_ = kNever;
  std::span<Entry> entries_;  // Mapped pages: malloc is out of bounds here.
  size_t size_ = 0;
  uint64_t sequence_ = 0;
};

// The clock that the packages read.

// What a bubble's clock reads at its start, and the date that this stands for:
// midnight UTC on 1 January 2000, as in Go. It starts 30 years before the real
// clock's zero, so as in Go any real instant lies in its future.
inline constexpr Nanos kBubbleEpoch = -946'684'800 * kSecond;
inline constexpr Nanos kBubbleEpochDate = 946'684'800 * kSecond;

// The caller's clock: virtual inside a bubble, otherwise `RealNow`. It may be
// negative.
Nanos Now();

// The moment `delay` from now, on the caller's clock.
inline Nanos DeadlineAfter(Nanos delay) { return SaturatingAdd(Now(), delay); }

// Like DeadlineAfter, but never in the past, and ShortOfNever.
Nanos ExpiryAfter(Nanos delay);

// Between the caller's clock and nanoseconds since 1970. The two ends of the
// range stand for infinities, and stay as they are.
Nanos ToUnixTime(Nanos instant);
Nanos FromUnixTime(Nanos date);

// An instant of std::chrono's steady or system clock, or an absl::Time, on the
// caller's clock. Saturates.
template <typename D>
constexpr Nanos ToInstant(
    std::chrono::time_point<std::chrono::steady_clock, D> t) {
  return ToNanos(t.time_since_epoch());
}
template <typename D>
Nanos ToInstant(std::chrono::time_point<std::chrono::system_clock, D> t) {
  return FromUnixTime(ToNanos(t.time_since_epoch()));
}
template <typename T>
  requires requires(T t) { ToUnixNanos(t); }
Nanos ToInstant(T t) {
  return FromUnixTime(ToUnixNanos(t));
}

template <typename T>
concept InstantLike = requires(T t) { internal::ToInstant(t); };

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_WAIT_TIMER_H_
