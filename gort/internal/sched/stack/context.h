// Switching between stacks, and what sanitizers, Valgrind and unwinders must be
// told about it. A *context* is something that can be suspended and resumed: a
// goroutine, or the scheduler on an M's own stack (g0).

#ifndef GORT_INTERNAL_SCHED_STACK_CONTEXT_H_
#define GORT_INTERNAL_SCHED_STACK_CONTEXT_H_

#include <unwind.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "gort/internal/base/race.h"
#include "gort/internal/sched/spawn/spawn.h"

namespace gort::internal {
// The floating-point rounding, flush-to-zero and trap settings.
enum class FloatControl : uint32_t {};
}  // namespace gort::internal

// Defined in switch_*.S.
extern "C" {
// Leaves this stack for the one at `resume`, and then stores the way back in
// `save`, with release order. Floating-point control bits stay with the stack.
void gort_switch(std::atomic<void*>* save, void* resume);
// Returns a pointer at which gort_switch calls `entry(argument)`.
void* gort_prepare_stack(void* top, void (*entry)(void*), void* argument);
gort::internal::FloatControl gort_get_float_control();
void gort_set_float_control(gort::internal::FloatControl control);
// Exceptions and tracebacks pass through to the caller's stack, but here and in
// gort_call_task the chain of frame pointers ends.
void gort_call_on_stack(void* top, void (*fn)(void*), void* argument);
// Calls `act(task, action)` from a frame whose personality is gort_personality.
void gort_call_task(gort::internal::Task& task,
                    gort::internal::Task::Action action,
                    gort::internal::Task::Act act);
// Calls _Unwind_Backtrace from a frame whose unwind rules say that its caller
// is the stack that is suspended at `sp`. The first step is for that frame
// itself.
void gort_unwind_suspended(_Unwind_Trace_Fn step, void* argument,
                           const void* sp);
// Calls `fn(argument, sp)`. Meanwhile the caller's stack looks suspended at
// `sp`, so that another thread can walk it.
void gort_call_suspended(void* argument, void (*fn)(void*, const void*));
}

namespace gort::internal {

inline constexpr bool kSanitized = kRaceDetector || kAddressSanitizer;

// How many threads are walking stacks while they hold up every P. No goroutine
// is paused while there are any, since it might hold the unwinder's lock; see
// report/traceback.cc.
inline constinit std::atomic<int> stack_walkers = 0;

// What the sanitizers, which call a context a fiber, know about one. Without
// them it is empty.
class Fiber {
 public:
#if defined(GORT_INTERNAL_TSAN) || defined(GORT_INTERNAL_ASAN)
  // Makes this the fiber of the calling thread's own stack.
  void AdoptThread();
  void Create(std::span<const std::byte> stack);
  void Destroy();
  // Calls gort_switch. With `for_good`, this context is never resumed.
  void Switch(std::atomic<void*>& save, void* resume, Fiber& to, bool for_good);
  // The first call on a new stack.
  static void Begin();
  // The running context has moved to `stack`. Returns the one that it left.
  std::span<const std::byte> Moved(std::span<const std::byte> stack);

 private:
  void* handle_ = nullptr;  // TSan's fiber, or ASan's fake stack.
  [[maybe_unused]] const void* base_ = nullptr;
  [[maybe_unused]] size_t size_ = 0;
#else
  void AdoptThread() {}
  void Create(std::span<const std::byte>) {}
  void Destroy() {}
  [[gnu::always_inline]] void Switch(std::atomic<void*>& save, void* resume,
                                     Fiber&, bool) {
    gort_switch(&save, resume);
  }
  static void Begin() {}
  std::span<const std::byte> Moved(std::span<const std::byte>) { return {}; }
#endif
};

struct Context {
  // Where it was suspended. Null from just before it resumes until it has left
  // its stack again. A goroutine may be readied while it is still on its
  // thread, and whoever picks it then waits for this to be set.
  std::atomic<void*> sp = nullptr;
  [[no_unique_address]] Fiber fiber;
};

// Tells the sanitizers that a stack's frames, which reach down to `sp`, are
// gone.
void ScrubStack(std::span<std::byte> stack, const void* sp);
// Has the leak checker look for pointers in memory that malloc does not own.
void AddLeakRoot(const void* begin, size_t size);
void RemoveLeakRoot(const void* begin, size_t size);
// Has it overlook whatever the words from `begin` to `end` point to.
void ExcuseLeaks(const void* begin, const void* end);

bool UnderValgrind();

// Tells Valgrind, if it is there, of a stack. It then takes a jump to that
// stack for a switch, and not for a huge frame.
void AnnounceStack(const std::byte* base, size_t size);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_STACK_CONTEXT_H_
