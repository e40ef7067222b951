// The making and ending of threads. Creating one allocates, and so may wait for
// a paused thread; only the spawner does it, and nobody waits for the spawner.
//
// No thread of the runtime's takes the loader's lock, to start or to run:
// dlopen holds it across initializers, which may wait for goroutines. So they
// use no dlsym, and no thread_local that has a destructor.

#include "gort/internal/sched/machine.h"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <new>
#include <string>
#include <utility>

#include "gort/internal/base/fatal.h"
#include "gort/internal/base/fence.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/dispatch.h"
#include "gort/internal/sched/hazard.h"
#include "gort/internal/sched/idle.h"
#include "gort/internal/sched/preempt/pause.h"
#include "gort/internal/sched/preempt/pin.h"
#include "gort/internal/sched/scheduler.h"

namespace gort::internal {

// Every C++ runtime defines it, but libc++abi's header does not declare it.
ExceptionState* ThreadExceptionState() noexcept asm("__cxa_get_globals");

namespace {

constexpr size_t kSignalStackSize = 256 << 10;
constexpr Nanos kRefusalDelay = 50 * kMillisecond;
constexpr const char* kThreadLimits =
    "the limits are ulimit -u, ulimit -v, the cgroup's pids.max and "
    "kernel.threads-max";

// Ms block what the thread that started the runtime did.
sigset_t program_mask;

// Returns 0 or an errno.
int CreateThread(void* (*run)(void*), void* argument) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  const int error = pthread_create(&thread, nullptr, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error == 0) pthread_detach(thread);
  return error;
}

[[noreturn]] void FailToStart(int error) {
  Fatal((std::string("cannot create the runtime's threads: ") +
         std::strerror(error) + " (" + kThreadLimits + ")")
            .c_str());
}

// A sanitizer may have given the thread a signal stack, and will free it.
void AcceptSignals(Machine& machine) {
  stack_t stack{};
  sigaltstack(nullptr, &stack);
  if ((stack.ss_flags & SS_DISABLE) != 0) {
    stack.ss_sp = machine.signal_stack;
    stack.ss_flags = 0;
    stack.ss_size = kSignalStackSize;
    sigaltstack(&stack, nullptr);
  }
  sigset_t mask = program_mask;
  for (const int needed : {kPauseSignal, SIGSEGV, SIGBUS}) {
    sigdelset(&mask, needed);
  }
  pthread_sigmask(SIG_SETMASK, &mask, nullptr);
}

// Another thread may take over the Machine while this one is still ending.
void RefuseSignals(Machine& machine) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, nullptr);
  stack_t stack{};
  sigaltstack(nullptr, &stack);
  if (stack.ss_sp == machine.signal_stack) {
    stack.ss_flags = SS_DISABLE;
    sigaltstack(&stack, nullptr);
  }
}

void BindToThread(Machine& machine, ThreadState& thread) {
  thread.machine = &machine;
  if (!membarrier_ready) {
    thread.attention = kNeedsFence;
  } else if (machine.light_hazard == nullptr) {
    machine.light_hazard = NewLightHazardSlot();
  }
  thread.light_hazard = machine.light_hazard;
  machine.thread = &thread;
  machine.tid = gettid();
  machine.error_number = &errno;
  machine.exceptions = ThreadExceptionState();
  machine.g0.fiber.AdoptThread();
  pthread_getcpuclockid(pthread_self(), &machine.cpu_clock);
  pthread_setname_np(pthread_self(), "gort-m");
  IgnoreRacesOn(machine.error_number);
  CreatePauseTimer(machine);
  AcceptSignals(machine);
}

// The reverse of BindToThread.
void Retire(SchedulerLock& lock, ThreadState& thread) {
  Machine& machine = *std::exchange(thread.machine, nullptr);
  thread.attention = 0;
  thread.light_hazard = nullptr;
  machine.alive = false;
  --sched.threads;
  --sched.awake;
  DeletePauseTimer(machine);
  lock.WakeSpawner();
}

void* RunMachine(void* argument) {
  ThreadState& thread = ThisThread();
  Pin(thread);
  Machine& machine = *static_cast<Machine*>(argument);
  BindToThread(machine, thread);
  {
    const SchedulerLock lock;
    machine.alive = true;
    --sched.starting;
    ++sched.threads;
    ++sched.awake;
  }
  RunScheduler(thread);
  RefuseSignals(machine);
  {
    SchedulerLock lock;
    Retire(lock, thread);
    sched.unused_machines.PushBack(machine);
  }
  Unpin(thread);
  return nullptr;
}

Machine& NewMachine() {
  if (const SchedulerLock lock; !sched.unused_machines.empty()) {
    return *sched.unused_machines.PopFront();
  }
  std::byte* pages = MapPages(kSignalStackSize + sizeof(Machine), "a thread");
  auto* machine = new (pages + kSignalStackSize) Machine;
  machine->signal_stack = pages;
  const SchedulerLock lock;
  machine->next_of_all = sched.all_machines;
  sched.all_machines = machine;
  return *machine;
}

// Returns 0 or an errno.
int AddMachine() {
  Machine& machine = NewMachine();
  if (const SchedulerLock lock; true) ++sched.starting;
  const int error = CreateThread(&RunMachine, &machine);
  if (error != 0) {
    const SchedulerLock lock;
    --sched.starting;
    sched.unused_machines.PushBack(machine);
  }
  return error;
}

[[noreturn]] void RunSpawner() {
  bool warned = false;
  for (;;) {
    bool wanted = false;
    bool starved = false;
    bool stuck = false;
    int limit = 0;
    if (const SchedulerLock lock; true) {
      limit = sched.max_threads;
      wanted = sched.WantsSpareMachine();
      starved = sched.starved && sched.threads + sched.starting >= limit;
      stuck = sched.bound_and_waiting >= limit && sched.starting == 0 &&
              sched.bound_and_waiting == sched.threads &&
              sched.waiting_lock_holders == 0 && !sched.stopped;
    }
    if (stuck) {
      Fatal(
          "thread exhaustion: every thread that gort::SetMaxThreads allows is "
          "locked to a goroutine");
    }
    const int error = wanted ? AddMachine() : 0;
    if (error != 0 && !std::exchange(warned, true)) {
      Warn("cannot create a thread, so goroutines may wait: %s (%s)",
           std::strerror(error), kThreadLimits);
    } else if (starved && !std::exchange(warned, true)) {
      Warn(
          "goroutines are waiting at the %d-thread limit (gort::SetMaxThreads)",
          limit);
    }
    if (error != 0) {
      Note().SleepUntil(RealNow() + kRefusalDelay);
    } else if (!wanted) {
      sched.spawner_note.SleepUntil(kNever);
    }
  }
}

}  // namespace

// The Machine is not reused, since the thread keeps its signal stack.
void BecomePlainThread() {
  const Pinned pinned;
  ThreadState& thread = pinned.thread();
  SetBubble(thread, nullptr);
  SchedulerLock lock;
  if (thread.processor != nullptr) HandOff(lock, Detach(thread));
  std::exchange(thread.goroutine, nullptr)->set_status(GoroutineStatus::kDead);
  thread.machine->running = nullptr;
  Retire(lock, thread);
}

void StartServiceThread(void (*run)(), const char* name) {
  struct Service {
    void (*run)();
    const char* name;
  };
  const int error = CreateThread(
      [](void* argument) -> void* {
        Pin(ThisThread());
        const Service service = *static_cast<Service*>(argument);
        delete static_cast<Service*>(argument);
        pthread_setname_np(pthread_self(), service.name);
        if (const SchedulerLock lock; true) ++sched.service_threads;
        service.run();
        return nullptr;
      },
      new Service{run, name});
  if (error != 0) FailToStart(error);
}

void StartMachines() {
  pthread_sigmask(SIG_SETMASK, nullptr, &program_mask);
  if (const int error = AddMachine(); error != 0) FailToStart(error);
  StartServiceThread(&RunSpawner, "gort-spawner");
}

}  // namespace gort::internal
