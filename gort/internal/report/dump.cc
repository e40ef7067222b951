#include "gort/internal/report/dump.h"

#include <unistd.h>

#include <cstdint>
#include <span>

#include "gort/internal/report/traceback.h"

namespace gort::internal {
namespace {

void PrintHeader(Printer& out, const Snapshot& snapshot) {
  if (snapshot.id == 0) {
    out << "thread " << gettid() << " [running]:\n";
    return;
  }
  out << "goroutine " << snapshot.id << " ["
      << StateText(snapshot.status, snapshot.wait_reason);
  if (snapshot.status == GoroutineStatus::kWaiting && snapshot.bubble != 0 &&
      snapshot.durable && snapshot.wait_reason != WaitReason::kSynctestTurn) {
    out << " (durable)";
  }
  if (const int64_t minutes = snapshot.waited / (60 * kSecond); minutes > 0) {
    out << ", " << minutes << " minutes";
  }
  if (snapshot.locked_to_thread) out << ", locked to thread";
  if (snapshot.bubble != 0) out << ", synctest bubble " << snapshot.bubble;
  if (!snapshot.name.view().empty()) {
    out << ", name " << Quoted{snapshot.name.view()};
  }
  out << "]:\n";
}

// Where Go has a file and a line, the file and address that addr2line takes.
void PrintPlace(Printer& out, uintptr_t pc) {
  out << "\t";
  FindSegment(pc, [&](const Segment& segment) {
    out << segment.path << "+";
    pc -= segment.bias;
  });
  out << Hex{pc} << "\n";
}

void PrintFrames(Printer& out, const Snapshot& snapshot, bool verbose) {
  const auto print = [&](std::span<const uintptr_t> pcs) {
    NameFrames(pcs, snapshot.created_by, verbose, [&](const Frame& frame) {
      out << frame.function << "\n";
      PrintPlace(out, frame.pc);
    });
  };
  const Traceback& traceback = snapshot.traceback;
  if (traceback.elided() == 0) return print(traceback.pcs());
  print(traceback.pcs().first(Traceback::kEnd));
  if (traceback.cut_short()) {
    out << "...additional frames elided...\n";
    return;
  }
  out << "..." << static_cast<int64_t>(traceback.elided())
      << " frames elided...\n";
  print(traceback.pcs().subspan(Traceback::kEnd));
}

}  // namespace

std::string DescribeGoroutine(Goroutine& goroutine) {
  std::string text;
  VisitSnapshot(goroutine,
                [&](const Snapshot& seen) { text = Describe(seen); });
  return text;
}

std::string Describe(const Snapshot& snapshot) {
  return PrintToString(
      [&](Printer& out) { PrintSnapshot(out, snapshot, /*verbose=*/false); });
}

std::string_view StateText(GoroutineStatus status, WaitReason reason) {
  switch (status) {
    case GoroutineStatus::kDead:
      return "dead";
    case GoroutineStatus::kIdle:
      return "idle";
    case GoroutineStatus::kRunnable:
      return "runnable";
    case GoroutineStatus::kRunning:
      return "running";
    case GoroutineStatus::kSyscall:
      return "syscall";
    case GoroutineStatus::kWaiting:
      break;
  }
  return WaitReasonText(reason);
}

void PrintSnapshot(Printer& out, const Snapshot& snapshot, bool verbose) {
  PrintHeader(out, snapshot);
  PrintFrames(out, snapshot, verbose);
  if (snapshot.extent == Snapshot::Extent::kNone) {
    out << "\tgoroutine running on other thread; stack unavailable\n";
  } else if (snapshot.extent == Snapshot::Extent::kInnermostFrame) {
    out << "\tgoroutine blocked in the kernel; callers unavailable\n";
  }
  if (snapshot.created_by == 0) return;
  NameFrame(snapshot.created_by, [&](const Frame& frame) {
    out << "created by " << frame.function;
  });
  if (snapshot.parent_id != 0) out << " in goroutine " << snapshot.parent_id;
  out << "\n";
  PrintPlace(out, snapshot.created_by);
}

}  // namespace gort::internal
