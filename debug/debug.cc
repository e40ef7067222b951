#include "gort/debug/debug.h"

#include <atomic>
#include <ostream>

#include "absl/cleanup/cleanup.h"
#include "gort/debug/internal/profile.h"
#include "gort/debug/internal/recorder.h"
#include "gort/debug/internal/trace_json.h"
#include "gort/internal/process/lifecycle.h"
#include "gort/internal/report/dump.h"
#include "gort/internal/report/report.h"
#include "gort/internal/sched/counts.h"
#include "gort/internal/sched/scheduler.h"
#include "gort/panic.h"

namespace gort::debug {
namespace {

using gort::internal::Printer;
using gort::internal::PrintToString;
using gort::internal::Snapshot;

// Whoever sets `tracing` owns the recorder, and passes it on through
// `trace_stream` to whoever takes that.
constinit std::atomic<bool> tracing = false;
constinit std::atomic<std::ostream*> trace_stream = nullptr;

absl::Status FinishWriting(std::ostream& out, const std::string& what) {
  if (out.flush()) return absl::OkStatus();
  return absl::DataLossError("cannot write the " + what);
}

}  // namespace

std::string Stack() { return Describe(gort::internal::SnapshotOfCaller()); }

void PrintStack() { gort::internal::WriteToStderr(Stack()); }

std::string AllStacks() {
  std::string text;
  gort::internal::VisitSnapshots([&](const Snapshot& snapshot) {
    text += (text.empty() ? "" : "\n") + Describe(snapshot);
  });
  return text;
}

void SetTraceback(std::string_view level) {
  if (gort::internal::SetTracebackLevel(level)) return;
  throw Panic(PrintToString([&](Printer& out) {
    out << "debug: the traceback level " << gort::internal::Quoted{level}
        << " is not none, single, all, system or crash";
  }));
}

absl::Status WriteGoroutineProfile(std::ostream& out) {
  const std::string profile = internal::GoroutineProfile();
  out.write(profile.data(), std::ssize(profile));
  return FinishWriting(out, "goroutine profile");
}

SchedulerStats ReadSchedulerStats() {
  using gort::internal::sched;
  gort::internal::EnsureStarted();
  const gort::internal::SchedulerLock lock;
  SchedulerStats stats = {
      .goroutines = gort::internal::CountGoroutines(),
      .runnable =
          sched.global.size() + sched.urgent.size() + sched.paused_count,
      .procs = sched.procs,
      .threads = sched.threads,
      .idle_threads = sched.idle_machine_count,
      .spinning_threads = sched.spinning,
      .paused_threads = sched.paused_count,
      .goroutines_created =
          gort::internal::shared_goroutine_cache.cache.started(),
      .handoffs = sched.handoffs,
      .preemptions = sched.preemptions};
  for (const gort::internal::Processor& p : gort::internal::AllProcessors()) {
    stats.runnable += p.queue.size();
    stats.idle_procs += p.status == gort::internal::ProcessorStatus::kIdle;
    stats.goroutines_created += p.goroutines.started();
    stats.switches += p.switches.get();
    stats.steals += p.steals.get();
    stats.preemptions += p.yields_on_request.get();
  }
  return stats;
}

absl::Status StartTrace(std::ostream& out, const TraceOptions& options) {
  if (options.buffer_size < 1 << 20 || options.buffer_size > int64_t{4} << 30) {
    return absl::InvalidArgumentError(
        "the trace's buffer_size must be from 1 MiB to 4 GiB");
  }
  if (!out)
    return absl::FailedPreconditionError("the trace's stream has failed");
  if (tracing.exchange(true)) {
    return absl::FailedPreconditionError("tracing is already enabled");
  }
  internal::StartRecording(static_cast<size_t>(options.buffer_size));
  trace_stream = &out;
  return absl::OkStatus();
}

absl::Status StopTrace() {
  std::ostream* const out = trace_stream.exchange(nullptr);
  if (out == nullptr) return absl::OkStatus();
  internal::Recording recording;
  if (const absl::Cleanup release = [] { tracing = false; }; true) {
    recording = internal::StopRecording();
  }
  internal::WriteTraceJson(recording, *out);
  return FinishWriting(*out, "trace");
}

}  // namespace gort::debug
