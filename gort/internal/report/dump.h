// Goroutines as text, in Go's shape:
//
//   goroutine 7 [chan receive, 2 minutes]:
//   Worker()
//   	server/worker.cc:31
//   created by Serve() in goroutine 1
//   	server/serve.cc:80
//
// Without debug information, a place is a file and an address, such as
// /srv/app+0x4a1f2. Only the functions that return a string call malloc.

#ifndef GORT_INTERNAL_REPORT_DUMP_H_
#define GORT_INTERNAL_REPORT_DUMP_H_

#include <string>

#include "gort/internal/base/printer.h"
#include "gort/internal/report/snapshot.h"

namespace gort::internal {

// One goroutine's block, as above, ending in a newline. With `verbose` it has
// the runtime's own frames too.
void PrintSnapshot(Printer& out, const Snapshot& snapshot, bool verbose);
std::string Describe(const Snapshot& snapshot);
// The same for a goroutine in any state; empty if it has ended. The caller is
// not pinned, and holds no runtime lock.
std::string DescribeGoroutine(Goroutine& goroutine);

// Such as "runnable" or "chan receive".
std::string_view StateText(GoroutineStatus status, WaitReason reason);

// Groups goroutines whose blocks would differ only in their numbers, so that a
// report can print just the first of each kind.
class Folder {
 public:
  // Returns false if the goroutine is like an earlier one, and so needs no
  // block.
  bool Add(const Snapshot& snapshot);

  // After a blank line, a line for each kind that had more than one:
  //
  //   2 more goroutines like goroutine 18: 19, 20
  void PrintCounts(Printer& out) const;

 private:
  struct Kind {
    uint64_t hash = 0;
    size_t count = 0;
    std::array<int64_t, 9> ids = {};  // Of the first few.
  };

  // In order of appearance. Goroutines of any further kind are not folded.
  std::array<Kind, 256> kinds_;
};

// Says that one goroutine waits for a lock that another holds. A lock with
// several holders gives several of these. Any numbering of goroutines will do.
struct LockWait {
  int64_t waiter;
  int64_t holder;
  const Goroutine* goroutine = nullptr;  // The waiter, if the caller wants it.

  // These are FindLockCycles's.
  LockWait* next = nullptr;
  LockWait* previous = nullptr;
  enum Mark : uint8_t { kUnseen, kOnPath, kDone } mark = kUnseen;
};

// Sorts `waits`, and visits cycles among them, at least one wherever there are
// any. During the visit, `next` leads from each wait in the cycle to the wait
// of its holder, and so back to `first`.
void FindLockCycles(std::span<LockWait> waits,
                    absl::FunctionRef<void(const LockWait& first)> visit);

// Prints a line for each cycle of goroutines that wait for each other's locks,
// and for each goroutine that has ended with a lock that another waits for. A
// blank line comes before the first.
//
//   lock cycle: goroutine 18 -> goroutine 19 -> goroutine 18
//   goroutine 7 has ended, and still holds a lock
void PrintLockFindings(Printer& out);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_REPORT_DUMP_H_
