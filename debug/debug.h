// Seeing what goroutines are doing: Go's runtime/debug, runtime/pprof and
// runtime/trace. docs/debugging.md shows the output of each.
//
// All of these may be called at any time, from goroutines and plain threads,
// but not from signal handlers.
//
// No call here can wait. (A stream that you pass to one may, as it is written.)

#ifndef GORT_DEBUG_DEBUG_H_
#define GORT_DEBUG_DEBUG_H_

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace gort::debug {

// The caller's stack:
//
//   goroutine 18 [running]:
//   Worker()
//           server/worker.cc:31
//   created by Serve() in goroutine 1
//           server/serve.cc:80
//
// Lines need debug information, and a gort that was built with libbacktrace.
// Without them a place is a file and an address, such as /srv/app+0x4a1f2.
std::string Stack();

// Writes `Stack()` to standard error.
void PrintStack();

// Every goroutine's stack: the caller's, and then the others by id, with a
// blank line between them. Then come the plain threads that are blocked in
// gort, and a line for each cycle of goroutines that wait for each other's
// locks.
//
// The program goes on running, so they are not all of one instant. Of a
// goroutine that is blocked in a system call, only the innermost frame shows. A
// stack ends early at a frame that cannot be unwound, as in a library that has
// been unloaded.
std::string AllStacks();

// Sets what a crash prints, as GOTRACEBACK does, but never to less than that
// asks for: "none", "single", "all", "system" or "crash". Anything else panics.
void SetTraceback(std::string_view level);

// Has gort's crash reports (panics, fatal errors and SIGQUIT's dump) written to
// `fd` as well as to standard error. It keeps a duplicate, so the caller may
// close `fd`. A later call replaces it, and -1 removes it. If `fd` cannot be
// duplicated, returns the error and changes nothing.
absl::Status SetCrashOutput(int fd);

// Writes every goroutine's stack in pprof's format, with the labels `state` and
// `name`. It holds the functions' names, so pprof does not need the program.
//
//   std::ofstream file("goroutines.pprof");
//   absl::Status status = debug::WriteGoroutineProfile(file);
//
// Returns kDataLoss if the stream fails.
absl::Status WriteGoroutineProfile(std::ostream& out);

// Makes the block profile sample the waits for channels, selects and package
// sync's objects: on average one for each `rate` nanoseconds that are spent
// blocked. 1 takes them all, and 0, the default, none.
void SetBlockProfileRate(int64_t rate);

// Makes the mutex profile sample one in `rate` of the unlocks that end a wait
// for a Mutex, an RWMutex or a Once, except those inside Cond::Wait. 0, the
// default, takes none, and a negative `rate` changes nothing. Returns the
// previous one.
int SetMutexProfileFraction(int rate);

// These write, like WriteGoroutineProfile, the number of contentions and their
// delay since the process began, scaled up from the samples. The block profile
// has the stacks that waited, and the mutex profile those that unlocked.
absl::Status WriteBlockProfile(std::ostream& out);
absl::Status WriteMutexProfile(std::ostream& out);

struct SchedulerStats {
  // Now.
  int64_t goroutines = 0;  // As NumGoroutine.
  int64_t runnable = 0;    // Of those, the ones that wait for a P.
  int procs = 0;           // GOMAXPROCS.
  int idle_procs = 0;
  int threads = 0;  // Ms, which excludes sysmon and the thread that makes Ms.
  int idle_threads = 0;
  int spinning_threads = 0;  // Looking for work.
  int paused_threads = 0;    // Preempted in mid-computation.

  // Since the runtime started.
  int64_t goroutines_created = 0;
  int64_t switches = 0;     // A goroutine started or resumed.
  int64_t steals = 0;       // A P took goroutines from another's queue.
  int64_t handoffs = 0;     // A P left a goroutine that blocked in the kernel.
  int64_t preemptions = 0;  // A goroutine's time slice was ended for it.
};

// Its cost grows with the number of Ps, not of goroutines.
SchedulerStats ReadSchedulerStats();

struct TraceOptions {
  // The most memory that recording takes, from 1 MiB to 4 GiB. Once it is full,
  // the oldest events make way for new ones.
  int64_t buffer_size = 64 << 20;
};

// Starts recording what the scheduler does. StopTrace writes that to `out`,
// which must live until then, as Trace Event JSON for Perfetto.
//
//   std::ofstream file("trace.json");
//   absl::Status status = debug::StartTrace(file);
//   ...
//   status.Update(debug::StopTrace());
//
// Returns kFailedPrecondition if a trace is being recorded, or `out` has failed
// already, and kInvalidArgument for a size that is out of range.
absl::Status StartTrace(std::ostream& out, const TraceOptions& options = {});

// Returns once the trace is written and flushed, or with kDataLoss if the
// stream fails. Does nothing if no trace is being recorded.
absl::Status StopTrace();

}  // namespace gort::debug

#endif  // GORT_DEBUG_DEBUG_H_
