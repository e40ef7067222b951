#include "gort/internal/sched/spawn/call.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <span>

#include "absl/cleanup/cleanup.h"
#include "gort/internal/base/os.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/preempt.h"
#include "gort/internal/sched/stack/context.h"
#include "gort/internal/sched/stack/stack.h"

namespace gort::internal {
namespace {

// A call of Blocking is long if it takes this: several times what it costs to
// pass a P to another thread and get one back. After two long calls in a row,
// the next may give its P away at once, and not wait for sysmon to take it.
constexpr Nanos kLongCall = 30 * kMicrosecond;
constexpr uint8_t kLongCallsToHandOff = 2;

// These stand in for the G of a plain thread that is inside WithStack.
constinit thread_local Stack* plain_stack = nullptr;
constinit thread_local Context plain_context;  // Never suspended.

// Null if the caller is on a plain thread's own stack.
const Stack* CurrentStack() {
  const RaceHidden hidden;
  const Goroutine* self = ThisThread().goroutine;
  return self == nullptr ? plain_stack : self->stack;
}

}  // namespace

BlockingScope::BlockingScope(LongCalls& long_calls)
    : long_calls_(long_calls), nested_(SetInBlockingCall(true)) {
  if (long_calls_.load(std::memory_order_relaxed) == kLongCallsToHandOff) {
    HandOffIfFrequent();
  }
  began_ = RealNow();
}

BlockingScope::~BlockingScope() {
  const uint8_t before = long_calls_.load(std::memory_order_relaxed);
  const uint8_t now = RealNow() - began_ < kLongCall
                          ? 0
                          : std::min<uint8_t>(before + 1, kLongCallsToHandOff);
  if (now != before) long_calls_.store(now, std::memory_order_relaxed);
  SetInBlockingCall(nested_);
}

// During the call the new stack is the goroutine's `stack`, so it is the one
// that keeps a guard, and that an overflow is measured against.
void RunOnStack(int64_t bytes, absl::FunctionRef<void()> fn) {
  // More than the frame of `enter`. An exception leaves ASan's marks only
  // there.
  constexpr size_t kEntryFrames = 4096;
  const StackClass size_class = StackClassFor(bytes);
  RaceHide();
  Goroutine* const self = ThisThread().goroutine;
  Context& context = self == nullptr ? plain_context : self->context;
  Stack*& current = self == nullptr ? plain_stack : self->stack;
  Stack* const outer = current;
  Stack& stack = TakeStack(size_class);
  StartUsing(stack, context);
  std::span<const std::byte> outer_bytes;
  auto enter = [&] {
    outer_bytes = context.fiber.Moved(stack.bytes());
    current = &stack;
    RaceShow();
    fn();
  };
  const absl::Cleanup leave = [&] {
    const RaceHidden hidden;
    context.fiber.Moved(outer_bytes);
    current = outer;
    // The outer stack may have lost its guard while the goroutine was parked.
    if (outer != nullptr) StartUsing(*outer, context);
    ScrubStack(stack.bytes(), stack.start - kEntryFrames);
    FreeStack(stack);
  };
  const auto call = [](void* f) { (*static_cast<decltype(enter)*>(f))(); };
  gort_call_on_stack(stack.start, call, &enter);
}

std::span<std::byte> CurrentStackBounds() {
  if (const Stack* stack = CurrentStack()) return stack->bytes();
  // The answer is kept, since for the main thread libc reads /proc/self/maps.
  static constinit thread_local std::span<std::byte> bounds;
  if (!bounds.empty()) return bounds;
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) {
    ThrowPanic("gort: StackBounds: libc cannot find this thread's stack");
  }
  void* base = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &base, &size);
  pthread_attr_destroy(&attributes);
  return bounds = {static_cast<std::byte*>(base), size};
}

// The kernel grows the main thread's stack on demand, and may put other
// mappings in the range that libc reports for it. So on a thread's own stack
// this goes down in steps, each of which msync shows to have no hole.
void TrimCurrentStack() {
  const ErrnoSaver saver;
  const auto page = static_cast<size_t>(getpagesize());
  const std::span<std::byte> stack = CurrentStackBounds();
  const auto bottom = reinterpret_cast<uintptr_t>(stack.data());
  const auto frame = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  if (frame - bottom >= stack.size()) return;  // It is on some other stack.
  // A page is left for this function's locals, and for the calls that it makes.
  uintptr_t end = frame / page - 1;
  const uintptr_t first = (bottom + page - 1) / page;
  for (size_t step = end; end > first && step > 0;) {
    step = std::min(step, end - first);
    std::byte* const from = stack.data() + ((end - step) * page - bottom);
    if (CurrentStack() != nullptr || msync(from, step * page, MS_ASYNC) == 0) {
      madvise(from, step * page, MADV_DONTNEED);
      end -= step;
    } else {
      step /= 2;
    }
  }
}

}  // namespace gort::internal
