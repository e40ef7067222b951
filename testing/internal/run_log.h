// The record of an explored run, and the vocabulary in which it is written.
//
// A run is a sequence of steps. In each step one actor has the bubble to
// itself. The actor is either the clock, which fires timers, or a goroutine,
// which runs from one schedule point or wait to its next. A schedule point is
// the moment just before an operation such as a send or a Lock.
//
// The log is written while the run goes on. Afterwards the exhaustive search,
// the schedule for a replay and the text of a report are all derived from it.

#ifndef GORT_TESTING_INTERNAL_RUN_LOG_H_
#define GORT_TESTING_INTERNAL_RUN_LOG_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "gort/internal/base/os.h"
#include "gort/internal/sched/wait/operation.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/internal/sched/wait/schedule_point.h"

namespace gort::internal {

// A MappedArray that is filled from the front, and frees itself.
template <typename T>
class MappedVector {
 public:
  MappedVector() = default;
  MappedVector& operator=(MappedVector&& other) noexcept {
    std::swap(array_, other.array_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~MappedVector() { array_.Resize(0, ""); }

  size_t size() const { return size_; }
  std::span<T> items() { return array_.first(size_); }
  std::span<const T> items() const { return array_.first(size_); }

  void Clear() { size_ = 0; }
  void PushBack(const T& item) {
    if (size_ == array_.size())
      array_.Resize(std::max<size_t>(4 * size_, 4096), "a synctest bubble");
    array_[size_++] = item;
  }

 private:
  MappedArray<T> array_;
  size_t size_ = 0;
};

// ---- Operations ----

// What reports call the object of an operation, as in "Mutex #2".
using ObjectKind = std::string_view;
inline constexpr ObjectKind kChannelKind = "chan";

// Everything that this package knows about one kind of operation.
struct OpTraits {
  // What the operation does to its object. All but the first may write it.
  enum Effect : uint8_t {
    kReads,
    kTries,      // It may fail, and is often repeated until it does not.
    kTakesPart,  // It may be either polling or work, as taking a lock is.
    kChanges,
  };
  // Which objects the operation can affect.
  enum Reach : uint8_t {
    kOwnObjects,
    // It makes something new, or reads only the time or what an operation of
    // unknown reach can change, such as whether a context is canceled.
    kNothing,
    kUnknown,
  };

  Op op;
  const char* text;  // For reports, such as "Mutex.Lock".
  ObjectKind kind;
  Effect effect = kChanges;
  Reach reach = kOwnObjects;
};

const OpTraits& TraitsOf(Op op);

// Whether a goroutine that is parked for `reason` waits for a lock or a once.
inline bool AwaitsLock(WaitReason reason) {
  return IsLockWait(reason) || reason == WaitReason::kStdLock;
}

// ---- The log ----

// The number of a place in the program. A run records only the addresses on
// the stack, which are given names when a report is written.
using Site = uint32_t;
inline constexpr Site kNoSite = 0;

// Returns the same number for equal stacks, for the life of the process. It
// allocates.
Site SiteOf(std::span<const uintptr_t> stack);

// Names the innermost call that the program itself made: "file.cc:12", or
// without debug information its function. It returns an empty string for
// `kNoSite`. It is slow, so a caller keeps the names that it has in `known`.
using SiteNames = std::map<Site, std::string>;
const std::string& NameOf(Site site, SiteNames& known);

// Whoever takes a step. Goroutines are numbered from 1 in the order of their
// creation, since the runtime's ids would differ in a replay.
using Actor = int32_t;
inline constexpr Actor kClock = 0;
inline constexpr Actor kMain = 1;
inline constexpr Actor kOutside = -1;  // A waker that is not in the bubble.

struct LoggedCase {
  const void* channel;  // Null for a nil channel, a time limit and the default.
  ObjectEvent kind;
};

// What a goroutine will do first when it is next allowed to run.
struct Intent {
  enum class Kind : uint8_t {
    kStart,          // At the start of its function.
    kCallbackStart,  // The same, if a timer or the like started it, and not Go.
    kOperation,      // With `op`.
    kResume,         // Inside `op`, where it blocked.
  };

  Kind kind = Kind::kStart;
  Op op = Op::kGo;
  Site site = kNoSite;
  uint32_t first_case = 0;  // Of a select; see `RunLog::CasesOf`.
  uint32_t cases = 0;
  const void* object = nullptr;
};

struct LogEntry {
  enum class Kind : uint8_t {
    // `intent` is the actor's.
    kStep,      // Opens a step. `value` is 1 if that is a preemption.
    kBlock,     // `value` is the WaitReason.
    kSelected,  // `value` is the position of the case.
    // `intent` is that of goroutine `value`.
    kWake,
    kSpawn,
    // Only `intent.object` and `intent.site` are set.
    kMade,   // `value` is 1 for a channel.
    kRand,   // The program has drawn from its generator, the object.
    kTouch,  // Changed, with no schedule point of its own.
    kExit,   // The object is the goroutine's stack, of `value` bytes.
    // No intent.
    kDraw,        // `value` is the random number.
    kTimer,       // `value` is the time since the start.
    kEarlyTimer,  // The same, while goroutines could run.
  };

  Kind kind;
  Actor actor;
  int64_t value = 0;
  Intent intent = {};
};

class RunLog {
 public:
  void Clear();

  // None of these calls malloc, so pinned code may use them. A run of millions
  // of steps loses its earlier entries and cases, and is then not `whole`.
  void Add(const LogEntry& entry);
  void AddCase(LoggedCase select_case, Intent& select);
  // If the latest entry is a kSpawn, says that it came from a Go at `site`.
  void ConfirmGo(Site site);

  std::span<const LogEntry> entries() const { return entries_.items(); }
  std::span<const LoggedCase> CasesOf(const Intent& select) const;
  bool whole() const { return whole_; }
  int64_t Preemptions() const;

  // How many entries, from the first on, agree in all but addresses.
  size_t CommonPrefix(const RunLog& other) const;
  // Takes the sites of a replay, for as long as that went the same way.
  void AdoptSites(const RunLog& replay);

 private:
  MappedVector<LogEntry> entries_;
  MappedVector<LoggedCase> cases_;
  uint32_t lost_cases_ = 0;
  bool whole_ = true;
};

// Erases from a map by address the objects that `entry` shows to be gone, so
// that a new object at the same address is not taken for the old one.
template <typename Value>
void EraseDead(const LogEntry& entry, std::map<const void*, Value>& objects) {
  const auto* address = static_cast<const std::byte*>(entry.intent.object);
  if (entry.kind == LogEntry::Kind::kMade) {
    objects.erase(address);
  } else if (entry.kind == LogEntry::Kind::kExit) {
    objects.erase(objects.lower_bound(address),
                  objects.lower_bound(address + entry.value));
  }
}

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_RUN_LOG_H_
