// Telling the objects of a run apart.

#ifndef GORT_TESTING_INTERNAL_OBJECTS_H_
#define GORT_TESTING_INTERNAL_OBJECTS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "gort/internal/sched/wait/operation.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/testing/internal/run_log.h"

namespace gort::internal {

enum class ObjectKind : uint8_t {
  kChannel,
  kMutex,
  kRWMutex,
  kOnce,
  kCond,
  kWaitGroup,
  kAtomic,
  kPool,
  kMap,
  kTimer,
  kContext,
  kOther,
};

// What `op` works on.
ObjectKind KindOf(Op op);

// Empty unless the wait is for a lock or a Once.
std::optional<ObjectKind> LockAwaitedFor(WaitReason reason);

// For a map by address: erases the objects that `entry` shows to be gone, since
// a new one may take the address.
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

// Numbers the objects of each kind as they first appear. Addresses would differ
// in a replay.
class ObjectNumbers {
 public:
  struct Number {
    ObjectKind kind;
    int64_t value;
    size_t first_line;  // Where it first appeared.
  };

  void Follow(const LogEntry& entry) { EraseDead(entry, numbers_); }
  Number Of(const void* object, ObjectKind kind, size_t line = 0);

  // Such as "Mutex #2".
  std::string Name(const void* object, ObjectKind kind);

 private:
  std::map<const void*, Number> numbers_;
  std::array<int64_t, static_cast<size_t>(ObjectKind::kOther) + 1> counts_ = {};
};

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_OBJECTS_H_
