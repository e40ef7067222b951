#include "gort/internal/sched/spawn/call.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>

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

// Stands in for the G of a plain thread that is inside WithStack.
struct PlainThreadStack {
  Stack* stack = nullptr;
  Context context;  // Never suspended.
};
constinit thread_local PlainThreadStack plain_thread;

// One call that a goroutine, or a plain thread, makes on another stack. During
// the call that stack is the goroutine's `stack`, so it is the one that keeps a
// guard, and that an overflow is measured against.
class CallOnStack {
 public:
  CallOnStack(StackClass size_class, absl::FunctionRef<void()> fn) : fn_(fn) {
    const RaceHidden hidden;
    stack_ = &TakeStack(size_class);
    StartUsing(*stack_, context_);
  }
  CallOnStack(const CallOnStack&) = delete;
  CallOnStack& operator=(const CallOnStack&) = delete;

  ~CallOnStack() {
    const RaceHidden hidden;
    context_.fiber.Moved(outer_bytes_);
    current_ = outer_;
    // The outer stack may have lost its guard while the goroutine was parked.
    if (outer_ != nullptr) StartUsing(*outer_, context_);
    ScrubStack(stack_->bytes(), stack_->start - kEntryFrames);
    FreeStack(*stack_);
  }

  void Run() { gort_call_on_stack(stack_->start, &Enter, this); }

 private:
  // More than Enter's own frame. An exception leaves ASan's marks only there.
  static constexpr size_t kEntryFrames = 4096;

  static void Enter(void* argument) {
    CallOnStack& self = *static_cast<CallOnStack*>(argument);
    if (const RaceHidden hidden; true) {
      self.outer_bytes_ = self.context_.fiber.Moved(self.stack_->bytes());
      self.outer_ = std::exchange(self.current_, self.stack_);
    }
    self.fn_();
  }

  const absl::FunctionRef<void()> fn_;
  Goroutine* const goroutine_ = ThisThread().goroutine;
  Context& context_ =
      goroutine_ == nullptr ? plain_thread.context : goroutine_->context;
  Stack*& current_ =
      goroutine_ == nullptr ? plain_thread.stack : goroutine_->stack;
  Stack* stack_ = nullptr;
  Stack* outer_ = nullptr;
  std::span<const std::byte> outer_bytes_;
};

// Null if the caller is on a plain thread's own stack.
const Stack* CurrentStack() {
  const RaceHidden hidden;
  const Goroutine* self = ThisThread().goroutine;
  return self == nullptr ? plain_thread.stack : self->stack;
}

// The answer is kept, since for the main thread libc reads /proc/self/maps.
std::span<std::byte> ThreadStackBounds() {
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

void RunOnStack(int64_t bytes, absl::FunctionRef<void()> fn) {
  CallOnStack(StackClassFor(bytes), fn).Run();
}

std::span<std::byte> CurrentStackBounds() {
  const Stack* stack = CurrentStack();
  return stack != nullptr ? stack->bytes() : ThreadStackBounds();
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
