// Copies of goroutines' states and stacks, taken while the program runs.
// snapshot.cc explains how.

#ifndef GORT_INTERNAL_REPORT_SNAPSHOT_H_
#define GORT_INTERNAL_REPORT_SNAPSHOT_H_

#include <optional>

#include "gort/internal/base/printer.h"
#include "gort/internal/report/traceback.h"
#include "gort/internal/sched/goroutine.h"

namespace gort::internal {

// A copy of a goroutine's name, or of its beginning and then "...".
using ShortName = BoundedText<127>;

// A goroutine, or a plain thread, at one moment.
struct Snapshot {
  // How much of the stack is in `traceback`.
  enum class Extent : uint8_t { kNone, kInnermostFrame, kWholeStack };

  int64_t id = 0;    // 0 for a plain thread.
  pid_t thread = 0;  // The kernel's id, for a plain thread only.
  int64_t parent_id = 0;
  // Who holds the lock that it waits for, as HolderAwaitedBy gives it.
  std::optional<int64_t> holder;
  uintptr_t created_by = 0;  // An address in the call of Go; 0 for goroutine 1.
  Nanos waited = 0;
  uint32_t bubble = 0;
  GoroutineStatus status = GoroutineStatus::kRunning;
  WaitReason wait_reason = WaitReason::kNone;
  bool durable = false;
  bool locked_to_thread = false;
  Extent extent = Extent::kNone;
  ShortName name;
  Traceback traceback;
};

Snapshot SnapshotOfCaller();

// These three allocate, and may wait for other threads, but never park. They
// leave out a goroutine that ends meanwhile.
using SnapshotVisitor = absl::FunctionRef<void(const Snapshot&)>;
void VisitSnapshot(Goroutine& goroutine, SnapshotVisitor visit);
// Visits the caller, if it is a goroutine, and then the others by id. The
// runtime's own goroutines are left out.
void VisitSnapshots(SnapshotVisitor visit);
// Visits the plain threads that are blocked in gort.
void VisitThreadSnapshots(SnapshotVisitor visit);

// The signal by which a dying thread asks another for its stack. Ms never block
// it, not even while they are paused.
inline constexpr int kLastSignal = SIGBUS;

// For the dying thread, once no goroutine can be resumed and the handler of
// kLastSignal calls AnswerStackRequest. Visits every goroutine but the caller,
// and then the plain threads that are blocked in gort. It takes no lock of the
// runtime's, and does not allocate.
void VisitLastSnapshots(bool with_system, SnapshotVisitor visit);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_REPORT_SNAPSHOT_H_
