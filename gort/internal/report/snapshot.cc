// A stack can be walked only while it stands still. How that is brought about
// depends on where its goroutine is:
//
//  - Suspended. It is walked from outside, behind a ResumptionBarrier. That
//    holds up every switch, so stacks are taken a small batch at a time.
//  - Computing, or paused. Its thread is asked to walk the stack itself, in the
//    handler of the pause signal, which interrupts no system call.
//  - Blocked in the kernel. Any signal might make the call fail with EINTR, so
//    only the innermost frame is taken, from procfs.
//
// A goroutine can pass from one of these to another at any time, so Follow
// keeps trying. A dying process has it easier: nothing is resumed any more,
// EINTR does not matter, and so every thread is simply sent a signal.

#include "gort/internal/report/snapshot.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "gort/internal/base/signals.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/report/report.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/pin.h"
#include "gort/internal/sched/preempt.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/wait/plain_thread.h"
#include "gort/internal/sched/wait/sema.h"

namespace gort::internal {

// The search for the stack of a goroutine that was on a thread. The asker puts
// it in `Machine::stack_request`. If that thread takes it out, the asker must
// wait for kAnswered, which is the thread's last touch.
//
// The thread may have been interrupted inside the unwinder, by an exception or
// a call of backtrace, and a walk would then wait for a lock that the thread
// holds itself. It cannot tell, so the asker finds out for it:
//
//  1. kStill: the thread is in its handler, and waits there.
//  2. kProbing: the asker takes and releases the unwinder's locks.
//  3. kMayWalk: that has worked, so the thread holds none of them.
//
// If the asker blocks in step 2, or is slow to come, the thread answers without
// a walk. It then goes on and releases the lock, and is asked again.
struct StackRequest {
  enum Step { kPosted, kStill, kProbing, kMayWalk, kAnswered };

  // For the asker. Fails if the thread has answered meanwhile.
  bool Advance(Step from, Step to) {
    return step.compare_exchange_strong(from, to);
  }

  const Goroutine& goroutine;
  Snapshot& snapshot;
  const pid_t asker = gettid();
  const Nanos deadline = RealNow() + 3 * kSecond;
  // How long the thread waits for the asker. It is short because two threads
  // may be asking each other, but a dying thread is asked by nobody.
  const Nanos patience = CallerIsDying() ? kSecond : 20 * kMillisecond;
  std::atomic<Step> step = kPosted;
};

namespace {

using Extent = Snapshot::Extent;
using enum StackRequest::Step;

// The asker may have to wait for the unwinder's lock while other threads take
// turns with it, but seldom for this long.
constexpr Nanos kLongProbe = 5 * kMillisecond;

// A goroutine whose snapshot is wanted. Its G may be reused at any time, so the
// id is what identifies it.
struct Target {
  int64_t id;
  const Goroutine* goroutine;
  Machine* machine = nullptr;  // Where it was running, if that is known.
};

// While the result lives, a fault in a walk on this thread is recovered from.
// Before the runtime has started gort may install no handler, and a dying
// thread has installed its own.
[[nodiscard]] auto CatchFaults() {
  const RaceHidden hidden;
  const bool needed = goroutine_slabs != nullptr && !CallerIsDying();
  const sigset_t mask = needed ? CatchFaultsInWalks() : UnblockSignals({});
  return absl::Cleanup([=] { pthread_sigmask(SIG_SETMASK, &mask, nullptr); });
}

// The loader's lock is recursive, and keeps libraries from being unloaded. To
// visit any segment is the only way to take it.
void WithLoaderLock(absl::FunctionRef<void()> fn) {
  const RaceHidden hidden;
  WithSegmentAt(reinterpret_cast<uintptr_t>(&WithLoaderLock),
                [&](const LoadedSegment&) { fn(); });
}

// Calls `walk` while no goroutine can be resumed. A paused thread then gets no
// P either, so it must not hold a lock that the unwinder takes: the loader's,
// or the unwinder's own.
void WhileNothingResumes(absl::FunctionRef<void()> walk) {
  if (CallerIsDying()) return walk();
  WithLoaderLock([&] {
    ++stack_walkers;
    AwaitUnwinder();
    if (const ResumptionBarrier barrier; true) walk();
    --stack_walkers;
  });
}

// The caller is the goroutine itself, or holds the barrier, which keeps the
// name from being freed.
void CopyState(const Goroutine& goroutine, Snapshot& snapshot) {
  snapshot.id = goroutine.id;
  snapshot.parent_id = goroutine.parent_id;
  if (goroutine.id != kMainGoroutineId) {
    snapshot.created_by = reinterpret_cast<uintptr_t>(goroutine.created_by) - 1;
  }
  snapshot.status = goroutine.status();
  snapshot.wait_reason = goroutine.wait_reason;
  snapshot.durable = goroutine.durable;
  if (snapshot.status == GoroutineStatus::kWaiting) {
    snapshot.waited = RealNow() - goroutine.waiting_since;
    snapshot.holder = HolderAwaitedBy(goroutine);
  }
  snapshot.locked_to_thread = goroutine.bound != nullptr;
  if (const GoroutineExtras* extras = goroutine.extras) {
    snapshot.name = ShortName(extras->name);
  }
}

// `sp` is null for the caller's own stack. The goroutine cannot end during the
// walk, so this is also when its bubble is sure to be alive.
void CopyStack(const Goroutine* goroutine, const void* sp, Snapshot& snapshot) {
  if (goroutine != nullptr && goroutine->bubble != nullptr) {
    snapshot.bubble = goroutine->bubble->id();
  }
  snapshot.traceback.Walk(sp);
  snapshot.extent = Extent::kWholeStack;
}

// Fills a snapshot for each target, but for the stack of one that is on a
// thread. One that has ended gets the id 0.
void CopyFromOutside(std::span<const Target> targets, Snapshot* snapshots) {
  WhileNothingResumes([&] {
    for (const Target& target : targets) {
      const Goroutine& goroutine = *target.goroutine;
      Snapshot& snapshot = *snapshots++ = {};
      const void* sp = goroutine.context.sp;
      CopyState(goroutine, snapshot);
      if (sp != nullptr) {
        CopyStack(&goroutine, sp, snapshot);
      } else if (goroutine.stack == nullptr) {  // It has not started.
        snapshot.traceback.SetInnermost(
            reinterpret_cast<uintptr_t>(goroutine.task.act));
        snapshot.extent = Extent::kWholeStack;
      }
      if (goroutine.id != target.id ||
          goroutine.status() <= GoroutineStatus::kIdle) {
        snapshot.id = 0;
      }
    }
  });
}

// The list only grows, at its head, so the rest can be read without the lock.
Machine* FirstMachine() {
  if (CallerIsDying()) return sched.all_machines;
  const SchedulerLock lock;
  return sched.all_machines;
}

// Has `machine` walk its own stack. `prod` gets its thread into a signal
// handler, and the request stands for as long as `hopeful` returns true.
// Returns whether it was answered, with or without a stack.
bool Ask(Machine& machine, StackRequest& request,
         absl::FunctionRef<void()> prod, absl::FunctionRef<bool()> hopeful) {
  request.step = kPosted;
  StackRequest* expected = nullptr;
  if (!machine.stack_request.compare_exchange_strong(expected, &request))
    return false;
  prod();
  for (Backoff backoff; request.step != kAnswered; backoff.Wait()) {
    expected = &request;
    if (request.Advance(kStill, kProbing)) {
      AwaitUnwinder();
      request.Advance(kProbing, kMayWalk);
    } else if ((!hopeful() || RealNow() >= request.deadline) &&
               machine.stack_request.compare_exchange_strong(expected,
                                                             nullptr)) {
      return false;
    }
  }
  return true;
}

// As opposed to the runtime's code, which is where a paused goroutine waits.
bool InProgramCode(const Machine& machine, const Goroutine& goroutine) {
  const SchedulerLock lock;  // It keeps the thread alive.
  return machine.running == &goroutine && machine.thread->pins.IsZeroFromAfar();
}

// The system call that the goroutine is blocked in, if it is. Where procfs
// cannot say, the answer is an unknown call once sysmon has found it blocked.
std::optional<SystemCall> FindBlockedCall(const Machine& machine,
                                          const Goroutine& goroutine) {
  if (!InProgramCode(machine, goroutine)) return std::nullopt;
  const std::optional<SystemCall> call = BlockedCall(machine.tid);
  if (call.has_value()) return call->number < 0 ? std::nullopt : call;
  if (goroutine.status() == GoroutineStatus::kSyscall &&
      ThreadIsAsleep(machine.tid)) {
    return SystemCall();
  }
  return std::nullopt;
}

// Asks without disturbing the program. Returns false if asking again would not
// help.
bool AskGently(Machine& machine, StackRequest& request) {
  const Goroutine& goroutine = request.goroutine;
  Snapshot& snapshot = request.snapshot;
  std::optional<SystemCall> call;
  bool has_timer = true;
  const auto prod = [&] {
    SchedulerLock lock;
    if (machine.running != &goroutine) return;
    has_timer = machine.pause_timer >= 0;
    ArmPauseTimer(machine);
    if (goroutine.status() == GoroutineStatus::kRunnable) lock.Wake(machine);
  };
  const bool answered = Ask(machine, request, prod, [&] {
    call = FindBlockedCall(machine, goroutine);
    return !call.has_value() && has_timer && machine.running == &goroutine;
  });
  if (answered || machine.running != &goroutine) return true;
  if (!call.has_value()) {
    // Without a timer, the only hope is that it is leaving its thread.
    return has_timer || snapshot.status == GoroutineStatus::kWaiting ||
           !InProgramCode(machine, goroutine);
  }
  snapshot.status = GoroutineStatus::kSyscall;
  if (call->pc != 0) {
    snapshot.traceback.SetInnermost(call->pc - 1);
    snapshot.extent = Extent::kInnermostFrame;
  }
  return false;
}

// The same for the dying thread. The other may never leave the handler, so it
// must not be signalled while it holds the loader's lock.
bool AskForGood(Machine& machine, StackRequest& request) {
  // The caller's own M has another goroutine if it died in mid-switch.
  if (&machine == ThisThread().machine || !SignalHandlersAllowed())
    return false;
  const auto signal = [&] { tgkill(getpid(), machine.tid, kLastSignal); };
  machine.stack_request = nullptr;
  Ask(machine, request, [&] { WithLoaderLock(signal); }, [] { return true; });
  return true;
}

// Completes the snapshot of a goroutine that was on a thread, if it can.
void Follow(const Target& target, Snapshot& snapshot) {
  const RaceHidden hidden;
  StackRequest request = {*target.goroutine, snapshot};
  const auto ask = CallerIsDying() ? &AskForGood : &AskGently;
  for (Backoff backoff; snapshot.id != 0 && snapshot.extent == Extent::kNone &&
                        RealNow() < request.deadline;
       backoff.Wait()) {
    Machine* machine = target.machine;
    if (machine == nullptr || machine->running != target.goroutine) {
      machine = FirstMachine();
    }
    while (machine != nullptr && machine->running != target.goroutine) {
      machine = machine->next_of_all;
    }
    if (machine != nullptr && !ask(*machine, request)) return;
    if (snapshot.extent == Extent::kNone) {
      CopyFromOutside({&target, 1}, &snapshot);
    }
  }
}

// Visits the targets by id. `batch` is room for as many snapshots as are taken
// behind one barrier.
void VisitTargets(std::span<Target> targets, std::span<Snapshot> batch,
                  SnapshotVisitor visit) {
  const auto caught = CatchFaults();
  std::ranges::sort(targets, {}, &Target::id);
  // With thousands of goroutines in system calls, a search of the Ms for each
  // would take quadratic time.
  if (const RaceHidden hidden; targets.size() > 1) {
    for (Machine* m = FirstMachine(); m != nullptr; m = m->next_of_all) {
      const Goroutine* running = m->running;
      const int64_t id = running == nullptr ? 0 : running->id;
      for (Target& t : std::ranges::equal_range(targets, id, {}, &Target::id)) {
        t.machine = m;
      }
    }
  }
  for (size_t i = 0; i < targets.size(); ++i) {
    if (i % batch.size() == 0) {
      const size_t count = std::min(batch.size(), targets.size() - i);
      CopyFromOutside(targets.subspan(i, count), batch.data());
    }
    Snapshot& snapshot = batch[i % batch.size()];
    Follow(targets[i], snapshot);
    if (snapshot.id != 0) visit(snapshot);
  }
}

void ForEachOther(bool with_system, absl::FunctionRef<void(Target)> visit) {
  const Goroutine* self = ThisThread().goroutine;
  ForEachGoroutine([&](const Goroutine& goroutine) {
    if (&goroutine != self && (with_system || !goroutine.system)) {
      visit({goroutine.id, &goroutine});
    }
  });
}

}  // namespace

Snapshot SnapshotOfCaller() {
  const RaceHidden hidden;
  const auto caught = CatchFaults();
  const Goroutine* self = ThisThread().goroutine;
  Snapshot snapshot;
  if (self != nullptr) CopyState(*self, snapshot);
  if (self == nullptr) snapshot.thread = gettid();
  snapshot.status = GoroutineStatus::kRunning;
  CopyStack(self, nullptr, snapshot);
  return snapshot;
}

void VisitSnapshot(Goroutine& goroutine, SnapshotVisitor visit) {
  if (&goroutine == ThisThread().goroutine) return visit(SnapshotOfCaller());
  Target target = {0, &goroutine};
  if (const RaceHidden hidden; true) target.id = goroutine.id;
  Snapshot snapshot;
  VisitTargets({&target, 1}, {&snapshot, 1}, visit);
}

void VisitSnapshots(SnapshotVisitor visit) {
  if (ThisThread().goroutine != nullptr) visit(SnapshotOfCaller());
  std::vector<Target> targets;
  ForEachOther(/*with_system=*/false, [&](Target t) { targets.push_back(t); });
  std::vector<Snapshot> batch(32);
  VisitTargets(targets, batch, visit);
}

void VisitThreadSnapshots(SnapshotVisitor visit) {
  const auto caught = CatchFaults();
  for (size_t slot = 0; slot < kBlockedThreadSlots; ++slot) {
    if (const RaceHidden hidden; !HoldsBlockedThread(slot)) continue;
    Snapshot snapshot;
    const auto copy = [&](const BlockedThread& thread) {
      snapshot.thread = thread.tid;
      snapshot.status = GoroutineStatus::kWaiting;
      snapshot.wait_reason = thread.reason;
      snapshot.holder = HolderAwaitedBy(thread.waiter, thread.object);
      CopyStack(nullptr, thread.sp, snapshot);
    };
    WhileNothingResumes([&] { WithBlockedThread(slot, copy); });
    if (snapshot.thread != 0) visit(snapshot);
  }
}

// More goroutines than the array holds come in several sorted runs.
void VisitLastSnapshots(bool with_system, SnapshotVisitor visit) {
  static constinit std::array<Target, 1 << 14> targets = {};
  size_t count = 0;
  Snapshot snapshot;
  const auto visit_run = [&] {
    VisitTargets({targets.data(), count}, {&snapshot, 1}, visit);
    count = 0;
  };
  ForEachOther(with_system, [&](Target target) {
    targets[count++] = target;
    if (count == targets.size()) visit_run();
  });
  visit_run();
  VisitThreadSnapshots(visit);
}

bool AnswerStackRequest(const ThreadState& thread) {
  Machine* machine = thread.machine;
  if (machine == nullptr) return false;
  const RaceHidden hidden;
  StackRequest* request = machine->stack_request.exchange(nullptr);
  if (request == nullptr) return false;
  request->step = kStill;
  const Nanos began = RealNow();
  for (Backoff backoff; request->step != kMayWalk; backoff.Wait()) {
    const Nanos waited = RealNow() - began;
    if (waited > request->patience ||
        (waited > kLongProbe && request->step == kProbing &&
         ThreadIsAsleep(request->asker))) {
      break;
    }
  }
  const bool may_walk = request->step == kMayWalk;
  const Goroutine& goroutine = request->goroutine;
  // The next three disagree during a switch. The asker then tries again.
  if (may_walk && thread.goroutine == &goroutine &&
      machine->running == &goroutine && goroutine.context.sp == nullptr &&
      goroutine.id == request->snapshot.id) {
    CopyStack(&goroutine, nullptr, request->snapshot);
  }
  request->step = kAnswered;
  return may_walk;
}

}  // namespace gort::internal
