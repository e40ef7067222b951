// Copies of goroutines' states and stacks, taken while the program runs.
//
// A suspended stack is walked from outside, behind a ResumptionBarrier. A
// goroutine that is on a thread is asked to walk its own: by the pause timer if
// it computes, which interrupts no system call. One that is blocked in the
// kernel cannot be asked without risking EINTR, so that is done only once the
// process is dying.

#ifndef GORT_INTERNAL_REPORT_SNAPSHOT_H_
#define GORT_INTERNAL_REPORT_SNAPSHOT_H_

#include <sys/types.h>

#include <array>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/report/traceback.h"
#include "gort/internal/sched/goroutine.h"

namespace gort::internal {

// A goroutine's name, or its beginning and "...".
class ShortName {
 public:
  ShortName() = default;
  explicit ShortName(std::string_view name);

  std::string_view view() const { return {text_.data(), size_}; }

 private:
  std::array<char, 127> text_ = {};
  uint8_t size_ = 0;
};

struct Snapshot {
  enum class Extent : uint8_t { kNone, kInnermostFrame, kWholeStack };

  int64_t id = 0;    // 0 for a plain thread.
  pid_t thread = 0;  // Only for a plain thread.
  int64_t parent_id = 0;
  // Of the lock that it waits for; 0 for a plain thread. See holder.h.
  std::optional<int64_t> holder;
  uintptr_t created_by = 0;  // Inside the call; 0 for goroutine 1.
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

// Safe anywhere.
Snapshot SnapshotOfCaller();

// These allocate, and may wait for other threads, but never park. They leave
// out a goroutine that has ended.
using SnapshotVisitor = absl::FunctionRef<void(const Snapshot&)>;
void VisitSnapshot(Goroutine& goroutine, SnapshotVisitor visit);
// The caller, if it is a goroutine, and then the others by id. The runtime's
// own are left out.
void VisitSnapshots(SnapshotVisitor visit);
// The plain threads that are blocked in gort.
void VisitThreadSnapshots(SnapshotVisitor visit);

// Ms never block this signal, not even while paused.
inline constexpr int kLastSignal = SIGBUS;

// For the thread that ends the process, once no goroutine can be resumed and
// the handler of `kLastSignal` calls `AnswerStackRequest`. Takes no lock of the
// runtime's, and does not allocate. The goroutines but for the caller, and
// then the plain threads that are blocked in gort.
void VisitLastSnapshots(bool with_system, SnapshotVisitor visit);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_REPORT_SNAPSHOT_H_
