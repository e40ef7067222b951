// What people outside the program see of the scheduler: the lines that
// GODEBUG=schedtrace prints, and the table that gdb reads.

#include <algorithm>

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

uintptr_t AddressOf(const void* object) {
  return reinterpret_cast<uintptr_t>(object);
}

// offsetof is only for standard layouts.
template <typename Whole>
uintptr_t OffsetIn(const Whole& whole, const void* part) {
  return AddressOf(part) - AddressOf(&whole);
}

}  // namespace

SchedTrace::SchedTrace()
    : period_(DebugSetting("schedtrace", 0) * kMillisecond),
      next_(period_ > 0 ? began_ : kNever) {}

void SchedTrace::PrintIfDue(Nanos now) {
  if (now < next_) return;
  next_ = now + period_;
  if (sched.stopped) return;
  const SchedulerCounts counts = ReadSchedulerCounts();
  const auto processors =
      AllProcessors().first(static_cast<size_t>(counts.procs));
  Printer out(WriteToStderr);
  out << "SCHED " << (now - began_) / kMillisecond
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
}

struct LayoutEntry {
  const char* key;  // Null after the last entry.
  uintptr_t value;  // An address, an offset or a size.
};

extern "C" {
[[gnu::used]] constinit std::array<LayoutEntry, 24> gort_layout = {};
}

void PublishLayout() {
  static std::array<const char*, 64> reasons;
  for (size_t i = 0; i < reasons.size(); ++i) {
    reasons[i] = WaitReasonText(static_cast<WaitReason>(i));
  }
  const Goroutine g{};
  [[maybe_unused]] const GoroutineExtras extras;
  const Machine m;
  gort_layout = {{
      {"slabs", AddressOf(&goroutine_slabs)},
      {"slab.goroutines",
       sizeof(GoroutineSlab) - sizeof(GoroutineSlab::goroutines)},
      {"slab.size", sizeof(GoroutineSlab)},
      {"g.size", sizeof g},
      {"g.id", OffsetIn(g, &g.id)},
      {"g.status", OffsetIn(g, &g.status_word)},
      {"g.wait_reason", OffsetIn(g, &g.wait_reason)},
      {"g.sp", OffsetIn(g, &g.context.sp)},
      {"g.stack", OffsetIn(g, &g.stack)},
      {"g.extras", OffsetIn(g, &g.extras)},
#if defined(__GLIBCXX__) && _GLIBCXX_USE_CXX11_ABI  // A pointer, then a size.
      {"extras.name", OffsetIn(extras, &extras.name)},
#endif
      {"machines", AddressOf(&sched.all_machines)},
      {"m.next", OffsetIn(m, &m.next_of_all)},
      {"m.running", OffsetIn(m, &m.running)},
      {"m.tid", OffsetIn(m, &m.tid)},
      {"wait_reasons", AddressOf(reasons.data())},
  }};
}

}  // namespace gort::internal
