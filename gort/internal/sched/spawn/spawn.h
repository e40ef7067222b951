// Starting a goroutine. The templates here build its closure, and task.cc,
// which knows no closure's type, does the rest.

#ifndef GORT_INTERNAL_SCHED_SPAWN_SPAWN_H_
#define GORT_INTERNAL_SCHED_SPAWN_SPAWN_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <new>
#include <string_view>
#include <type_traits>
#include <utility>

#include "gort/internal/base/race.h"

namespace gort::internal {

// What a dump shows as `created by`, for a goroutine that is started some time
// after the program's call that asked for it, as by AfterFunc.
struct Creator {
  // The place from which this is called. Every function between that place and
  // the program's code must therefore be inlined.
  [[gnu::noinline]] static Creator Here();

  const void* return_address = nullptr;
  int64_t goroutine = 0;
};

struct SpawnOptions {
  int64_t stack_size = 0;  // 0: the default.
  std::string_view name = {};
  // A system goroutine is the runtime's own. It is in no bubble, and is hidden
  // from counts and leak checks.
  bool system = false;
  bool main = false;     // Goroutine 1.
  Creator creator = {};  // If it is not the caller.
};

// A goroutine's closure, inside its G. `storage` has the closure if that fits,
// and otherwise a pointer to it. `act` is the ActOnTask for its type.
struct Task {
  static constexpr size_t kInlineSize = 64;
  static constexpr size_t kInlineAlignment = 16;

  enum class Action { kRunAndDestroy, kDestroy };
  using Act = void (*)(Task&, Action);

  alignas(kInlineAlignment) std::byte storage[kInlineSize];
  Act act;
  Goroutine* owner;
};

// Takes a G, in the state _Gidle. `options` may be null; bad ones throw Panic.
// The caller builds the closure, and then calls one of the next two.
Task& NewTask(const SpawnOptions* options);
// Makes the goroutine runnable. All that its creator has done so far happens
// before it starts.
void StartTask(Task& task, Task::Act act);
// Frees the G, if building the closure has thrown.
void DiscardTask(Task& task);

template <typename Fn>
inline constexpr bool kFitsInTask =
    sizeof(Fn) <= Task::kInlineSize && alignof(Fn) <= Task::kInlineAlignment;

// Under TSan every closure is on the heap, since TSan would take the closures
// that use one G in turn for one object. A timer callback must not allocate,
// but only because of paused threads, and under TSan there are none.
template <typename Fn>
inline constexpr bool kStoredInTask = kFitsInTask<Fn> && !kRaceDetector;

// Destroys the closure, even if running it throws. report/symbols.cc knows this
// function by its name.
template <typename Fn>
void ActOnTask(Task& task, Task::Action action) {
  struct Owner {
    ~Owner() noexcept(std::is_nothrow_destructible_v<Fn>) {
      if constexpr (kStoredInTask<Fn>) {
        fn->~Fn();
      } else {
        delete fn;
      }
    }
    Fn* fn;
  } owner{};
  if constexpr (kStoredInTask<Fn>) {
    owner.fn = std::launder(reinterpret_cast<Fn*>(task.storage));
  } else {
    const RaceHidden hidden;
    owner.fn = *std::launder(reinterpret_cast<Fn**>(task.storage));
  }
  if (action == Task::Action::kRunAndDestroy) {
    static_cast<void>(std::move(*owner.fn)());
  }
}

// Builds an `Fn` from `args` and runs it on a new goroutine, which also
// destroys it. Not a schedule point. Always inlined, so that `created by` names
// the caller.
template <typename Fn, typename... Args>
[[gnu::always_inline]] inline void SpawnAs(const SpawnOptions* options,
                                           Args&&... args) {
  Task& task = NewTask(options);
  try {
    if constexpr (kStoredInTask<Fn>) {
      ::new (task.storage) Fn(std::forward<Args>(args)...);
    } else {
      Fn* const fn = new Fn(std::forward<Args>(args)...);
      const RaceHidden hidden;
      ::new (task.storage) Fn*(fn);
    }
  } catch (...) {
    DiscardTask(task);
    throw;
  }
  StartTask(task, &ActOnTask<Fn>);
  asm volatile("");  // A tail call would lose the creator's address.
}

template <typename Fn>
[[gnu::always_inline]] inline void Spawn(
    Fn&& fn, const SpawnOptions* options = nullptr) {
  SpawnAs<std::decay_t<Fn>>(options, std::forward<Fn>(fn));
}

// Whether the calling goroutine is unwinding because of Goexit.
bool InGoexit();

// Housekeeping that runs user code: the sweep of sync's pools. Whoever wants it
// stores the function here. Within about a second of that, or of the runtime's
// start, sysmon takes it out and runs it on a system goroutine.
inline constinit std::atomic<void (*)()> background_task = nullptr;

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_SPAWN_SPAWN_H_
