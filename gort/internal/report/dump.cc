#include "gort/internal/report/dump.h"

#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/types/span.h"
#include "gort/internal/base/os.h"
#include "gort/internal/sched/wait/sema.h"

namespace gort::internal {
namespace {

void PrintHeader(Printer& out, const Snapshot& snapshot) {
  snapshot.id == 0 ? out << "thread " << snapshot.thread
                   : out << "goroutine " << snapshot.id;
  out << " [" << StateText(snapshot.status, snapshot.wait_reason);
  if (snapshot.status == GoroutineStatus::kWaiting && snapshot.bubble != 0 &&
      snapshot.durable && snapshot.wait_reason != WaitReason::kSynctestTurn) {
    out << " (durable)";
  }
  if (snapshot.holder == 0) out << ", held by a plain thread";
  if (snapshot.holder > 0) out << ", held by goroutine " << *snapshot.holder;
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

// Ends the function's line, and prints the source line below it. If that is not
// known, prints the file and the address that addr2line takes.
void PrintPlace(Printer& out, const Frame& frame) {
  out << "\n\t";
  if (frame.line != 0) {
    out << frame.file << ":" << frame.line << "\n";
    return;
  }
  uintptr_t pc = frame.pc;
  FindSegment(pc, [&](const LoadedSegment& segment) {
    out << segment.object << "+";
    pc -= segment.bias;
  });
  out << Hex{pc} << "\n";
}

void PrintFrames(Printer& out, const Snapshot& snapshot, bool verbose) {
  const auto print = [&](std::span<const uintptr_t> pcs) {
    NameFrames(pcs, snapshot.created_by, verbose, [&](const Frame& frame) {
      PrintPlace(out << frame.function, frame);
    });
  };
  const Traceback& traceback = snapshot.traceback;
  print(traceback.unbroken_pcs());
  if (traceback.endless()) {
    out << "...additional frames elided...\n";
  } else if (const auto gap = static_cast<int64_t>(traceback.elided())) {
    out << "..." << gap << " frames elided...\n";
    print(traceback.pcs().subspan(Traceback::kFramesAtEachEnd));
  }
  if (traceback.cut_short()) {
    out << "\tthe next frame cannot be unwound; callers unavailable\n";
  } else if (snapshot.extent == Snapshot::Extent::kInnermostFrame) {
    out << "\tgoroutine blocked in the kernel; callers unavailable\n";
  } else if (snapshot.extent == Snapshot::Extent::kNone) {
    out << (snapshot.status == GoroutineStatus::kSyscall
                ? "\tgoroutine blocked in the kernel; stack unavailable\n"
                : "\tgoroutine running on other thread; stack unavailable\n");
  }
}

// A hash of all that a block shows, but for the ids and the length of the wait.
uint64_t HashOfKind(const Snapshot& seen) {
  return absl::HashOf(
      seen.name.view(), absl::MakeConstSpan(seen.traceback.pcs()),
      seen.traceback.elided(), StateText(seen.status, seen.wait_reason),
      seen.holder, seen.bubble, seen.locked_to_thread, seen.created_by);
}

// The id of the goroutine whose lock this one waits for, or 0.
int64_t HolderFor(const Goroutine& goroutine) {
  if (goroutine.status() != GoroutineStatus::kWaiting) return 0;
  return HolderAwaitedBy(goroutine).value_or(0);
}

// The program may be running, so a finding is checked before it is printed.
bool StillWaits(const LockWait& wait) {
  return HolderFor(*wait.goroutine) == wait.holder &&
         wait.goroutine->id == wait.waiter;
}

void PrintFindings(std::span<LockWait> waits, Printer& out) {
  std::string_view blank_line = "\n";
  FindLockCycles(waits, [&](const LockWait& first) {
    const LockWait* wait = &first;
    do {
      if (!StillWaits(*wait)) return;
    } while ((wait = wait->next) != &first);
    out << std::exchange(blank_line, "") << "lock cycle: goroutine "
        << first.waiter;
    do {
      out << " -> goroutine " << wait->holder;
    } while ((wait = wait->next) != &first);
    out << "\n";
  });
  // Each holder had started before this search of the living begins, so one
  // that it does not find has ended.
  std::ranges::sort(waits, {}, &LockWait::holder);
  ForEachGoroutine([&](const Goroutine& living) {
    for (LockWait& wait : std::ranges::equal_range(waits, int64_t{living.id},
                                                   {}, &LockWait::holder)) {
      wait.goroutine = nullptr;
    }
  });
  int64_t last = 0;
  for (const LockWait& wait : waits) {
    if (wait.goroutine != nullptr && wait.holder != last && StillWaits(wait)) {
      last = wait.holder;
      out << std::exchange(blank_line, "") << "goroutine " << last
          << " has ended, and still holds a lock\n";
    }
  }
}

}  // namespace

void PrintSnapshot(Printer& out, const Snapshot& snapshot, bool verbose) {
  PrintHeader(out, snapshot);
  PrintFrames(out, snapshot, verbose);
  if (snapshot.created_by == 0) return;
  NameFrame(snapshot.created_by, [&](const Frame& frame) {
    out << "created by " << frame.function;
    if (snapshot.parent_id != 0) out << " in goroutine " << snapshot.parent_id;
    PrintPlace(out, frame);
  });
}

std::string Describe(const Snapshot& snapshot) {
  return PrintToString(
      [&](Printer& out) { PrintSnapshot(out, snapshot, /*verbose=*/false); });
}

std::string DescribeGoroutine(Goroutine& goroutine) {
  std::string text;
  VisitSnapshot(goroutine, [&](const auto& seen) { text = Describe(seen); });
  return text;
}

std::string_view StateText(GoroutineStatus status, WaitReason reason) {
  constexpr std::array kNames = {"dead", "idle", "runnable", "running",
                                 "syscall"};
  static_assert(kNames.size() == size_t(GoroutineStatus::kWaiting));
  return status == GoroutineStatus::kWaiting
             ? WaitReasonText(reason)
             : kNames[static_cast<size_t>(status)];
}

bool Folder::Add(const Snapshot& snapshot) {
  if (snapshot.id == 0) return true;
  const uint64_t hash = HashOfKind(snapshot);
  for (Kind& kind : kinds_) {
    if (kind.count != 0 && kind.hash != hash) continue;
    kind.hash = hash;
    if (kind.count < kind.ids.size()) kind.ids[kind.count] = snapshot.id;
    return ++kind.count == 1;
  }
  return true;
}

void Folder::PrintCounts(Printer& out) const {
  std::string_view blank_line = "\n";
  for (const auto& [hash, count, ids] : kinds_) {
    if (count < 2) continue;
    out << std::exchange(blank_line, "") << static_cast<int64_t>(count - 1)
        << " more goroutine" << (count == 2 ? "" : "s") << " like goroutine "
        << ids[0];
    for (size_t i = 1; i < std::min(count, ids.size()); ++i) {
      out << (i == 1 ? ": " : ", ") << ids[i];
    }
    out << (count > ids.size() ? ", ...\n" : "\n");
  }
}

// A depth-first search, which keeps its path in the waits themselves: a dying
// thread has no heap, and little stack. A cycle is closed where a wait's holder
// has a wait that is on the path.
void FindLockCycles(std::span<LockWait> waits,
                    absl::FunctionRef<void(const LockWait& first)> visit) {
  std::ranges::sort(waits, {}, [](const LockWait& wait) {
    return std::pair(wait.waiter, wait.holder);
  });
  const auto find = [&](int64_t waiter, LockWait::Mark mark) -> LockWait* {
    auto own = std::ranges::equal_range(waits, waiter, {}, &LockWait::waiter);
    const auto found = std::ranges::find(own, mark, &LockWait::mark);
    return found == own.end() ? nullptr : &*found;
  };
  for (LockWait& root : waits) {
    if (root.mark != LockWait::kUnseen) continue;
    for (LockWait* last = &root; last != nullptr;) {
      last->mark = LockWait::kOnPath;
      if ((last->next = find(last->holder, LockWait::kOnPath)) != nullptr) {
        visit(*last->next);
      } else if (LockWait* deeper = find(last->holder, LockWait::kUnseen)) {
        deeper->previous = last;
        last = last->next = deeper;
        continue;
      }
      last->mark = LockWait::kDone;
      last = last->previous;
    }
  }
}

void PrintLockFindings(Printer& out) {
  const ErrnoSaver saver;
  const RaceHidden hidden;
  size_t room = 0;  // Twice what is needed now, since more may begin to wait.
  ForEachGoroutine([&](const auto& g) { room += HolderFor(g) != 0 ? 2 : 0; });
  const auto memory = ReserveAddressSpace(room * sizeof(LockWait));
  if (memory.empty()) return;
  auto* const waits = reinterpret_cast<LockWait*>(memory.data());
  size_t count = 0;
  ForEachGoroutine([&](const Goroutine& goroutine) {
    if (const int64_t holder = HolderFor(goroutine); holder && count < room) {
      waits[count++] = {goroutine.id, holder, &goroutine};
    }
  });
  PrintFindings({waits, count}, out);
  munmap(memory.data(), memory.size());
}

}  // namespace gort::internal
