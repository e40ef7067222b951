// What people outside the program see of the scheduler: the lines that
// GODEBUG=schedtrace prints, and the table that gdb reads.

#include <algorithm>
#include <cstddef>

#include "gort/internal/base/environment.h"
#include "gort/internal/report/dump.h"
#include "gort/internal/report/report.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/scheduler.h"

namespace gort::internal {
namespace {

// Standard error may block, so nothing is printed under the scheduler's lock.
// This returns what `read` finds under it.
template <typename Read>
auto UnderLock(Read read) {
  const SchedulerLock lock;
  return read();
}

// Prints " key=value", or " key=nil" for a negative value.
void PrintField(Printer& out, std::string_view key, int64_t value) {
  out << " " << key << "=";
  value < 0 ? out << "nil" : out << value;
}

int64_t IdOf(const Machine* machine) {
  return machine == nullptr ? -1 : machine->tid.load();
}

void PrintDetail(Printer& out, std::span<const Processor> processors) {
  for (const Processor& p : processors) {
    out << "\n  P" << p.id << ": status=" << (p.machine != nullptr)
        << " schedtick=" << p.switches.get();
    PrintField(out, "m", IdOf(p.machine));
    out << " runqsize=" << p.queue.size() << " steals=" << p.steals.get();
  }
  for (const Machine* m = UnderLock([] { return sched.all_machines; });
       m != nullptr; m = m->next_of_all) {
    if (!UnderLock([&] { return m->alive; })) continue;
    const auto own = std::ranges::find(processors, m, &Processor::machine);
    const Goroutine* running = m->running;
    out << "\n  M" << IdOf(m) << ":";
    PrintField(out, "p", own == processors.end() ? -1 : own->id);
    PrintField(out, "curg", running == nullptr ? -1 : running->id);
    PrintField(out, "spinning", UnderLock([&] { return m->spinning; }));
  }
  ForEachGoroutine([&](const Goroutine& g) {
    const GoroutineStatus status = g.status();
    // Go's numbers, in which _Gidle is 0.
    out << "\n  G" << g.id << ": status=" << static_cast<int>(status) - 1 << "("
        << StateText(status, g.wait_reason) << ")";
    if (const Machine* bound = g.bound) PrintField(out, "lockedm", IdOf(bound));
  });
}

}  // namespace

Nanos PrintSchedTraceIfDue(Nanos now) {
  static const Nanos period = DebugSetting("schedtrace", 0) * kMillisecond;
  static const Nanos began = now;
  static Nanos next = period > 0 ? now : kNever;
  if (now < next) return next;
  next = now + period;
  if (sched.stopped) return next;
  const SchedulerCounts counts = ReadSchedulerCounts();
  const auto processors =
      AllProcessors().first(static_cast<size_t>(counts.procs));
  Printer out(WriteToStderr);
  out << "SCHED " << (now - began) / kMillisecond
      << "ms: gomaxprocs=" << counts.procs << " idleprocs=" << counts.idle_procs
      << " threads="
      << UnderLock([] { return sched.threads + sched.service_threads; })
      << " spinningthreads=" << counts.spinning_threads
      << " idlethreads=" << counts.idle_threads
      << " pausedthreads=" << counts.paused_threads << " runqueue="
      << UnderLock([] { return sched.global.size() + sched.urgent.size(); });
  if (DebugSetting("scheddetail", 0) > 0) {
    PrintDetail(out, processors);
  } else {
    out << " [ ";
    for (const Processor& p : processors) out << p.queue.size() << " ";
    out << "] schedticks=[ ";
    for (const Processor& p : processors) out << p.switches.get() << " ";
    out << "]";
  }
  (out << "\n").Flush();
  return next;
}

struct LayoutEntry {
  const char* key;  // Null after the last entry.
  uintptr_t value;  // An address, an offset or a size.
};

extern "C" {
[[gnu::used]] constinit std::array<LayoutEntry, 24> gort_layout = {};
}

// GCC and Clang support offsetof in any class that has no virtual base.
#pragma GCC diagnostic ignored "-Winvalid-offsetof"

void PublishLayout() {
  static std::array<const char*, 64> reasons;
  for (size_t i = 0; i < reasons.size(); ++i) {
    reasons[i] = WaitReasonText(static_cast<WaitReason>(i));
  }
  gort_layout = {{
      {"slabs", reinterpret_cast<uintptr_t>(&goroutine_slabs)},
      {"slab.goroutines", offsetof(GoroutineSlab, goroutines)},
      {"slab.size", sizeof(GoroutineSlab)},
      {"g.size", sizeof(Goroutine)},
      {"g.id", offsetof(Goroutine, id)},
      {"g.status", offsetof(Goroutine, status_word)},
      {"g.wait_reason", offsetof(Goroutine, wait_reason)},
      {"g.sp", offsetof(Goroutine, context.sp)},
      {"g.stack", offsetof(Goroutine, stack)},
      {"g.extras", offsetof(Goroutine, extras)},
#if defined(__GLIBCXX__) && _GLIBCXX_USE_CXX11_ABI  // A pointer, then a size.
      {"extras.name", offsetof(GoroutineExtras, name)},
#endif
      {"machines", reinterpret_cast<uintptr_t>(&sched.all_machines)},
      {"m.next", offsetof(Machine, next_of_all)},
      {"m.running", offsetof(Machine, running)},
      {"m.tid", offsetof(Machine, tid)},
      {"wait_reasons", reinterpret_cast<uintptr_t>(reasons.data())},
  }};
}

}  // namespace gort::internal
