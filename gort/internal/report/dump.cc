#include "gort/internal/report/dump.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>

#include "gort/internal/report/symbols.h"
#include "gort/internal/report/traceback.h"

namespace gort::internal {
namespace {

void PrintHeader(Printer& out, const Snapshot& snapshot) {
  if (snapshot.id == 0) {
    out << "thread " << snapshot.thread;
  } else {
    out << "goroutine " << snapshot.id;
  }
  out << " [" << StateText(snapshot.status, snapshot.wait_reason);
  if (snapshot.status == GoroutineStatus::kWaiting && snapshot.bubble != 0 &&
      snapshot.durable && snapshot.wait_reason != WaitReason::kSynctestTurn) {
    out << " (durable)";
  }
  if (snapshot.holder == 0) {
    out << ", held by a plain thread";
  } else if (snapshot.holder.has_value()) {
    out << ", held by goroutine " << *snapshot.holder;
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

// With no line, the file and address that addr2line takes.
void PrintPlace(Printer& out, const Frame& frame) {
  out << "\t";
  if (frame.line != 0) {
    out << frame.file << ":" << frame.line << "\n";
    return;
  }
  uintptr_t pc = frame.pc;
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
      PrintPlace(out, frame);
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

uint64_t HashOfKind(const Snapshot& snapshot) {
  uint64_t hash = std::hash<std::string_view>()(snapshot.name.view());
  const auto mix = [&](auto value) {
    hash = (hash ^ static_cast<uint64_t>(value)) * 0x9e37'79b9'7f4a'7c15;
    hash ^= hash >> 32;
  };
  for (const uintptr_t pc : snapshot.traceback.pcs()) mix(pc);
  mix(snapshot.traceback.elided());
  mix(snapshot.created_by);
  mix(snapshot.status);
  if (snapshot.status == GoroutineStatus::kWaiting) mix(snapshot.wait_reason);
  mix(snapshot.holder.value_or(-1));
  mix(snapshot.bubble);
  mix(snapshot.locked_to_thread);
  return hash;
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
    out << (snapshot.status == GoroutineStatus::kSyscall
                ? "\tgoroutine blocked in the kernel; stack unavailable\n"
                : "\tgoroutine running on other thread; stack unavailable\n");
  } else if (snapshot.extent == Snapshot::Extent::kInnermostFrame) {
    out << "\tgoroutine blocked in the kernel; callers unavailable\n";
  }
  if (snapshot.created_by == 0) return;
  NameFrame(snapshot.created_by, [&](const Frame& frame) {
    out << "created by " << frame.function;
    if (snapshot.parent_id != 0) out << " in goroutine " << snapshot.parent_id;
    PrintPlace(out << "\n", frame);
  });
}

bool Folder::Add(const Snapshot& snapshot) {
  if (snapshot.id == 0) return true;
  const uint64_t hash = HashOfKind(snapshot);
  const std::span<Kind> known = std::span(kinds_).first(size_);
  const auto index = static_cast<size_t>(
      std::ranges::find(known, hash, &Kind::hash) - known.begin());
  if (index == kinds_.size()) return true;
  size_ = std::max(size_, index + 1);
  Kind& kind = kinds_[index];
  kind.hash = hash;
  if (kind.count < std::ssize(kind.ids)) {
    kind.ids[static_cast<size_t>(kind.count)] = snapshot.id;
  }
  return ++kind.count == 1;
}

void Folder::PrintCounts(Printer& out) const {
  std::string_view blank_line = "\n";
  for (const Kind& kind : kinds_) {
    if (kind.count < 2) continue;
    out << std::exchange(blank_line, "") << kind.count - 1 << " more goroutine"
        << (kind.count == 2 ? "" : "s") << " like goroutine " << kind.ids[0];
    std::string_view separator = ": ";
    for (const int64_t id : std::span(kind.ids).subspan(1)) {
      if (id != 0) out << std::exchange(separator, ", ") << id;
    }
    out << (kind.count > std::ssize(kind.ids) ? ", ...\n" : "\n");
  }
}

}  // namespace gort::internal
