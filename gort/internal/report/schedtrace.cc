// Standard error may block, so nothing is printed under the scheduler's lock.

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "gort/internal/base/environment.h"
#include "gort/internal/base/printer.h"
#include "gort/internal/report/dump.h"
#include "gort/internal/report/report.h"
#include "gort/internal/sched/scheduler.h"

namespace gort::internal {
namespace {

struct Field {
  std::string_view key;
  int64_t value;  // Negative for none.
};

// Calls `read` under the lock, and prints the fields that it returns.
template <typename Read>
void PrintFields(Printer& out, Read read) {
  const auto fields = [&] {
    const SchedulerLock lock;
    return read();
  }();
  for (const auto& [key, value] : fields) {
    out << " " << key << "=";
    value < 0 ? out << "nil" : out << value;
  }
}

std::span<const Processor> LiveProcessors() {
  return AllProcessors().first(static_cast<size_t>(sched.procs));
}

int64_t IdOf(const Machine* machine) {
  return machine == nullptr ? -1 : machine->tid.load();
}
int64_t IdOf(const Goroutine* goroutine) {
  return goroutine == nullptr ? -1 : goroutine->id;
}

void PrintTotals(Printer& out) {
  PrintFields(out, [] {
    return std::to_array<Field>({
        {"gomaxprocs", sched.procs},
        {"idleprocs",
         std::ranges::count(AllProcessors(), ProcessorStatus::kIdle,
                            &Processor::status)},
        {"threads", sched.threads + sched.service_threads},
        {"spinningthreads", sched.spinning},
        {"idlethreads", sched.idle_machine_count},
        {"pausedthreads", sched.paused_count},
        {"runqueue", sched.global.size() + sched.urgent.size()},
    });
  });
}

void PrintQueues(Printer& out) {
  out << " [ ";
  for (const Processor& p : LiveProcessors()) out << p.queue.size() << " ";
  out << "] schedticks=[ ";
  for (const Processor& p : LiveProcessors()) out << p.switches.get() << " ";
  out << "]";
}

void PrintProcessor(Printer& out, const Processor& processor) {
  out << "\n  P" << processor.id << ":";
  PrintFields(out, [&] {
    return std::to_array<Field>({
        {"status", processor.status == ProcessorStatus::kRunning},
        {"schedtick", processor.switches.get()},
        {"m", IdOf(processor.machine)},
        {"runqsize", processor.queue.size()},
        {"steals", processor.steals.get()},
    });
  });
}

void PrintMachines(Printer& out) {
  const Machine* machine = nullptr;
  if (const SchedulerLock lock; true) machine = sched.all_machines;
  for (; machine != nullptr; machine = machine->next_of_all) {
    if (const SchedulerLock lock; !machine->alive) continue;
    out << "\n  M" << IdOf(machine) << ":";
    PrintFields(out, [&] {
      const auto all = AllProcessors();
      const auto own = std::ranges::find(all, machine, &Processor::machine);
      return std::to_array<Field>({{"p", own == all.end() ? -1 : own->id},
                                   {"curg", IdOf(machine->running)},
                                   {"spinning", machine->spinning}});
    });
  }
}

void PrintGoroutine(Printer& out, const Goroutine& goroutine) {
  const GoroutineStatus status = goroutine.status();
  // Go's numbers, in which _Gidle is 0.
  const int number =
      static_cast<int>(status) - static_cast<int>(GoroutineStatus::kIdle);
  out << "\n  G" << goroutine.id << ": status=" << number << "("
      << StateText(status, goroutine.wait_reason) << ")";
  if (const Machine* bound = goroutine.bound) out << " lockedm=" << IdOf(bound);
}

}  // namespace

SchedTrace::SchedTrace()
    : period_(DebugSetting("schedtrace", 0) * kMillisecond),
      detailed_(DebugSetting("scheddetail", 0) > 0),
      next_(period_ > 0 ? began_ : kNever) {}

void SchedTrace::PrintIfDue(Nanos now) {
  if (now < next_) return;
  next_ = now + period_;
  if (sched.stopped) return;
  Printer out(WriteToStderr);
  out << "SCHED " << (now - began_) / kMillisecond << "ms:";
  PrintTotals(out);
  if (detailed_) {
    for (const Processor& p : LiveProcessors()) PrintProcessor(out, p);
    PrintMachines(out);
    ForEachGoroutine([&](const Goroutine& g) { PrintGoroutine(out, g); });
  } else {
    PrintQueues(out);
  }
  (out << "\n").Flush();
}

}  // namespace gort::internal
