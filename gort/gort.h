// Goroutines: Go's `go` statement and its `runtime` package.
//
//   int main() {
//     return gort::Main([] {
//       auto done = gort::MakeChan<int>();
//       gort::Go([=] { done.Send(42); });
//       std::printf("%d\n", done.Recv());
//     });
//   }
//
// A goroutine changes thread only in a call that can wait, or in Gosched. Each
// header says which of its calls can. `errno`, exceptions in flight and the
// floating-point rounding mode move with the goroutine. A `thread_local` and
// `pthread_self()` do NOT: use GoroutineLocal, or LockOSThread. To find out
// whether a bug is of that kind, run with GODEBUG=threadpergoroutine=1.
//
// Calls that can wait: Main, which blocks its plain thread.
//
// Everything here, and in gort's other packages, also works from a plain
// thread, which then sleeps where a goroutine would park.

#ifndef GORT_GORT_H_
#define GORT_GORT_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "gort/defers.h"           // IWYU pragma: export
#include "gort/goroutine_local.h"  // IWYU pragma: export
#include "gort/internal/process/lifecycle.h"
#include "gort/internal/sched/spawn/call.h"
#include "gort/internal/sched/spawn/spawn.h"
#include "gort/panic.h"  // IWYU pragma: export

namespace gort {

struct GoOptions {
  // In bytes, rounded up to a power of two of at least 64 KiB; 0 is the
  // default. A stack is only reserved, and costs memory as it is used. A size
  // that is negative or above 1 GiB panics.
  int64_t stack_size = 0;
  // Shown in dumps and traces. It is copied.
  std::string_view name = {};
};

// Runs `std::invoke(fn, args...)` on a new goroutine, and discards the result.
//
// As in Go, the arguments are evaluated now: they are copied or moved, and
// converted to `fn`'s parameter types unless `fn` is generic. Pass
// `std::ref(x)` to share `x`. The goroutine destroys them, and `fn`, when it is
// done. Like a thread, it starts with its creator's floating-point settings.
//
// An exception that leaves the goroutine ends the process; see Panic.
template <typename Fn, typename... Args>
  requires(!std::is_same_v<std::remove_cvref_t<Fn>, GoOptions>)
[[gnu::always_inline]] inline void Go(Fn&& fn, Args&&... args) {
  internal::SpawnCall(nullptr, std::forward<Fn>(fn),
                      std::forward<Args>(args)...);
}

template <typename Fn, typename... Args>
[[gnu::always_inline]] inline void Go(const GoOptions& options, Fn&& fn,
                                      Args&&... args) {
  const internal::SpawnOptions spawn_options = {
      .stack_size = options.stack_size, .name = options.name};
  internal::SpawnCall(&spawn_options, std::forward<Fn>(fn),
                      std::forward<Args>(args)...);
}

// Runs `fn`, which returns `void` or `int`, as goroutine 1 with a 1 GiB stack,
// under Go's rules for a program: a deadlock is a fatal error, and the other
// goroutines stop when `fn` returns. Returns `fn`'s value, or 0.
//
// They stop as at any exit, and go on only while the caller waits for them: see
// docs/embedding.md. `fn`'s own locals die before that, so goroutines that
// outlive `fn` must not use them.
//
// Main is optional. A second call, or one from a goroutine, is a fatal error.
template <typename Fn>
int Main(Fn&& fn) {
  using Result = std::invoke_result_t<Fn>;
  static_assert(std::is_void_v<Result> || std::is_same_v<Result, int>,
                "Main's function must return void or int");
  return internal::RunMain([&]() -> int {
    if constexpr (std::is_void_v<Result>) {
      std::invoke(std::forward<Fn>(fn));
      return 0;
    } else {
      return std::invoke(std::forward<Fn>(fn));
    }
  });
}

struct RuntimeOptions {
  // If false, gort installs no signal handler. It then cannot pause a goroutine
  // that makes no waiting call, or stop it at exit; a stack overflow is a plain
  // SIGSEGV; and SIGQUIT dumps nothing.
  bool handle_signals = true;
  // Called on each thread that will run goroutines, before it runs any, and
  // perhaps on several at once. It must not throw, or wait for a goroutine.
  std::function<void()> on_thread_start = nullptr;
};

// Starts the runtime now. Optional: otherwise its first use does, with the
// default options. Panics if it has started already. docs/embedding.md says
// what counts as a use, and what the runtime then owns.
void StartRuntime(const RuntimeOptions& options = {});

// Lets other goroutines run.
void Gosched();

// Ends the calling goroutine, unwinding its stack. It is a fatal error to
// swallow it with `catch (...)`, to let it meet `noexcept`, or to call it on a
// plain thread.
[[noreturn]] void Goexit();

// Sets how many goroutines may run at once, if `n` is positive, and returns the
// previous setting. The most is 1024. The default is the environment's
// GOMAXPROCS; without that it follows the CPU affinity and the cgroup's quota.
int GOMAXPROCS(int n);

// Goes back to following the affinity and the quota, whatever the environment
// says.
void SetDefaultGOMAXPROCS();

// The CPUs that the process could use at start-up: those of its main thread.
int NumCPU();

// The goroutines that exist. Plain threads do not count.
int NumGoroutine();

// The number that dumps show: unique, never reused, and 0 on a plain thread.
int64_t GoroutineId();

// Ties the calling goroutine to its thread, which runs nothing else, until as
// many calls of UnlockOSThread. If it ends while tied, so does the thread.
void LockOSThread();
void UnlockOSThread();

// LockOSThread, until the end of the block.
class [[nodiscard]] LockedOSThread {
 public:
  LockedOSThread() { LockOSThread(); }
  LockedOSThread(const LockedOSThread&) = delete;
  LockedOSThread& operator=(const LockedOSThread&) = delete;
  ~LockedOSThread() { UnlockOSThread(); }
};

// Returns `fn()`, a call that may block its thread. As with a system call in
// Go, a short one keeps the processor, and a longer one lets other goroutines
// have it. Any call may block without this. With it, gort need not ask the
// kernel what the thread is doing, hands off sooner when many calls are long,
// and never pauses the thread, however long it computes. It returns on the
// thread that ran `fn`.
//
//   const ssize_t n = Blocking([&] { return read(fd, buffer, size); });
template <typename Fn>
decltype(auto) Blocking(Fn&& fn) {
  static constinit internal::LongCalls long_calls = 0;
  const internal::BlockingScope scope(long_calls);
  return std::invoke(std::forward<Fn>(fn));
}

// Returns `fn()`, run by the same goroutine on a stack of at least `bytes`.
// Exceptions pass through. A size that is not positive, or is above 1 GiB,
// panics.
template <typename Fn>
std::invoke_result_t<Fn> WithStack(int64_t bytes, Fn&& fn) {
  internal::ResultSlot<std::invoke_result_t<Fn>> result;
  internal::RunOnStack(bytes, [&] { result.Fill(std::forward<Fn>(fn)); });
  return result.Take();
}

// The stack that the caller is on: its goroutine's, its plain thread's, or that
// of WithStack. It grows down, towards `data()`, and may be larger than was
// asked for. For an interpreter's recursion check, or a collector's scan.
inline std::span<std::byte> StackBounds() {
  return internal::CurrentStackBounds();
}

// Gives the stack's memory below the caller's frame back to the kernel. Like a
// thread, a goroutine otherwise keeps every page that it has ever touched. So
// call this after deep work, before a long wait. It costs a system call, and
// the pages fault again when they are next used.
//
// Do not call it from a fiber of your own whose stack is a local array, since
// there are live frames below that.
inline void TrimStack() { internal::TrimCurrentStack(); }

// Sets the stack size of goroutines that are created from now on, and returns
// the previous one. Limits as for WithStack.
//
// It is initially 8 MiB, like a thread's. Where a million of those would not
// fit in the address space, as under `ulimit -v`, it is less, down to 256 KiB.
int64_t SetDefaultStackSize(int64_t bytes);

// Limits the threads that run goroutines, and returns the previous limit,
// initially 10,000. Each goroutine that is blocked in the kernel, preempted or
// tied to its thread holds one. At the limit gort warns once, and work waits;
// the last free thread is kept for goroutines that have already started. If
// work gets no thread for 30 seconds, that is the fatal error "thread
// exhaustion". Panics unless `n` is positive.
int SetMaxThreads(int n);

}  // namespace gort

#endif  // GORT_GORT_H_
