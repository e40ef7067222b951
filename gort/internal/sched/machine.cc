// The making of threads, and what happens when no more can be made. Creating a
// thread allocates, and so may wait for a paused one. Therefore only the
// spawner does it, ahead of need, and nobody waits for the spawner.
//
// Waiters for a library's lock or pool can take every thread, while the
// goroutine that would release them has none. The limit never gives way, and
// three rules keep that from being a hang:
//
// 1. The last free thread is a reserve. It runs the goroutines that have
//    started, and holds back new ones, which would most likely block like the
//    rest. Children of a parked lock holder are exempt: it may wait for them.
// 2. The blocked threads may be waiting for a new goroutine after all. So the
//    reserve is waived if no second thread comes free for 10 seconds, or for
//    20 ms if only one or two threads are blocked.
// 3. If work gets no thread for 30 seconds, that is Go's fatal error.
//
// No thread of the runtime's takes the loader's lock, to start or to run:
// dlopen holds it across initializers, which may wait for goroutines. So they
// use no dlsym, and no thread_local that has a destructor.

#include "gort/internal/sched/machine.h"

#include <elf.h>
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <new>
#include <string>
#include <utility>

#include "gort/internal/base/environment.h"
#include "gort/internal/base/fence.h"
#include "gort/internal/base/signals.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/hazard.h"
#include "gort/internal/sched/pin.h"
#include "gort/internal/sched/policy.h"
#include "gort/internal/sched/preempt.h"
#include "gort/internal/sched/scheduler.h"

namespace gort::internal {

// Every C++ runtime defines it, but libc++abi's header does not declare it.
ExceptionState* ThreadExceptionState() noexcept asm("__cxa_get_globals");

namespace {

constexpr size_t kSignalStackSize = 256 << 10;
constexpr Nanos kRefusalDelay = 50 * kMillisecond;
// Linux also refuses threads while another is in execve, which is no shortage.
constexpr int kRefusalsBeforeWarning = 10;
constexpr const char* kThreadLimits =
    "the limits are ulimit -u, ulimit -v, the cgroup's pids.max and "
    "kernel.threads-max";

// Written once, before there is a thread to read them.
constinit const std::function<void()>* on_machine_start = nullptr;
using SpawnerTask = void (*)();
constinit SpawnerTask spawner_task = nullptr;
constinit sigset_t machine_mask = {};
constinit size_t stack_size = 0;  // Of a new thread. 0 is libc's default.

// A thread inherits its creator's affinity and priority. The runtime's should
// have the process's, which are the main thread's, whichever thread starts it.
class Scheduling {
 public:
  void CopyFromMainThread() {
    const pid_t main = getpid();
    errno = 0;
    policy_ = sched_getscheduler(main);
    sched_getparam(main, &parameters_);
    sched_getaffinity(main, sizeof cpus_, cpus_.data());
    nice_ = getpriority(PRIO_PROCESS, static_cast<id_t>(main));
    wanted_ = errno == 0 && gettid() != main;
  }

  // Raising a priority takes a privilege; without it, the inherited one stays.
  void ApplyToCaller() const {
    if (!wanted_) return;
    sched_setaffinity(0, sizeof cpus_, cpus_.data());
    sched_setscheduler(0, policy_, &parameters_);
    setpriority(PRIO_PROCESS, 0, nice_);
  }

 private:
  bool wanted_ = false;
  CpuMask cpus_ = {};
  int policy_ = 0;
  sched_param parameters_ = {};
  int nice_ = 0;
};

// Applied to the threads that are created at start-up. Later threads inherit
// from the spawner, and so follow a later `taskset -a`.
constinit Scheduling process_scheduling;

// An M's own stack runs only the scheduler, but libc also puts the thread's
// thread-locals there. Where address space is short, it gets little more.
size_t ThreadStackSize() {
  constexpr size_t kAmpleAddressSpace = size_t{1} << 40;
  if (AddressSpace() >= kAmpleAddressSpace) return 0;
  size_t size = 256 << 10;
  ForEachSegment([&](const LoadedSegment& segment) {
    if (segment.type == PT_TLS) size += segment.size;
  });
  return size;
}

// The thread starts with every signal blocked. Returns 0 or an errno.
int CreateThread(void* (*run)(void*), void* argument) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  if (stack_size != 0) pthread_attr_setstacksize(&attributes, stack_size);
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  const int error = pthread_create(&thread, &attributes, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  pthread_attr_destroy(&attributes);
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
  pthread_sigmask(SIG_SETMASK, &machine_mask, nullptr);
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
  CreatePauseTimer(machine);
}

// The reverse of BindToThread.
void UnbindFromThread(SchedulerLock& lock, ThreadState& thread) {
  Machine& machine = *std::exchange(thread.machine, nullptr);
  thread.attention = 0;
  thread.light_hazard = nullptr;
  EndTrial(lock, machine);
  machine.alive = false;
  --sched.threads;
  --sched.awake;
  lock.WakeSpawner();
}

void* RunMachine(void* argument) {
  Machine& machine = *static_cast<Machine*>(argument);
  pthread_setname_np(pthread_self(), "gort-m");
  if (const RaceHidden hidden; true) AcceptSignals(machine);
  if (on_machine_start != nullptr) {
    RaceAcquire(&on_machine_start);
    (*on_machine_start)();
  }
  ThreadState& thread = ThisThread();
  Pin(thread);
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
  DeletePauseTimer(machine);
  {
    SchedulerLock lock;
    UnbindFromThread(lock, thread);
    sched.unused_machines.PushBack(machine);
  }
  Unpin(thread);
  return nullptr;
}

void* RunFirstMachine(void* argument) {
  process_scheduling.ApplyToCaller();
  return RunMachine(argument);
}

Machine& NewMachine() {
  if (const SchedulerLock lock; !sched.unused_machines.empty()) {
    return *sched.unused_machines.PopFront();
  }
  LeaveMappingsForThread();
  std::byte* pages = MapPages(kSignalStackSize + sizeof(Machine), "a thread");
  auto* machine = new (pages + kSignalStackSize) Machine;
  machine->signal_stack = pages;
  const SchedulerLock lock;
  machine->next_of_all = sched.all_machines;
  sched.all_machines = machine;
  return *machine;
}

// Returns 0 or an errno.
int AddMachine(void* (*run)(void*)) {
  Machine& machine = NewMachine();
  if (const SchedulerLock lock; true) ++sched.starting;
  const int error = CreateThread(run, &machine);
  const SchedulerLock lock;
  sched.refusal = error;
  if (error != 0) {
    --sched.starting;
    sched.unused_machines.PushBack(machine);
  }
  return error;
}

[[noreturn]] void RunSpawner() {
  bool warned = false;
  int refusals = 0;  // In a row.
  for (Nanos task_due = RealNow() + kSecond;;) {
    if (RealNow() >= task_due) {
      spawner_task();
      MarkUnusedStacks();
      task_due = RealNow() + kSecond;
    }
    bool wanted = false;
    bool starved = false;
    int limit = 0;
    if (const SchedulerLock lock; true) {
      limit = sched.max_threads;
      wanted = sched.WantsSpareMachine();
      starved =
          (sched.starved || !sched.held_back.empty()) && sched.AtThreadLimit();
    }
    const int error = wanted ? AddMachine(&RunMachine) : 0;
    if (wanted) refusals = error != 0 ? refusals + 1 : 0;
    if (refusals == kRefusalsBeforeWarning && !std::exchange(warned, true)) {
      Warn("cannot create a thread, so goroutines may wait: %s (%s)",
           std::strerror(error), kThreadLimits);
    } else if (starved && !std::exchange(warned, true)) {
      Warn(
          "goroutines are waiting at the %d-thread limit (gort::SetMaxThreads)",
          limit);
    }
    if (error != 0) {
      Note().SleepUntil(RealNow() + kRefusalDelay);
    } else if (!wanted && !CoolOneSlab()) {
      sched.spawner_note.SleepUntil(task_due);
    }
  }
}

[[noreturn]] void ReportExhaustion(int threads, int refusal) {
  std::array<char, 320> text;
  if (refusal == 0) {
    std::snprintf(text.data(), text.size(),
                  "thread exhaustion: goroutines cannot run, since all threads "
                  "are taken at the %d-thread limit (gort::SetMaxThreads)",
                  threads);
  } else {
    std::snprintf(text.data(), text.size(),
                  "thread exhaustion: goroutines cannot run, since all %d "
                  "threads are taken and the system refuses another: %s (%s)",
                  threads, strerrordesc_np(refusal), kThreadLimits);
  }
  ReportDeadlock(text.data());
}

void SetAside(Goroutine& goroutine) {
  sched.held_back.PushBack(goroutine);
  sched.newest_held_parent =
      std::max(sched.newest_held_parent, goroutine.parent_id);
}

}  // namespace

bool HoldBack(Goroutine& goroutine) {
  SchedulerLock lock;
  if (!sched.LacksSpareThread() ||
      (goroutine.parent_id != 0 &&
       goroutine.parent_id == sched.parked_lock_holder)) {
    return false;
  }
  if (sched.held_back.empty()) lock.WakeSpawner();
  SetAside(goroutine);
  return true;
}

void AdmitChildrenOf(SchedulerLock& lock, const Goroutine& holder) {
  sched.parked_lock_holder = holder.id;
  if (holder.id > sched.newest_held_parent) return;
  // A child may have been held back before its parent had parked.
  sched.newest_held_parent = 0;
  for (int64_t left = sched.held_back.size(); left > 0; --left) {
    Goroutine& each = *sched.held_back.PopFront();
    if (each.parent_id == holder.id) {
      sched.global.PushBack(each);
      StartSpinner(lock);
    } else {
      SetAside(each);
    }
  }
}

void WatchThreadShortage(Nanos now) {
  // When threads were last plentiful, and when work last could get one.
  static Nanos plentiful_at = now;
  static Nanos served_at = now;
  static Nanos searched_at = 0;
  const bool any_local_work = AnyLocalWork();
  int threads = 0;
  int refusal = 0;
  {
    SchedulerLock lock;
    const bool can_grow = !sched.AtThreadLimit() && sched.refusal == 0;
    const bool made_headway = std::exchange(sched.released_some, false);
    if (can_grow || sched.FreeThreads() > 1 ||
        (made_headway && !sched.reserve_waived)) {
      plentiful_at = now;
    }
    // A few blocked threads are no crowd round a lock: the limit is just low.
    const int blocked = sched.threads - sched.running_processors -
                        sched.FreeThreads() + sched.spinning -
                        sched.paused_count;
    sched.reserve_waived =
        now - plentiful_at >=
        (blocked < 3 ? 2 * kSlice : sched.exhaustion_delay / 3);
    if (!sched.held_back.empty() &&
        (sched.reserve_waived || sched.FreeThreads() > 1)) {
      ReleaseHeldBack(lock);
      StartSpinner(lock);
    }
    // The search is slow, so a fruitless one is not repeated at once.
    if (sched.starved && !can_grow && now - searched_at >= kSlice &&
        !ResumeBoundGoroutine(lock)) {
      searched_at = now;
    }
    const bool work_waits = any_local_work || !sched.global.empty() ||
                            !sched.urgent.empty() || !sched.held_back.empty();
    if (sched.thread_came_free.exchange(false) || can_grow || !work_waits ||
        sched.stopped || !(sched.starved || !sched.held_back.empty())) {
      served_at = now;
    }
    if (now - served_at < sched.exhaustion_delay) return;
    threads = sched.threads;
    refusal = sched.AtThreadLimit() ? 0 : sched.refusal;
  }
  ReportExhaustion(threads, refusal);
}

// The Machine is not reused, since the thread keeps its signal stack.
void BecomePlainThread() {
  const Pinned pinned;
  ThreadState& thread = pinned.thread();
  SetBubble(thread, nullptr);
  DeletePauseTimer(*thread.machine);
  SchedulerLock lock;
  if (thread.processor != nullptr) HandOff(lock, Detach(thread));
  std::exchange(thread.goroutine, nullptr)->set_status(GoroutineStatus::kDead);
  thread.holder = 0;
  thread.machine->running = nullptr;
  UnbindFromThread(lock, thread);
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
        process_scheduling.ApplyToCaller();
        if (const SchedulerLock lock; true) ++sched.service_threads;
        service.run();
        return nullptr;
      },
      new Service{run, name});
  if (error != 0) FailToStart(error);
}

void StartMachines(const std::function<void()>& on_start,
                   void (*each_second)()) {
  if (on_start) on_machine_start = new std::function(on_start);
  RaceRelease(&on_machine_start);
  spawner_task = each_second;
  stack_size = ThreadStackSize();
  sched.thread_per_goroutine = DebugSetting("threadpergoroutine", 0) != 0;
  process_scheduling.CopyFromMainThread();
  // As in any pool, the threads inherit the mask of the one that starts them.
  // They need the signals that report an overflow and pause a spinner.
  pthread_sigmask(SIG_SETMASK, nullptr, &machine_mask);
  if (SignalHandlersAllowed()) {
    for (const int signal : {SIGSEGV, SIGBUS, kPauseSignal}) {
      sigdelset(&machine_mask, signal);
    }
  }
  if (const int error = AddMachine(&RunFirstMachine); error != 0)
    FailToStart(error);
  StartServiceThread(&RunSpawner, "gort-spawner");
}

}  // namespace gort::internal
