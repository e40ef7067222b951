// Goroutines that work on one task and may fail, as in golang.org/x/sync.
//
//   auto [group, ctx] = errgroup::WithContext(parent);
//   group.SetLimit(8);
//   for (const Url& url : urls) {
//     group.Go([&, url] { return Fetch(ctx, url); });
//   }
//   return group.Wait();
//
// Calls that can wait: Wait, and Go if the group has a limit.

#ifndef GORT_XSYNC_ERRGROUP_H_
#define GORT_XSYNC_ERRGROUP_H_

#include <cstdint>
#include <functional>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/sync/sync.h"

namespace gort::errgroup {

// A default-constructed group has no limit and cancels nothing. Destroying a
// group while goroutines that it started are running is a fatal error, so call
// Wait on every path.
class Group {
 public:
  Group() = default;
  // Calls `cancel` with the first error, and with the result of each Wait.
  explicit Group(context::CancelCauseFunc cancel)
      : cancel_(std::move(cancel)) {}
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  // Calls `fn()`, which returns an absl::Status, on a new goroutine; first it
  // waits until the limit allows one. `fn` is destroyed before it counts as
  // done. Goexit counts as success. An exception ends the process, as it does
  // when it leaves any goroutine.
  template <typename Fn>
  [[gnu::always_inline]] void Go(Fn fn) {
    Start(AwaitSlot(), std::move(fn));
  }

  // Like Go, but returns false rather than wait, and then leaves `fn` alone.
  template <typename Fn>
  [[gnu::always_inline]] bool TryGo(Fn&& fn) {
    if (!TryTakeSlot()) return false;
    Slot slot(slots_);  // First: copying `fn` may throw.
    Start(std::move(slot), std::forward<Fn>(fn));
    return true;
  }

  // Allows at most `n` goroutines at a time; any number if `n` is negative.
  // Must not be called while any are active: under a limit, that panics.
  void SetLimit(int64_t n);

  // Blocks until all the functions have returned. Returns the first error.
  absl::Status Wait();

 private:
  // One goroutine's share of the limit, already taken.
  class Slot {
   public:
    explicit Slot(Chan<Unit> slots) : slots_(std::move(slots)) {}
    Slot(Slot&& other) noexcept : slots_(std::exchange(other.slots_, {})) {}
    ~Slot() {
      if (slots_ != nullptr) slots_.Recv();
    }

   private:
    Chan<Unit> slots_;
  };

  template <typename Fn>
  struct Task {
    void operator()() { group->Record(std::invoke(std::move(fn))); }

    Group* group;
    Slot slot;  // Given back after `fn` is destroyed.
    Fn fn;
  };

  // Inlined, with its callers, so that `created by` names the program's call.
  template <typename Fn>
  [[gnu::always_inline]] void Start(Slot slot, Fn fn) {
    static_assert(std::is_invocable_r_v<absl::Status, Fn>,
                  "errgroup needs a function that returns absl::Status");
    running_.Go(Task<Fn>{this, std::move(slot), std::move(fn)});
  }

  Slot AwaitSlot();
  bool TryTakeSlot();
  void Record(absl::Status result);

  const context::CancelCauseFunc cancel_;
  Chan<Unit> slots_;  // Holds a value per goroutine. Nil without a limit.
  sync::Once failed_;
  absl::Status error_;
  sync::WaitGroup running_;
};

// A group, and a child of `parent` that is canceled when one of the group's
// functions fails, with that error as its Cause, or else when Wait returns.
[[nodiscard]] std::pair<Group, context::Context> WithContext(
    context::Context parent);

}  // namespace gort::errgroup

#endif  // GORT_XSYNC_ERRGROUP_H_
