// The kernel services that the runtime rests on. None allocates, so sysmon,
// pinned code and signal handlers may use them. All preserve errno.

#ifndef GORT_INTERNAL_BASE_OS_H_
#define GORT_INTERNAL_BASE_OS_H_

#include <sys/types.h>

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <optional>

#include "gort/internal/base/arch.h"
#include "gort/internal/base/clock.h"

namespace gort::internal {

class [[nodiscard]] ErrnoSaver {
 public:
  ErrnoSaver() = default;
  ErrnoSaver(const ErrnoSaver&) = delete;
  ErrnoSaver& operator=(const ErrnoSaver&) = delete;
  ~ErrnoSaver() { errno = saved_; }

 private:
  const int saved_ = errno;
};

constexpr timespec ToTimespec(Nanos nanos) {
  return {.tv_sec = nanos / kSecond, .tv_nsec = nanos % kSecond};
}

Nanos ReadClock(clockid_t clock);

// Sleeps while `word` holds `expected`, and may return early. Returns false
// once `deadline`, on the clock of `RealNow`, has passed.
bool FutexWait(std::atomic<uint32_t>& word, uint32_t expected, Nanos deadline);
// `word` may already be freed.
void FutexWake(std::atomic<uint32_t>* word);

// Wakes one sleeping thread, or cuts its next sleep short.
class Note {
 public:
  void Wake();
  // Returns false on time-out.
  bool SleepUntil(Nanos deadline);

 private:
  enum State : uint32_t { kClear, kSleeping, kWoken };
  std::atomic<uint32_t> state_ = kClear;
};

// Zeroed pages, committed on first touch. Fatal if the kernel refuses; `what`
// is for that message.
std::byte* MapPages(size_t size, const char* what);

// A timer that sends `signal`, with `tag` as its value, to the calling thread.
// Returns the kernel's id, or -1 if refused.
int CreateSignalTimer(clockid_t clock, int signal, void* tag);
// It fires once, `delay` from now.
void StartSignalTimer(int timer, Nanos delay);

// Takes over `fd`, and returns a descriptor for the same file that is above 2
// and closes on exec. A program that has closed a standard stream will reuse
// its number. Passes -1 on; unlike the rest, sets errno if it fails.
int MoveAboveStandardStreams(int fd);

// The CPU time of one of the process's threads, or 0 if it has ended.
Nanos ThreadCpuTime(pid_t tid);

// Whether the thread is blocked in the kernel. Where procfs cannot say (it is
// absent or another namespace's, or no descriptor is free), a thread that is
// waiting for a CPU also passes for one.
bool ThreadIsAsleep(pid_t tid);

// The call that the thread is blocked in, if it is. Unknown where procfs cannot
// say, as it also will not once the process has changed its user.
std::optional<SystemCall> BlockedCall(pid_t tid);

// The thread's signal mask, with bit n - 1 for signal n, if procfs can say.
std::optional<uint64_t> BlockedSignals(pid_t tid);

// Needs neither a descriptor nor procfs.
std::optional<int> ProcessThreadCount();

// vm.max_map_count.
std::optional<int> MappingLimit();

// Writes "gort: ", the text and a newline to standard error.
[[gnu::format(printf, 1, 2)]] void Warn(const char* format, ...);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_OS_H_
