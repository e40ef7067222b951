#include "gort/internal/report/snapshot.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "gort/internal/base/os.h"
#include "gort/internal/base/signals.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/sched/bubble.h"
#include "gort/internal/sched/machine.h"
#include "gort/internal/sched/preempt.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/internal/sched/stack/unwind.h"
#include "gort/internal/sched/wait/plain_thread.h"
#include "gort/internal/sched/wait/sema.h"

namespace gort::internal {

// Whoever takes it out of `Machine::stack_request` sets `answered`, last.
struct StackRequest {
  const Goroutine& goroutine;
  Snapshot& snapshot;
  bool missed = false;  // It was entering or leaving the thread, or had left.
  std::atomic<bool> answered = false;
};

namespace {

using Extent = Snapshot::Extent;

// How long a goroutine that is on a thread gets to show its stack.
constexpr Nanos kPatience = 3 * kSecond;
// How many stacks are walked in one stop of the scheduler.
constexpr size_t kBatchSize = 32;

// A G may be reused at any time, so it is known by its id.
struct Target {
  bool Ended() const {
    return goroutine->id != id || goroutine->status() <= GoroutineStatus::kIdle;
  }
  bool operator<(const Target& other) const { return id < other.id; }

  int64_t id;
  Goroutine* goroutine;
};

// Behind the barrier, which keeps the name alive, or by the goroutine itself.
void CopyState(const Goroutine& goroutine, Snapshot& snapshot) {
  snapshot.id = goroutine.id;
  snapshot.parent_id = goroutine.parent_id;
  snapshot.created_by =
      goroutine.id == kMainGoroutineId
          ? 0
          : reinterpret_cast<uintptr_t>(goroutine.created_by) - 1;
  snapshot.status = goroutine.status();
  snapshot.wait_reason = goroutine.wait_reason;
  snapshot.durable = goroutine.durable;
  snapshot.waited = snapshot.status == GoroutineStatus::kWaiting
                        ? RealNow() - goroutine.waiting_since
                        : 0;
  if (snapshot.status == GoroutineStatus::kWaiting) {
    snapshot.holder = HolderAwaitedBy(goroutine);
  }
  snapshot.locked_to_thread = goroutine.bound != nullptr;
  const GoroutineExtras* extras = goroutine.extras;
  snapshot.name = extras == nullptr ? ShortName() : ShortName(extras->name);
}

// Only a goroutine that cannot end meanwhile keeps its bubble alive.
uint32_t BubbleOf(const Goroutine& goroutine) {
  return goroutine.bubble == nullptr ? 0 : goroutine.bubble->id();
}

// Behind the barrier. Gets the stack too, unless it is on a thread.
void CopyFromOutside(const Goroutine& goroutine, Snapshot& snapshot) {
  const void* sp = goroutine.context.sp;
  CopyState(goroutine, snapshot);
  snapshot.extent = Extent::kWholeStack;
  if (sp != nullptr) {
    snapshot.bubble = BubbleOf(goroutine);
    snapshot.traceback.WalkSuspended(sp);
  } else if (goroutine.stack == nullptr) {
    snapshot.traceback.SetInnermost(
        reinterpret_cast<uintptr_t>(goroutine.task.act));
  } else {
    snapshot.extent = Extent::kNone;
  }
}

// Fills one snapshot for each target. One that has ended gets the id 0.
void CopyBatch(std::span<const Target> targets, std::span<Snapshot> snapshots) {
  WithLoaderLock([&] {
    const ResumptionBarrier barrier;
    for (size_t i = 0; i < targets.size(); ++i) {
      snapshots[i] = {};
      CopyFromOutside(*targets[i].goroutine, snapshots[i]);
      if (targets[i].Ended()) snapshots[i].id = 0;
    }
  });
}

// Finds a goroutine's M. With thousands of goroutines in system calls, a search
// for each would take quadratic time, so it first asks where they were.
class MachineFinder {
 public:
  using Entry = std::pair<const Goroutine*, Machine*>;

  // Remembers as many as fit in `storage`. The list only grows, at its head.
  MachineFinder(Machine* all, std::span<Entry> storage) {
    size_t size = 0;
    for (; all != nullptr && size < storage.size(); all = all->next_of_all) {
      storage[size++] = {all->running, all};
    }
    seen_ = storage.first(size);
    std::ranges::sort(seen_, {}, &Entry::first);
  }

  Machine* Find(const Goroutine& goroutine, Machine* all) const {
    const auto seen =
        std::ranges::lower_bound(seen_, &goroutine, {}, &Entry::first);
    if (seen != seen_.end() && seen->second->running == &goroutine) {
      return seen->second;
    }
    while (all != nullptr && all->running != &goroutine) all = all->next_of_all;
    return all;
  }

 private:
  std::span<Entry> seen_;
};

Machine* AllMachines() {
  const SchedulerLock lock;
  return sched.all_machines;
}

// Has `machine` walk its own stack: `prod` gets it into a signal handler, and
// it is given time for as long as `hopeful` says. Returns true if the request
// missed the goroutine.
bool Ask(Machine& machine, const Goroutine& goroutine, Snapshot& snapshot,
         absl::FunctionRef<void()> prod, absl::FunctionRef<bool()> hopeful) {
  StackRequest request = {goroutine, snapshot};
  StackRequest* expected = nullptr;
  if (!machine.stack_request.compare_exchange_strong(expected, &request))
    return false;
  prod();
  for (Backoff backoff; !request.answered; backoff.Wait()) {
    expected = &request;
    if (!hopeful() &&
        machine.stack_request.compare_exchange_strong(expected, nullptr)) {
      return false;
    }
  }
  return request.missed;
}

// As opposed to the runtime's, where a paused goroutine is. The lock keeps the
// thread alive.
bool InProgramCode(const Machine& machine, const Goroutine& goroutine) {
  const SchedulerLock lock;
  return machine.running == &goroutine && machine.thread->pins.IsZeroFromAfar();
}

// For a goroutine in the program's code: the call that it is blocked in, if it
// is. Where procfs cannot say, sysmon may have found it blocked; if it has not,
// it will, or else the goroutine gets a CPU and answers.
std::optional<SystemCall> FindBlockedCall(const Machine& machine,
                                          const Goroutine& goroutine) {
  const std::optional<SystemCall> call = BlockedCall(machine.tid);
  if (call.has_value()) return call->number < 0 ? std::nullopt : call;
  if (goroutine.status() == GoroutineStatus::kSyscall &&
      ThreadIsAsleep(machine.tid)) {
    return SystemCall();
  }
  return std::nullopt;
}

// Returns false if asking again would not help.
bool AskGently(Machine* machine, const Goroutine& goroutine, Snapshot& snapshot,
               Nanos deadline) {
  if (machine == nullptr) return true;
  std::optional<SystemCall> blocked_at;
  bool has_timer = true;
  const auto prod = [&] {
    SchedulerLock lock;
    if (machine->running != &goroutine) return;
    has_timer = machine->pause_timer >= 0;
    ArmPauseTimer(*machine);
    if (goroutine.status() == GoroutineStatus::kRunnable) lock.Wake(*machine);
  };
  Ask(*machine, goroutine, snapshot, prod, [&] {
    if (InProgramCode(*machine, goroutine)) {
      blocked_at = FindBlockedCall(*machine, goroutine);
    }
    return !blocked_at.has_value() && has_timer &&
           machine->running == &goroutine && RealNow() < deadline;
  });
  if (snapshot.extent != Extent::kNone || machine->running != &goroutine) {
    return true;
  }
  if (!blocked_at.has_value()) {
    // Without a timer, the hope is that it is leaving its thread.
    return has_timer || snapshot.status == GoroutineStatus::kWaiting ||
           !InProgramCode(*machine, goroutine);
  }
  snapshot.status = GoroutineStatus::kSyscall;
  if (blocked_at->pc == 0) return false;
  snapshot.traceback.SetInnermost(blocked_at->pc - 1);
  snapshot.extent = Extent::kInnermostFrame;
  return false;
}

// Follows a goroutine that was on a thread, and may leave it at any time.
void Follow(const Target& target, const MachineFinder& machines,
            Snapshot& snapshot) {
  const RaceHidden hidden;
  const Nanos deadline = RealNow() + kPatience;
  for (Backoff backoff; snapshot.id != 0 && snapshot.extent == Extent::kNone &&
                        RealNow() < deadline;
       backoff.Wait()) {
    const Goroutine& goroutine = *target.goroutine;
    if (!AskGently(machines.Find(goroutine, AllMachines()), goroutine, snapshot,
                   deadline)) {
      return;
    }
    if (snapshot.extent == Extent::kNone)
      CopyBatch({&target, 1}, {&snapshot, 1});
  }
}

void VisitTargets(std::span<const Target> targets, SnapshotVisitor visit) {
  std::vector<Snapshot> snapshots(std::min(targets.size(), kBatchSize));
  std::vector<MachineFinder::Entry> storage;
  if (const RaceHidden hidden; targets.size() > 1) {
    for (Machine* m = AllMachines(); m != nullptr; m = m->next_of_all) {
      storage.emplace_back();
    }
  }
  const MachineFinder machines = [&] {
    const RaceHidden hidden;
    return MachineFinder(AllMachines(), storage);
  }();
  while (!targets.empty()) {
    const auto batch = targets.first(std::min(targets.size(), kBatchSize));
    targets = targets.subspan(batch.size());
    CopyBatch(batch, snapshots);
    for (size_t i = 0; i < batch.size(); ++i) {
      Follow(batch[i], machines, snapshots[i]);
      if (snapshots[i].id != 0) visit(snapshots[i]);
    }
  }
}

// The thread may never leave the handler, so it must not have the loader's
// lock. Returns false if asking again would not help.
bool AskForGood(Machine& machine, const Goroutine& goroutine,
                Snapshot& snapshot, Nanos deadline) {
  if (&machine == ThisThread().machine) return false;  // It died in mid-switch.
  if (!SignalHandlersAllowed()) return false;
  const auto signal = [&] { tgkill(getpid(), machine.tid, kLastSignal); };
  machine.stack_request = nullptr;
  return Ask(
      machine, goroutine, snapshot, [&] { WithLoaderLock(signal); },
      [&] { return RealNow() < deadline; });
}

// A goroutine in mid-switch is soon on a thread, or stopped at the barrier.
void VisitLastSnapshot(const Target& target, const MachineFinder& machines,
                       SnapshotVisitor visit) {
  const Goroutine& goroutine = *target.goroutine;
  const Nanos deadline = RealNow() + kPatience;
  Snapshot snapshot;
  for (Backoff backoff;; backoff.Wait()) {
    CopyFromOutside(goroutine, snapshot);
    if (snapshot.extent != Extent::kNone || target.Ended() ||
        RealNow() >= deadline) {
      break;
    }
    Machine* machine = machines.Find(goroutine, sched.all_machines);
    if (machine != nullptr &&
        !AskForGood(*machine, goroutine, snapshot, deadline)) {
      break;
    }
  }
  if (!target.Ended()) visit(snapshot);
}

void CopyBlockedThread(size_t slot, Snapshot& snapshot) {
  WithBlockedThread(slot, [&](const BlockedThread& thread) {
    snapshot.thread = thread.tid;
    snapshot.status = GoroutineStatus::kWaiting;
    snapshot.wait_reason = thread.reason;
    snapshot.holder = HolderAwaitedBy(thread.waiter, thread.object);
    snapshot.traceback.WalkSuspended(thread.sp);
    snapshot.extent = Extent::kWholeStack;
  });
}

void VisitBlockedThreads(bool dying, SnapshotVisitor visit) {
  for (size_t slot = 0; slot < kBlockedThreadSlots; ++slot) {
    if (const RaceHidden hidden; !HoldsBlockedThread(slot)) continue;
    Snapshot snapshot;
    if (dying) {
      CopyBlockedThread(slot, snapshot);
    } else {
      WithLoaderLock([&] {
        const Pinned pinned;
        CopyBlockedThread(slot, snapshot);
      });
    }
    if (snapshot.thread != 0) visit(snapshot);
  }
}

void ForEachOther(bool with_system, absl::FunctionRef<void(Target)> visit) {
  const Goroutine* self = ThisThread().goroutine;
  ForEachGoroutine([&](Goroutine& goroutine) {
    if (&goroutine != self && (with_system || !goroutine.system)) {
      visit({goroutine.id, &goroutine});
    }
  });
}

}  // namespace

ShortName::ShortName(std::string_view name)
    : size_(static_cast<uint8_t>(name.copy(text_.data(), text_.size()))) {
  if (name.size() > size_) std::ranges::fill(std::span(text_).last(3), '.');
}

Snapshot SnapshotOfCaller() {
  const RaceHidden hidden;
  Snapshot snapshot;
  if (const Goroutine* self = ThisThread().goroutine) {
    CopyState(*self, snapshot);
    snapshot.status = GoroutineStatus::kRunning;
    snapshot.bubble = BubbleOf(*self);
  } else {
    snapshot.thread = gettid();
  }
  snapshot.traceback.WalkOwn();
  snapshot.extent = Extent::kWholeStack;
  return snapshot;
}

void VisitSnapshot(Goroutine& goroutine, SnapshotVisitor visit) {
  if (&goroutine == ThisThread().goroutine) return visit(SnapshotOfCaller());
  Target target = {0, &goroutine};
  if (const RaceHidden hidden; true) target.id = goroutine.id;
  VisitTargets({&target, 1}, visit);
}

void VisitSnapshots(SnapshotVisitor visit) {
  if (ThisThread().goroutine != nullptr) visit(SnapshotOfCaller());
  std::vector<Target> targets;
  ForEachOther(/*with_system=*/false, [&](Target t) { targets.push_back(t); });
  std::sort(targets.begin(), targets.end());
  VisitTargets(targets, visit);
}

void VisitThreadSnapshots(SnapshotVisitor visit) {
  VisitBlockedThreads(/*dying=*/false, visit);
}

void VisitLastSnapshots(bool with_system, SnapshotVisitor visit) {
  // More goroutines than this come in several sorted runs.
  static constinit std::array<Target, 1 << 14> targets = {};
  static constinit std::array<MachineFinder::Entry, 1 << 14> storage = {};
  const MachineFinder machines(sched.all_machines, storage);
  auto end = targets.begin();
  const auto visit_run = [&] {
    std::sort(targets.begin(), end);
    for (const Target& t : std::span(targets.begin(), end))
      VisitLastSnapshot(t, machines, visit);
    end = targets.begin();
  };
  ForEachOther(with_system, [&](Target target) {
    *end++ = target;
    if (end == targets.end()) visit_run();
  });
  visit_run();
  VisitBlockedThreads(/*dying=*/true, visit);
}

void AnswerStackRequest(const ThreadState& thread) {
  Machine* machine = thread.machine;
  if (machine == nullptr) return;
  const RaceHidden hidden;
  StackRequest* request = machine->stack_request.exchange(nullptr);
  if (request == nullptr) return;
  const Goroutine& goroutine = request->goroutine;
  // The first three disagree during a switch.
  request->missed =
      thread.goroutine != &goroutine || machine->running != &goroutine ||
      goroutine.context.sp != nullptr || goroutine.id != request->snapshot.id;
  // While the unwinder installs a landing pad, its own frame cannot be unwound.
  if (!request->missed && machine->exceptions->uncaught == 0) {
    request->snapshot.bubble = BubbleOf(goroutine);
    request->snapshot.traceback.WalkOwn();
    request->snapshot.extent = Extent::kWholeStack;
  }
  request->answered = true;
}

}  // namespace gort::internal
