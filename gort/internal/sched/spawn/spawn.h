// Starting a goroutine: the typed edge of a type-erased core.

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

// A call in the program's code, which a goroutine may be started for later.
struct Creator {
  // The place from which this is called: so inline all between that and the
  // program's code.
  [[gnu::noinline]] static Creator Here();

  const void* return_address = nullptr;
  int64_t goroutine = 0;
};

struct SpawnOptions {
  int64_t stack_size = 0;  // 0: the default.
  std::string_view name = {};
  // The runtime's own: in no bubble, and hidden from counts and leak checks.
  bool system = false;
  bool main = false;     // Goroutine 1.
  Creator creator = {};  // If it is not the caller.
};

// A goroutine's function, stored inside its G.
struct Task {
  static constexpr size_t kInlineSize = 64;
  static constexpr size_t kInlineAlignment = 16;

  enum class Action { kRunAndDestroy, kDestroy };
  using Act = void (*)(Task&, Action);

  alignas(kInlineAlignment) std::byte storage[kInlineSize];
  Act act;
  Goroutine* owner;
};

// A new G in _Gidle. `options` may be null; bad ones throw Panic.
Task& NewTask(const SpawnOptions* options);
// Makes it runnable. Its creator's past happens before it starts.
void StartTask(Task& task, Task::Act act);
// Frees it unstarted.
void DiscardTask(Task& task);

template <typename Fn>
inline constexpr bool kFitsInTask =
    sizeof(Fn) <= Task::kInlineSize && alignof(Fn) <= Task::kInlineAlignment;

// TSan would take the closures that share a reused G for one object. It also
// pauses no thread, so there a timer callback may allocate.
template <typename Fn>
inline constexpr bool kStoredInTask = kFitsInTask<Fn> && !kRaceDetector;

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

// Housekeeping that runs user code, such as trimming caches.

// A global. It belongs to no bubble, and does not hold back a deadlock report.
class BackgroundTask {
 public:
  constexpr explicit BackgroundTask(void (*run)()) : run_(run) {}

  // Has it run once, within about a second, on a system goroutine. Does nothing
  // if it is already scheduled. Does not start the runtime, but waits for that.
  void Schedule();

  // For sysmon.
  static bool AnyScheduled();
  static void SpawnScheduled();

 private:
  void (*const run_)();
  std::atomic<bool> scheduled_ = false;
  BackgroundTask* next_ = nullptr;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_SPAWN_SPAWN_H_
