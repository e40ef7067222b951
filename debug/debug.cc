#include "gort/debug/debug.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <ostream>

#include "absl/cleanup/cleanup.h"
#include "gort/debug/internal/contention.h"
#include "gort/debug/internal/gzip.h"
#include "gort/debug/internal/profile.h"
#include "gort/debug/internal/recorder.h"
#include "gort/debug/internal/trace_json.h"
#include "gort/internal/base/upcalls.h"
#include "gort/internal/report/dump.h"
#include "gort/internal/report/report.h"
#include "gort/internal/sched/events.h"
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

absl::Status WriteProfile(std::ostream& out, const std::string& kind,
                          const std::string& profile) {
  const std::string file = internal::Gzip(profile);
  out.write(file.data(), std::ssize(file));
  return FinishWriting(out, kind + " profile");
}

}  // namespace

std::string Stack() { return Describe(gort::internal::SnapshotOfCaller()); }

void PrintStack() { gort::internal::WriteToStderr(Stack()); }

std::string AllStacks() {
  std::string text;
  const auto add = [&](const Snapshot& snapshot) {
    text += (text.empty() ? "" : "\n") + Describe(snapshot);
  };
  gort::internal::VisitSnapshots(add);
  gort::internal::VisitThreadSnapshots(add);
  return text + PrintToString(gort::internal::PrintLockFindings);
}

void SetTraceback(std::string_view level) {
  if (gort::internal::SetTracebackLevel(level)) return;
  throw Panic(PrintToString([&](Printer& out) {
    out << "debug: the traceback level " << gort::internal::Quoted{level}
        << " is not none, single, all, system or crash";
  }));
}

absl::Status SetCrashOutput(int fd) {
  const int copy =
      fd == -1 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (copy < 0 && fd != -1) {
    return absl::ErrnoToStatus(errno,
                               "debug: cannot duplicate the crash output");
  }
  gort::internal::ReplaceCrashOutput(copy);
  return absl::OkStatus();
}

absl::Status WriteGoroutineProfile(std::ostream& out) {
  return WriteProfile(out, "goroutine", internal::GoroutineProfile());
}

void SetBlockProfileRate(int64_t rate) { internal::SetBlockRate(rate); }

int SetMutexProfileFraction(int rate) {
  return internal::SetMutexFraction(rate);
}

absl::Status WriteBlockProfile(std::ostream& out) {
  return WriteProfile(out, "block",
                      internal::ContentionProfile(internal::BlockSamples()));
}

absl::Status WriteMutexProfile(std::ostream& out) {
  return WriteProfile(out, "mutex",
                      internal::ContentionProfile(internal::MutexSamples()));
}

SchedulerStats ReadSchedulerStats() {
  gort::internal::EnsureStarted();
  const auto counts = gort::internal::ReadSchedulerCounts();
  return {.goroutines = gort::internal::CountGoroutines(),
          .runnable = counts.runnable,
          .procs = counts.procs,
          .idle_procs = counts.idle_procs,
          .threads = counts.threads,
          .idle_threads = counts.idle_threads,
          .spinning_threads = counts.spinning_threads,
          .paused_threads = counts.paused_threads,
          .goroutines_created = counts.goroutines_created,
          .switches = counts.switches,
          .steals = counts.steals,
          .handoffs = counts.handoffs,
          .preemptions = counts.preemptions};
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
