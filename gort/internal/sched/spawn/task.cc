// A goroutine's life, apart from its scheduling:
//
//  1. NewTask takes a free G, and the creator builds the closure in it.
//  2. StartTask makes it runnable. It gets a stack only when it first runs.
//  3. RunTask runs the closure and destroys it, and then the goroutine's
//     GoroutineLocal values. Goexit is an exception that RunTask catches.
//  4. The scheduler calls ReleaseStack and FreeGoroutine.
//
// A bubble that cannot unwind a goroutine calls Abandon in place of 3 and 4.

#include <unwind.h>

#include <cstdlib>
#include <exception>
#include <memory>
#include <optional>
#include <utility>

#include "gort/internal/base/race.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/pin.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/spawn/spawn.h"

namespace gort::internal {
namespace {

constinit std::atomic<std::terminate_handler> outer_terminate = nullptr;

// The first Goexit installs this, to explain why std::terminate was called.
[[noreturn]] void OnTerminate() {
  if (InGoexit()) {
    Fatal("Goexit cannot unwind through a noexcept function or a destructor");
  }
  outer_terminate.load()();
  std::abort();
}

// Calls `use` with the P's cache of Gs, or without a P with the shared one.
template <typename Use>
[[gnu::always_inline]] inline decltype(auto) WithCache(Processor* processor,
                                                       Use use) {
  if (processor != nullptr) [[likely]] {
    return use(processor->goroutines);
  }
  const SpinLockHolder hold(shared_goroutine_cache.lock);
  return use(shared_goroutine_cache.cache);
}

// The caller is not pinned, since this frees memory.
void DeleteExtras(Goroutine& goroutine) {
  const RaceHidden hidden;
  const GoroutineExtras* extras = goroutine.extras.exchange(nullptr);
  ResumptionBarrier::Pass();  // A dump may be reading the name.
  delete extras;
}

// Relaxed: written by the goroutine itself, or before it started.
GoroutineExtras* ExtrasOf(const Goroutine& goroutine) {
  return goroutine.extras.load(std::memory_order_relaxed);
}

[[gnu::always_inline]] inline Goroutine& NewGoroutine() {
  if (ThisThread().machine == nullptr) [[unlikely]] {
    EnsureStarted();
  }
  const Pinned pinned;
  Goroutine& goroutine = WithCache(
      pinned.processor(),
      [](GoroutineCache& cache) -> Goroutine& { return cache.Take(); });
  const Goroutine* parent = pinned.thread().goroutine;
  goroutine.set_status(GoroutineStatus::kIdle);
  goroutine.parent_id = parent == nullptr ? 0 : parent->id;
  goroutine.created_by = nullptr;
  goroutine.bubble = pinned.thread().bubble;
  goroutine.stack_class = default_stack_class.load(std::memory_order_relaxed);
  goroutine.system = false;
  return goroutine;
}

[[gnu::noinline]] Goroutine& NewGoroutineWith(const SpawnOptions& options) {
  std::optional<StackClass> stack_class;
  if (options.stack_size != 0) stack_class = StackClassFor(options.stack_size);
  if (options.main) stack_class = MainStackClass();
  std::unique_ptr<GoroutineExtras> extras;
  if (!options.name.empty()) {
    extras = std::make_unique<GoroutineExtras>();
    extras->name = options.name;
  }
  Goroutine& goroutine = NewGoroutine();
  const RaceHidden hidden;
  goroutine.stack_class = stack_class.value_or(goroutine.stack_class);
  goroutine.extras = extras.release();
  goroutine.system = options.system;
  if (options.creator.return_address != nullptr) {
    goroutine.created_by = options.creator.return_address;
    goroutine.parent_id = options.creator.goroutine;
  }
  if (options.system) goroutine.bubble = nullptr;
  if (options.main) goroutine.id = kMainGoroutineId;
  return goroutine;
}

void Recycle(GoroutineCache& cache, Goroutine& goroutine) {
  goroutine.set_status(GoroutineStatus::kDead);
  goroutine.in_goexit = false;
  goroutine.in_blocking_call.store(false, std::memory_order_relaxed);
  goroutine.stack = nullptr;
  goroutine.bound = nullptr;
  cache.Put(goroutine);
}

}  // namespace

Creator Creator::Here() {
  const RaceHidden hidden;
  const Goroutine* self = ThisThread().goroutine;
  return {__builtin_return_address(0), self == nullptr ? 0 : self->id};
}

Task& NewTask(const SpawnOptions* options) {
  return (options == nullptr ? NewGoroutine() : NewGoroutineWith(*options))
      .task;
}

[[gnu::noinline]] void StartTask(Task& task, Task::Act act) {
  Goroutine& goroutine = *task.owner;
  const Pinned pinned;
  task.act = act;
  if (goroutine.created_by == nullptr) {
    goroutine.created_by = __builtin_return_address(0);
  }
  goroutine.first_float_control = gort_get_float_control();
  goroutine.spawn_edge.Capture();
  if (!goroutine.system) {
    WithCache(pinned.processor(),
              [](GoroutineCache& cache) { cache.CountStart(); });
  }
  Emit(Event::kSpawn, pinned.processor(), goroutine);
  if (goroutine.bubble != nullptr) [[unlikely]] {
    goroutine.set_status(GoroutineStatus::kRunnable);
    goroutine.bubble->OnSpawn(goroutine);
  } else {
    MakeRunnable(pinned.thread(), goroutine);
  }
}

void DiscardTask(Task& task) {
  Goroutine& goroutine = *task.owner;
  DeleteExtras(goroutine);
  const Pinned pinned;
  WithCache(pinned.processor(),
            [&](GoroutineCache& cache) { Recycle(cache, goroutine); });
}

void RunTask(Goroutine& goroutine) {
  goroutine.spawn_edge.Join();
  // A failed bubble starts a goroutine with `in_goexit` set, only to destroy
  // its closure. For TSan, that comes after all that the bubble's others did.
  if (goroutine.in_goexit) RaceAcquire(goroutine.bubble);
  try {
    gort_call_task(goroutine.task,
                   goroutine.in_goexit ? Task::Action::kDestroy
                                       : Task::Action::kRunAndDestroy,
                   goroutine.task.act);
  } catch (GoexitSignal& signal) {
    signal.received = true;
  } catch (...) {
    ReportPanic();
  }
  if (GoroutineExtras* extras = ExtrasOf(goroutine)) [[unlikely]] {
    extras->locals.DestroyAll();
    DeleteExtras(goroutine);
  }
  if (goroutine.bubble != nullptr) [[unlikely]] {
    goroutine.bubble->OnExit(goroutine);
    const RaceHidden hidden;
    goroutine.bubble = nullptr;
    SetBubble(ThisThread(), nullptr);
  }
}

void ReleaseStack(Processor* processor, Goroutine& goroutine, const void* sp) {
  Stack& stack = *goroutine.stack;
  goroutine.context.fiber.Destroy();
  ScrubStack(stack.bytes(), sp);
  if (processor == nullptr || !processor->stacks.Keep(stack)) FreeStack(stack);
}

void FreeGoroutine(Processor* processor, Goroutine& goroutine) {
  WithCache(processor, [&](GoroutineCache& cache) {
    if (!goroutine.system) cache.CountEnd();
    Recycle(cache, goroutine);
  });
}

void Abandon(Goroutine& goroutine) {
  ExcuseLeaks(&goroutine.task, &goroutine.task + 1);
  if (const GoroutineExtras* extras = ExtrasOf(goroutine)) {
    ExcuseLeaks(extras, extras + 1);
  }
  DeleteExtras(goroutine);
  const Pinned pinned;
  if (goroutine.stack != nullptr) {
    // It may have parked, and not yet have left its thread.
    void* sp = nullptr;
    for (Backoff backoff;
         (sp = goroutine.context.sp.exchange(nullptr)) == nullptr;) {
      backoff.Wait();
    }
    ResumptionBarrier::Pass(goroutine, sp);
    ExcuseLeaks(sp, goroutine.stack->start);
    ReleaseStack(pinned.processor(), goroutine, sp);
  }
  FreeGoroutine(pinned.processor(), goroutine);
}

// If this exception meets `noexcept` in a failed bubble, the goroutine is
// abandoned. Nothing then points to the exception, which is no leak to report.
GoexitSignal::GoexitSignal(bool exiting) : repeated(exiting) {
  if (const void* self = this; InFailedBubble()) ExcuseLeaks(&self, &self + 1);
}

GoexitSignal::~GoexitSignal() {
  if (!received && std::uncaught_exceptions() == 0) {
    Fatal("Goexit was swallowed by catch (...), which must rethrow it");
  }
}

void ThrowGoexit() {
  Goroutine* goroutine = ThisThread().goroutine;
  if (goroutine == nullptr) Fatal("Goexit called on a plain thread");
  const bool repeated = goroutine->in_goexit;
  if (const RaceHidden hidden; true) {
    goroutine->in_goexit = true;
    if (const auto outer = std::get_terminate(); outer != &OnTerminate) {
      outer_terminate = outer;
      std::set_terminate(&OnTerminate);
    }
  }
  throw GoexitSignal(repeated);
}

bool InGoexit() {
  const Goroutine* goroutine = ThisThread().goroutine;
  return goroutine != nullptr && goroutine->in_goexit;
}

}  // namespace gort::internal

// The personality routine of gort_call_task's frame: the unwinder calls it for
// each exception that comes that far. Its search for a handler does so only if
// the goroutine has none, and the thrower's frames are then still on the stack.
// It is marked as used because only assembly names it, which LTO cannot see.
extern "C" [[gnu::used, gnu::visibility("hidden")]] _Unwind_Reason_Code
gort_personality(int /*version*/, _Unwind_Action actions,
                 _Unwind_Exception_Class /*kind*/,
                 _Unwind_Exception* /*exception*/,
                 _Unwind_Context* /*context*/) {
  namespace internal = gort::internal;
  if ((actions & _UA_FORCE_UNWIND) != 0) {
    internal::Fatal(
        "pthread_exit or pthread_cancel on a goroutine, which does not own its "
        "thread: use gort::Goexit");
  }
  if ((actions & _UA_SEARCH_PHASE) != 0 && !internal::InGoexit()) {
    internal::RecordThrow(*internal::ThisThread().goroutine);
  }
  return _URC_CONTINUE_UNWIND;
}
