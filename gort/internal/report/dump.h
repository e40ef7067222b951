// Goroutines as text, in Go's shape:
//
//   goroutine 7 [chan receive, 2 minutes]:
//   Worker()
//   	server/worker.cc:31
//   created by Serve() in goroutine 1
//   	server/serve.cc:80
//
// Without debug information, a place is a file and an address:
// /srv/app+0x4a1f2.

#ifndef GORT_INTERNAL_REPORT_DUMP_H_
#define GORT_INTERNAL_REPORT_DUMP_H_

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "gort/internal/base/printer.h"
#include "gort/internal/report/snapshot.h"

namespace gort::internal {

// One goroutine's block, ending in a newline; empty if it has ended. It may be
// parked, unstarted, running or the caller. Call it unpinned, with no runtime
// lock. It never parks.
std::string DescribeGoroutine(Goroutine& goroutine);

std::string Describe(const Snapshot& snapshot);

// Such as "runnable" or "chan receive".
std::string_view StateText(GoroutineStatus status, WaitReason reason);

// With `verbose`, the runtime's own frames too. A dying thread may call it.
void PrintSnapshot(Printer& out, const Snapshot& snapshot, bool verbose);

// Folds goroutines whose blocks would differ only in their numbers, so that a
// report prints the first of each kind. It does not allocate.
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
    int64_t count = 0;
    std::array<int64_t, 9> ids = {};  // Of the first few.
  };

  // In order of appearance. Goroutines of any further kind are not folded.
  std::array<Kind, 256> kinds_;
  size_t size_ = 0;
};

}  // namespace gort::internal

#endif  // GORT_INTERNAL_REPORT_DUMP_H_
