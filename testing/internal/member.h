// What a bubble knows about each of its goroutines.

#ifndef GORT_TESTING_INTERNAL_MEMBER_H_
#define GORT_TESTING_INTERNAL_MEMBER_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "gort/internal/base/list.h"
#include "gort/internal/sched/goroutine.h"
#include "gort/internal/sched/wait/operation.h"
#include "gort/internal/sched/wait/park.h"

namespace gort::internal {

struct Member {
  enum class State : uint8_t {
    kRunning,  // Handed to the scheduler.
    kWoken,    // The same, and readied ahead of its OnPark.
    kReady,    // Could run, if the bubble let it.
    kParked,
  };

  Goroutine* goroutine = nullptr;  // Null while the record is free.
  int64_t number = 0;              // From 1, in order of creation.
  int64_t parent = 0;
  State state = State::kReady;
  ListLinks<Member> links;
  std::optional<Withdraw> withdraw;  // From OnPark until it is used.
  int64_t priority = 0;
  Op operation = Op::kGo;  // That of its latest schedule point.
  int locks = 0;           // Taken, less those released.

  // The rest is for the end of a failed run; see teardown.cc.
  std::span<const std::byte> closure;
  bool borrows = false;  // Its closure may point into an ancestor.
  bool orphan = false;   // An ancestor has ended.
  bool settled = false;
  bool unwound = false;  // It has had its one chance.
  int points_since_failure = 0;
};

// Goroutines are spawned pinned, so the records come from mapped pages. They
// are reused and never freed.
class MemberTable {
 public:
  static constexpr int64_t kMain = 1;

  void Reset() { last_number_ = 0; }

  // `parent` is null for the main goroutine, and for one that a timer starts.
  Member& Add(Goroutine& goroutine, std::span<const std::byte> closure,
              const Member* parent);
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
  int64_t last_number_ = 0;
};

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_MEMBER_H_
