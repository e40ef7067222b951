// The services of the kernel and the loader that the runtime rests on. None
// allocates, so sysmon, pinned code and signal handlers may use them. All
// preserve errno.

#ifndef GORT_INTERNAL_BASE_OS_H_
#define GORT_INTERNAL_BASE_OS_H_

#include <sys/types.h>

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <optional>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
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
// Wakes one thread that sleeps on `word`, which may already have been freed.
void FutexWake(std::atomic<uint32_t>* word);

// A place for one thread to sleep. A Wake that finds nobody asleep ends the
// next sleep at once.
class Note {
 public:
  void Wake();
  // Returns false on time-out.
  bool SleepUntil(Nanos deadline);

 private:
  enum State : uint32_t { kClear, kSleeping, kWoken };
  std::atomic<uint32_t> state_ = kClear;
};

// Changes the size of a mapping of zeroed pages, which are committed on first
// touch, and returns its new address. A size of 0 stands for no mapping. Fatal
// if the kernel refuses, with a message that names `what`.
std::byte* RemapPages(void* pages, size_t from, size_t to, const char* what);

inline std::byte* MapPages(size_t size, const char* what) {
  return RemapPages(nullptr, 0, size, what);
}

// An array of trivial elements in pages of its own, for code that may not call
// malloc. It has no destructor, so that it can be part of the runtime's
// globals: resizing it to 0 frees it.
template <typename T>
struct MappedArray : std::span<T> {
  // Keeps the elements that fit, though perhaps at a new address.
  void Resize(size_t count, const char* what) {
    auto* pages =
        RemapPages(this->data(), this->size_bytes(), count * sizeof(T), what);
    *this = {{reinterpret_cast<T*>(pages), count}};
  }
};

// A timer that sends `signal`, with `tag` as its value, to the calling thread.
// Returns the kernel's id, or -1 if refused.
int CreateSignalTimer(clockid_t clock, int signal, void* tag);
// It fires once, `delay` from now.
void StartSignalTimer(int timer, Nanos delay);

// Takes over `fd`, and returns a descriptor for the same file that is above 2
// and closes on exec. A program that has closed a standard stream will reuse
// its number. Passes -1 on; unlike the rest, sets errno if it fails.
int MoveAboveStandardStreams(int fd);

// Reads as much of a file of procfs or sysfs as fits in `buffer`. The result is
// empty if it cannot be read.
std::string_view ReadKernelFile(const char* path, std::span<char> buffer);
// The number with which such a file starts.
std::optional<int> ReadKernelNumber(const char* path);

// The CPU time of one of the process's threads, or 0 if it has ended.
Nanos ThreadCpuTime(pid_t tid);

// Whether the thread is blocked in the kernel. Where procfs cannot say (it is
// absent or another namespace's, or no descriptor is free), a thread that is
// waiting for a CPU also passes for one.
bool ThreadIsAsleep(pid_t tid);

struct SystemCall {
  int number = -1;   // Negative for none.
  uintptr_t pc = 0;  // Just after the instruction that made the call.
};

// The call that the thread is blocked in, if any. Empty where procfs cannot
// say, which is also so once the process has changed its user.
std::optional<SystemCall> BlockedCall(pid_t tid);

// It needs no free descriptor. Without procfs it is empty, unless libc/locks.cc
// has pointed `libc_thread_count` at the count that glibc keeps for debuggers.
std::optional<int> ProcessThreadCount();
extern unsigned* libc_thread_count;

// A part of the program, or of a shared library, as it lies in memory.
struct LoadedSegment {
  bool Contains(uintptr_t address) const {
    return address - reinterpret_cast<uintptr_t>(begin) < size;
  }

  // The library's path, or "" for the program. The segments of one object have
  // the same pointer here.
  const char* object;
  char* begin;
  size_t size;
  uint32_t type;   // PT_LOAD, for example.
  uint32_t flags;  // PF_X, for example.
  uintptr_t bias;  // An address in memory, less the same one in the ELF file.
  size_t file_offset;
};

// Visits them in the order of loading. Unlike the rest of this file, these
// four take a lock: that of dl_iterate_phdr.
void ForEachSegment(absl::FunctionRef<void(const LoadedSegment&)> visit);
// Visits the one that holds `address`, if any does.
void WithSegmentAt(uintptr_t address,
                   absl::FunctionRef<void(const LoadedSegment&)> visit);
// The `object` that holds `address`, or "" if there is none.
const char* ObjectAt(const void* address);
// That of the dynamic loader, or "" in a program that was linked with -static.
const char* LoaderObject();

// Called at start-up, for the two functions below.
void FindSystemCode();
// Whether `pc` is in libc, the loader or a shared allocator. Those have locks
// that HoldsThreadLock does not know of.
bool InSystemLibrary(uintptr_t pc);
// Whether `pc` is in the kernel's code for reading a clock. Allocators call it
// under their locks, but so do loops that compute, whose pause must not wait.
bool InVdso(uintptr_t pc);

// Writes "gort: ", the text and a newline to standard error.
[[gnu::format(printf, 1, 2)]] void Warn(const char* format, ...);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_OS_H_
