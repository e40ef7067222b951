// Waiting for a group of goroutines.
//
// Calls that can wait: Wait and its timed form.

#ifndef GORT_SYNC_WAIT_GROUP_H_
#define GORT_SYNC_WAIT_GROUP_H_

#include <atomic>
#include <concepts>
#include <cstdint>
#include <functional>
#include <type_traits>
#include <utility>

#include "gort/internal/base/clock.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/spawn/call.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::sync {

// Go's sync.WaitGroup: a counter that can be awaited.
//
//   sync::WaitGroup wg;
//   for (const Url& url : urls) wg.Go([&] { Fetch(url); });
//   wg.Wait();
//
// Raise the counter from zero before Wait is called, not concurrently. Each
// Done happens before the return of any Wait that it ends.
//
// It can be a `constinit` global, and may be destroyed once the counter is
// zero, while the last Done and other Waits have yet to return.
class WaitGroup {
 public:
  constexpr WaitGroup() = default;
  WaitGroup(const WaitGroup&) = delete;
  WaitGroup& operator=(const WaitGroup&) = delete;

  // A fatal error while the counter is above zero, since a later Done would
  // write to freed memory; but not once the process is exiting.
  ~WaitGroup();

  // Adds `delta` to the counter; at zero all waiters wake. Below zero it panics
  // with "sync: negative WaitGroup counter". While the counter is above zero,
  // calls from both sides of a synctest bubble's border are a fatal error.
  void Add(int delta) { Change(static_cast<uint64_t>(delta) * kOne); }

  void Done() { Add(-1); }

  // Adds one, and runs `fn` on a new goroutine. That counts as done when `fn`
  // has returned or called Goexit, and has been destroyed. An exception does
  // not count, so Wait cannot return while the process dies of it.
  template <typename Fn>
    requires std::invocable<std::decay_t<Fn>>
  [[gnu::always_inline]] void Go(Fn&& fn) {
    // Counted first: Change may switch, and must not leave a G half made.
    Membership membership(*this);
    internal::SpawnAs<Member<std::decay_t<Fn>>>(nullptr, std::move(membership),
                                                std::forward<Fn>(fn));
  }

  // The same for `fn(args...)`. The arguments are copied now, as by gort::Go;
  // for a reference, pass std::ref.
  template <typename Fn, typename... Args>
    requires(sizeof...(Args) > 0)
  [[gnu::always_inline]] void Go(Fn&& fn, Args&&... args) {
    using Call = internal::CallWith<Fn, Args...>;
    static_assert(Call::kValid,
                  "WaitGroup::Go: the function cannot be called with copies of "
                  "these arguments (for a reference parameter, pass std::ref)");
    if constexpr (Call::kValid) {
      Go(Call(std::in_place, std::forward<Fn>(fn),
              std::forward<Args>(args)...));
    }
  }

  // Blocks until the counter is zero. If it was raised again before this call
  // could return, panics with "sync: WaitGroup is reused before previous Wait
  // has returned".
  void Wait() { WaitWithin(internal::kNever); }

  // Like Wait, but returns false once `timeout` has passed. Go has no such
  // call.
  [[nodiscard]] bool WaitFor(AnyDuration timeout) {
    return WaitWithin(timeout.nanos);
  }

 private:
  // The state, from its lowest bit. Any flag sends a change to or from zero
  // down the slow path.
  static constexpr uint64_t kWaiters = 1 << 0;   // The queue may have some.
  static constexpr uint64_t kReleased = 1 << 1;  // `round_` is set.
  static constexpr uint64_t kBubbled = 1 << 2;   // `bubble_` is set.
  static constexpr uint64_t kMember = 1 << 3;    // A count of Go's goroutines.
  static constexpr uint64_t kOne = uint64_t{1} << 32;  // The counter.
  static constexpr uint64_t kFlags = kMember - 1;

  // One goroutine's share of the counter.
  class Membership {
   public:
    explicit Membership(WaitGroup& group) : group_(&group) {
      group.Change(kOne + kMember);
    }
    Membership(Membership&& other) noexcept
        : group_(std::exchange(other.group_, nullptr)) {}
    ~Membership() noexcept(false) {
      if (group_ != nullptr && (!in_call || internal::InGoexit())) {
        group_->Change(-(kOne + kMember));
      }
    }

    bool in_call = false;

   private:
    WaitGroup* group_;
  };

  template <typename Fn>
  struct Member {
    template <typename From>
    Member(Membership&& share, From&& from)
        : membership(std::move(share)), fn(std::forward<From>(from)) {}

    void operator()() {
      membership.in_call = true;
      static_cast<void>(std::invoke(std::move(fn)));
      membership.in_call = false;
    }

    Membership membership;  // First, so that it outlives `fn`.
    Fn fn;
  };

  static constexpr int32_t Counter(uint64_t state) {
    return static_cast<int32_t>(state / kOne);
  }

  void Change(uint64_t delta) {
    if (Counter(delta) < 0) internal::RaceRelease(this);
    if (internal::InBubble() || !TryChange(delta)) [[unlikely]] {
      ChangeSlow(delta);
    }
  }

  bool TryChange(uint64_t delta) {
    internal::RaceHidden hidden;
    uint64_t state = state_.load();
    const int32_t after = Counter(state + delta);
    const bool plain =
        (state & kFlags) == 0
            ? after >= 0
            : (state & kBubbled) == 0 && after > 0 && Counter(state) > 0;
    return plain && state_.compare_exchange_strong(state, state + delta);
  }

  void ChangeSlow(uint64_t delta);
  uint64_t BubbleFlag(uint64_t state, uint32_t bubble);
  bool TryRaise(uint64_t state, uint64_t after);
  bool TryFinish(uint64_t state, uint64_t after);
  bool WaitWithin(internal::Nanos timeout);
  bool AwaitZero(internal::Nanos deadline);

  std::atomic<uint64_t> state_ = 0;
  std::atomic<uint64_t> round_ = 0;  // Names the last release of waiters.
  std::atomic<uint32_t> bubble_ = 0;
};

}  // namespace gort::sync

#endif  // GORT_SYNC_WAIT_GROUP_H_
