// What a bubble knows about each of its goroutines.

#ifndef GORT_TESTING_INTERNAL_MEMBER_H_
#define GORT_TESTING_INTERNAL_MEMBER_H_

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "gort/internal/base/list.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/wait/park.h"
#include "gort/testing/internal/run_log.h"

namespace gort::internal {

struct Member {
  enum class State : uint8_t {
    kRunning,  // Handed to the scheduler.
    kWoken,    // The same, and readied ahead of its OnPark.
    kReady,    // Could run, if the bubble let it.
    kParked,
  };

  // Guarded by the bubble's lock.
  Goroutine* goroutine = nullptr;  // Null while the record is free.
  Actor number = 0;
  Actor parent = 0;  // 0 unless its creator started it directly.
  // The main goroutine, or one that a timer starts for the runtime's own ends.
  bool is_root = false;
  Member* newest_child = nullptr;
  State state = State::kReady;
  ListLinks<Member> links;
  std::optional<Withdraw> withdraw;  // From OnPark until it is used.
  int64_t last_step = 0;             // When it was last admitted.
  int64_t priority = 0;              // For the strategy.

  // The goroutine's own while it runs.
  Intent intent;
  Intent next_select;  // Gathers the cases ahead of a select's schedule point.
  int locks = 0;       // Taken, less those released.

  // The rest is for the end of a failed run; see teardown.cc.
  bool orphan = false;  // An ancestor has ended.
  bool at_safe_point = false;
  bool unwound = false;  // It has had its one chance.
  int points_since_failure = 0;
};

// Goroutines are spawned pinned, so the records come from mapped pages. They
// are reused and never freed.
class MemberTable {
 public:
  void Reset() { started_ = 0; }

  Member& Add(Goroutine& goroutine);
  void Remove(Member& member);

  int64_t size() const { return size_; }

  // Oldest first, with `orphan` up to date. Allocates.
  std::vector<Member*> All();

 private:
  struct Slab {
    Slab* next = nullptr;
    std::array<Member, 256> members;
  };

  Slab* slabs_ = nullptr;
  List<Member> free_;
  int64_t size_ = 0;
  int64_t started_ = 0;
};

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_MEMBER_H_
