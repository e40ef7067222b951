#include "gort/internal/sched/wait/timer.h"

#include <algorithm>
#include <array>
#include <limits>

#include "gort/internal/base/chaos.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/thread_state.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/pin.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {
namespace {

constexpr size_t kArity = 4;
constexpr size_t kSmallestCapacity = 2048;

}  // namespace

// A running P looks at its own timers, and tells the poller of them when it
// goes idle. So only a caller without a P must tell the poller itself.
void Timer::Start(Nanos when) {
  when = ShortOfNever(when);
  if (Bubble* bubble = ThisThread().bubble) [[unlikely]] {
    bubble->timers().Add(*this, when);
    return;
  }
  if (ThisThread().machine == nullptr) EnsureStarted();
  const Pinned pinned;
  if (pinned.processor() != nullptr) [[likely]] {
    pinned.processor()->timers.Add(*this, when);
    return;
  }
  AllProcessors().front().timers.Add(*this, when);
  SchedulerLock lock;
  EnsurePoller(lock, when);
}

bool Timer::Stop() {
  const RaceHidden hidden;
  // Acquire: pairs with `Erase`, which follows the last Fire.
  TimerHeap* heap = heap_.load(std::memory_order_acquire);
  ChaosPoint();
  return heap != nullptr && heap->Remove(*this);
}

void TimerHeap::Add(Timer& timer, Nanos when) {
  const SpinLockHolder hold(lock_);
  if (size_ == entries_.size())
    Resize(std::max(2 * entries_.size(), kSmallestCapacity));
  // Relaxed: the owner orders Start before Stop.
  timer.heap_.store(this, std::memory_order_relaxed);
  Settle(size_++, {when, sequence_++, &timer});
  PublishNext();
}

bool TimerHeap::Remove(Timer& timer) {
  const SpinLockHolder hold(lock_);
  // Relaxed: only under this lock does it begin or cease to name this heap.
  if (timer.heap_.load(std::memory_order_relaxed) != this) return false;
  Erase(timer.index_);
  PublishNext();
  return true;
}

void TimerHeap::FireDue(Nanos now, size_t limit) {
  const SpinLockHolder hold(lock_);
  for (; limit > 0 && size_ > 0 && entries_[0].when <= now; --limit) {
    Fire(0, now);
  }
  PublishNext();
}

bool TimerHeap::FireAnyDue(Nanos now) {
  const SpinLockHolder hold(lock_);
  if (size_ == 0 || entries_[0].when > now) return false;
  // The timers that tie for earliest form a tree at the top of the heap. If
  // there are very many, the choice is among those nearest the top.
  std::array<size_t, 32> ties = {0};
  uint32_t count = 1;
  for (uint32_t i = 0; i < count; ++i) {
    const size_t first = ties[i] * kArity + 1;
    for (size_t child = first;
         child < std::min(first + kArity, size_) && count < ties.size();
         ++child) {
      if (entries_[child].when == entries_[0].when) ties[count++] = child;
    }
  }
  Fire(ties[count > 1 ? RandomBelow(count) : 0], now);
  PublishNext();
  return true;
}

uint64_t TimerHeap::sequence() {
  const SpinLockHolder hold(lock_);
  return sequence_;
}

bool TimerHeap::HasOlderThan(uint64_t sequence, Nanos limit) {
  const SpinLockHolder hold(lock_);
  return std::ranges::any_of(entries_.first(size_), [&](const Entry& entry) {
    return entry.sequence < sequence && entry.when <= limit;
  });
}

inline void TimerHeap::Fire(size_t index, Nanos now) {
  Timer& timer = *entries_[index].timer;
  const Nanos again = timer.Fire(now);
  if (again == kNever) {
    Erase(index);
  } else {
    Settle(index, {again, sequence_++, &timer});
  }
}

void TimerHeap::Clear() {
  for (;;) {
    Timer* timer = nullptr;
    if (const SpinLockHolder hold(lock_); size_ > 0) {
      timer = entries_[size_ - 1].timer;
      Erase(size_ - 1);
      PublishNext();
    }
    if (timer == nullptr) return;
    timer->Dropped();
  }
}

bool TimerHeap::Before(const Entry& a, const Entry& b) {
  return a.when != b.when ? a.when < b.when : a.sequence < b.sequence;
}

void TimerHeap::Resize(size_t capacity) {
  if (!entries_.empty()) RemoveLeakRoot(entries_.data(), entries_.size_bytes());
  MappedArray<Entry> pages = {entries_};
  pages.Resize(capacity, "timers");
  entries_ = pages;
  if (!entries_.empty()) AddLeakRoot(entries_.data(), entries_.size_bytes());
}

void TimerHeap::Place(size_t index, const Entry& entry) {
  entries_[index] = entry;
  entry.timer->index_ = index;
}

// Moves the hole up or down to where `entry` belongs.
void TimerHeap::Settle(size_t hole, Entry entry) {
  while (hole > 0 && Before(entry, entries_[(hole - 1) / kArity])) {
    Place(hole, entries_[(hole - 1) / kArity]);
    hole = (hole - 1) / kArity;
  }
  for (size_t first = hole * kArity + 1; first < size_;
       first = hole * kArity + 1) {
    const Entry* least = std::min_element(
        entries_.data() + first,
        entries_.data() + std::min(first + kArity, size_),
        [](const Entry& a, const Entry& b) { return Before(a, b); });
    if (!Before(*least, entry)) break;
    Place(hole, *least);
    hole = static_cast<size_t>(least - entries_.data());
  }
  Place(hole, entry);
}

void TimerHeap::Erase(size_t index) {
  Timer& timer = *entries_[index].timer;
  if (index != --size_) Settle(index, entries_[size_]);
  if (entries_.size() > kSmallestCapacity && size_ < entries_.size() / 8) {
    Resize(entries_.size() / 2);
  }
  // Release: pairs with `Stop`. The owner may now free the timer.
  timer.heap_.store(nullptr, std::memory_order_release);
}

void TimerHeap::PublishNext() {
  // Relaxed: see `next`.
  next_.store(size_ == 0 ? kNever : entries_[0].when,
              std::memory_order_relaxed);
}

namespace {

Nanos WallOffset() {
  return ThisThread().bubble == nullptr ? RealWallOffset()
                                        : kBubbleEpochDate - kBubbleEpoch;
}

Nanos ShiftUnlessInfinite(Nanos time, Nanos offset) {
  const bool infinite =
      time == kNever || time == std::numeric_limits<Nanos>::min();
  return infinite ? time : SaturatingAdd(time, offset);
}

}  // namespace

Nanos Now() {
  Bubble* bubble = ThisThread().bubble;
  return bubble == nullptr ? RealNow() : bubble->Now();
}

Nanos ExpiryAfter(Nanos delay) {
  return ShortOfNever(DeadlineAfter(std::max<Nanos>(delay, 0)));
}

Nanos ToUnixTime(Nanos instant) {
  return ShiftUnlessInfinite(instant, WallOffset());
}

Nanos FromUnixTime(Nanos date) {
  return ShiftUnlessInfinite(date, -WallOffset());
}

}  // namespace gort::internal
