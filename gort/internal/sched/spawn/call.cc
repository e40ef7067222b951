#include "gort/internal/sched/spawn/call.h"

#include <cstddef>
#include <span>

#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/preempt/ownership.h"
#include "gort/internal/sched/stack/context.h"
#include "gort/internal/sched/stack/stack.h"

namespace gort::internal {
namespace {

// Lends a goroutine, or a plain thread, another stack.
class Excursion {
 public:
  Excursion(StackClass size_class, absl::FunctionRef<void()> fn)
      : fn_(fn), stack_(Borrow(size_class)) {}
  Excursion(const Excursion&) = delete;
  Excursion& operator=(const Excursion&) = delete;

  ~Excursion() {
    const RaceHidden hidden;
    fiber().Moved(home_);
    if (goroutine_ != nullptr) goroutine_->stack = outer_;
    ScrubStack(stack_.base, stack_.size(), stack_.start - kEntryFrames);
    FreeStack(stack_);
  }

  void Run() { gort_call_on_stack(stack_.start, &Arrive, this); }

 private:
  // More than Arrive's own frames, which are all that unwinding leaves marked.
  static constexpr size_t kEntryFrames = 4096;

  static Stack& Borrow(StackClass size_class) {
    const RaceHidden hidden;
    return TakeStack(size_class);
  }

  static void Arrive(void* argument) {
    Excursion& self = *static_cast<Excursion*>(argument);
    self.home_ = self.fiber().Moved({self.stack_.base, self.stack_.size()});
    if (const RaceHidden hidden; self.goroutine_ != nullptr) {
      self.goroutine_->stack = &self.stack_;
    }
    self.fn_();
  }

  Fiber& fiber() {
    return goroutine_ == nullptr ? thread_fiber_ : goroutine_->context.fiber;
  }

  const absl::FunctionRef<void()> fn_;
  Stack& stack_;
  Goroutine* const goroutine_ = ThisThread().goroutine;
  Stack* const outer_ = goroutine_ == nullptr ? nullptr : goroutine_->stack;
  Fiber thread_fiber_;
  std::span<const std::byte> home_;
};

}  // namespace

BlockingScope::BlockingScope() { EnterBlockingCall(); }
BlockingScope::~BlockingScope() { GiveWayIfDue(); }

void RunOnStack(int64_t bytes, absl::FunctionRef<void()> fn) {
  Excursion(StackClassFor(bytes), fn).Run();
}

}  // namespace gort::internal
