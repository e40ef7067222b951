#include "gort/gort.h"

#include <pthread.h>

#include <utility>

#include "gort/internal/base/environment.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/process/lifecycle.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/stack/stack.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/rand.h"

namespace gort {

using internal::Goroutine;
using internal::Machine;
using internal::RaceHidden;
using internal::ThisThread;

namespace {

// Otherwise all the children of a process would draw the same numbers.
[[maybe_unused]] const int reseeds_after_fork =
    pthread_atfork(nullptr, nullptr, [] { ThisThread().random = 0; });

constinit RandSource source;

}  // namespace

RandSource::result_type RandSource::operator()() const {
  return internal::RandomBits();
}

RandSource& Rand() { return source; }

void StartRuntime(const RuntimeOptions& options) {
  if (!internal::StartWith(options.handle_signals, options.on_thread_start)) {
    internal::ThrowPanic("gort: StartRuntime after the runtime has started");
  }
}

void Gosched() { internal::Yield(); }

void Goexit() { internal::ThrowGoexit(); }

int GOMAXPROCS(int n) {
  return n > 0 ? internal::SetProcs(n) : internal::CurrentProcs();
}

void SetDefaultGOMAXPROCS() { internal::SetProcs(0); }

int NumCPU() { return internal::CpuCount(); }

int NumGoroutine() { return static_cast<int>(internal::CountGoroutines()); }

int64_t GoroutineId() {
  const Goroutine* self = ThisThread().goroutine;
  return self == nullptr ? 0 : self->id;
}

void LockOSThread() {
  const RaceHidden hidden;
  Goroutine* self = ThisThread().goroutine;
  if (self == nullptr) return;
  Machine& machine = *ThisThread().machine;
  ++machine.bind_depth;
  machine.bound = self;
  self->bound = &machine;
}

void UnlockOSThread() {
  const RaceHidden hidden;
  Goroutine* self = ThisThread().goroutine;
  // A thread's lock binds a goroutine too, at depth 0.
  if (self == nullptr || ThisThread().machine->bind_depth == 0) return;
  if (--self->bound->bind_depth == 0) {
    std::exchange(self->bound, nullptr)->bound = nullptr;
  }
}

int64_t SetDefaultStackSize(int64_t bytes) {
  const internal::StackClass size_class = internal::StackClassFor(bytes);
  const RaceHidden hidden;
  return static_cast<int64_t>(
      internal::SizeOf(internal::SetDefaultStackClass(size_class)));
}

int SetMaxThreads(int n) {
  if (n <= 0) internal::ThrowPanic("gort: the thread limit must be positive");
  internal::SchedulerLock lock;
  lock.WakeSpawner();
  return std::exchange(internal::sched.max_threads, n);
}

}  // namespace gort
