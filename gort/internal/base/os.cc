#include "gort/internal/base/os.h"

#include <fcntl.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "gort/internal/base/chaos.h"
#include "gort/internal/base/fence.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/upcalls.h"

// A weak reference keeps the linker from copying this variable of the loader's
// into the program.
#pragma weak _r_debug

namespace gort::internal {
namespace {

using Buffer = std::array<char, 512>;

constinit std::atomic<bool> membarrier_refused = false;

// The code of libc, the loader, malloc and the vDSO. It is written once, before
// there is an M to read it.
constinit std::array<LoadedSegment, 4> system_code = {};

template <typename Number = int>
std::optional<Number> LeadingNumber(std::string_view text, int base = 10) {
  Number number = 0;
  const auto result = std::from_chars(text.begin(), text.end(), number, base);
  return result.ec == std::errc() ? std::optional(number) : std::nullopt;
}

// The procfs of another PID namespace knows our threads by other numbers, or
// not at all. It is ours if it knows this process by the right one.
std::string_view ReadThreadFile(pid_t tid, const char* name, Buffer& buffer) {
  const ErrnoSaver saver;
  std::array<char, 48> path = {};
  if (readlink("/proc/self", path.data(), path.size() - 1) <= 0 ||
      LeadingNumber(path.data()) != getpid()) {
    return {};
  }
  std::snprintf(path.data(), path.size(), "/proc/self/task/%d/%s", tid, name);
  return ReadKernelFile(path.data(), buffer);
}

bool Membarrier(int command) {
  const ErrnoSaver saver;
  return syscall(SYS_membarrier, command, 0, 0) == 0;
}

}  // namespace

Nanos ReadClock(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * kSecond + now.tv_nsec;
}

bool FutexWait(std::atomic<uint32_t>& word, uint32_t expected, Nanos deadline) {
  const ErrnoSaver saver;
  const timespec until = ToTimespec(std::max<Nanos>(deadline, 0));
  // TSan runs a signal's handler only once the thread is back in its code, and
  // the kernel restarts a wait that has no deadline.
  const bool timed = deadline != kNever || kRaceDetector;
  return syscall(SYS_futex, &word, FUTEX_WAIT_BITSET_PRIVATE, expected,
                 timed ? &until : nullptr, nullptr,
                 FUTEX_BITSET_MATCH_ANY) == 0 ||
         errno != ETIMEDOUT;
}

void FutexWake(std::atomic<uint32_t>* word) {
  const ErrnoSaver saver;
  syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1);
}

void Note::Wake() {
  if (state_.exchange(kWoken) == kSleeping) FutexWake(&state_);
}

bool Note::SleepUntil(Nanos deadline) {
  uint32_t clear = kClear;
  if (state_.compare_exchange_strong(clear, kSleeping)) {
    while (FutexWait(state_, kSleeping, deadline) && state_ == kSleeping) {
    }
  }
  return state_.exchange(kClear) == kWoken;
}

std::byte* RemapPages(void* pages, size_t from, size_t to, const char* what) {
  const ErrnoSaver saver;
  if (to == 0) {
    if (from != 0) munmap(pages, from);
    return nullptr;
  }
  pages = from != 0 ? mremap(pages, from, to, MREMAP_MAYMOVE)
                    : mmap(nullptr, to, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) {
    Buffer text;
    std::snprintf(text.data(), text.size(),
                  "out of memory: cannot map %zu bytes for %s (the limits are "
                  "ulimit -v, vm.max_map_count and vm.overcommit_memory)",
                  to, what);
    Fatal(text.data());
  }
  return static_cast<std::byte*>(pages);
}

// The raw calls are safe in a signal handler, and do not allocate.
int CreateSignalTimer(clockid_t clock, int signal, void* tag) {
  const ErrnoSaver saver;
  sigevent event = {};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = signal;
  event.sigev_value.sival_ptr = tag;
  event._sigev_un._tid = gettid();
  int timer = -1;
  return syscall(SYS_timer_create, clock, &event, &timer) == 0 ? timer : -1;
}

void StartSignalTimer(int timer, Nanos delay) {
  const ErrnoSaver saver;
  const itimerspec once = {.it_interval = {}, .it_value = ToTimespec(delay)};
  syscall(SYS_timer_settime, timer, 0, &once, nullptr);
}

int MoveAboveStandardStreams(int fd) {
  if (fd < 0 || fd > STDERR_FILENO) return fd;
  const int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  const ErrnoSaver saver;
  close(fd);
  return moved;
}

// The raw calls are no cancellation points, and no sanitizer watches them.
std::string_view ReadKernelFile(const char* path, std::span<char> buffer) {
  const ErrnoSaver saver;
  const int fd = MoveAboveStandardStreams(static_cast<int>(
      syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC)));
  if (fd < 0) return {};
  size_t size = 0;
  for (long count = 0; (count = syscall(SYS_read, fd, buffer.data() + size,
                                        buffer.size() - size)) > 0;) {
    size += static_cast<size_t>(count);
  }
  syscall(SYS_close, fd);
  return {buffer.data(), size};
}

std::optional<int> ReadKernelNumber(const char* path) {
  Buffer buffer;
  return LeadingNumber(ReadKernelFile(path, buffer));
}

// The kernel derives a thread's clock from its id like this. Unlike
// pthread_getcpuclockid, that is safe for a thread which may have ended.
Nanos ThreadCpuTime(pid_t tid) {
  constexpr unsigned kThreadRuntimeClock = 6;
  const ErrnoSaver saver;
  return ReadClock(static_cast<clockid_t>(~static_cast<unsigned>(tid) << 3 |
                                          kThreadRuntimeClock));
}

// A running thread's clock moves between any two readings. In the stat file the
// state follows the thread's name, which may itself hold parentheses.
bool ThreadIsAsleep(pid_t tid) {
  const Nanos cpu = ThreadCpuTime(tid);
  Buffer buffer;
  const std::string_view stat = ReadThreadFile(tid, "stat", buffer);
  const size_t name_end = stat.rfind(')');
  if (name_end == stat.npos) return cpu != 0 && ThreadCpuTime(tid) == cpu;
  const std::string_view state = stat.substr(name_end);
  return state.starts_with(") S") || state.starts_with(") D");
}

// The file says "running", or else has the call's number (-1 for none), its
// arguments, the stack pointer and the program counter.
std::optional<SystemCall> BlockedCall(pid_t tid) {
  Buffer buffer;
  const std::string_view text = ReadThreadFile(tid, "syscall", buffer);
  if (text.empty()) return std::nullopt;
  const int number = LeadingNumber(text).value_or(-1);
  if (number < 0) return SystemCall();
  const std::string_view pc = text.substr(text.rfind('x') + 1);
  return SystemCall{number, LeadingNumber<uintptr_t>(pc, 16).value_or(0)};
}

constinit unsigned* libc_thread_count = nullptr;

// The directory has a link for each thread, and two more.
std::optional<int> ProcessThreadCount() {
  const ErrnoSaver saver;
  if (struct stat tasks = {};
      stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink > 2) {
    return static_cast<int>(tasks.st_nlink - 2);
  }
  if (libc_thread_count == nullptr) return std::nullopt;
  return static_cast<int>(std::atomic_ref(*libc_thread_count).load());
}

// NOLINTBEGIN(performance-no-int-to-ptr): the loader's addresses are numbers.

// Stops once `visit` returns true.
static void SearchSegments(
    absl::FunctionRef<bool(const LoadedSegment&)> visit) {
  const auto visit_object = [](dl_phdr_info* object, size_t, void* callback) {
    for (const auto& part : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      auto* begin = reinterpret_cast<char*>(object->dlpi_addr + part.p_vaddr);
      if ((*static_cast<decltype(visit)*>(callback))(
              {object->dlpi_name, begin, part.p_memsz, part.p_type,
               part.p_flags, object->dlpi_addr, part.p_offset})) {
        return 1;
      }
    }
    return 0;
  };
  dl_iterate_phdr(visit_object, &visit);
}

void ForEachSegment(absl::FunctionRef<void(const LoadedSegment&)> visit) {
  SearchSegments([&](const LoadedSegment& each) { return visit(each), false; });
}

void WithSegmentAt(uintptr_t address,
                   absl::FunctionRef<void(const LoadedSegment&)> visit) {
  SearchSegments([&](const LoadedSegment& each) {
    return each.type == PT_LOAD && each.Contains(address) &&
           (visit(each), true);
  });
}

const char* ObjectAt(const void* address) {
  const char* object = "";
  WithSegmentAt(reinterpret_cast<uintptr_t>(address),
                [&](const LoadedSegment& found) { object = found.object; });
  return object;
}

// AT_BASE would not do: it is 0 for a program that is run as `ld.so program`.
const char* LoaderObject() {
  if (&_r_debug == nullptr) return "";
  return ObjectAt(reinterpret_cast<void*>(_r_debug.r_ldbase));
}

// The program itself, with whatever is linked into it, must stay pausable.
void FindSystemCode() {
  const std::array objects = {
      ObjectAt(gnu_get_libc_version()), LoaderObject(),
      ObjectAt(reinterpret_cast<void*>(&std::malloc)),
      ObjectAt(reinterpret_cast<void*>(getauxval(AT_SYSINFO_EHDR)))};
  ForEachSegment([&](const LoadedSegment& segment) {
    if (*segment.object == '\0' || (segment.flags & PF_X) == 0) return;
    for (size_t i = 0; i < objects.size(); ++i) {
      if (segment.object == objects[i] && segment.type == PT_LOAD)
        system_code[i] = segment;
    }
  });
}
// NOLINTEND(performance-no-int-to-ptr)

// AddressSanitizer's allocator calls pthread_getspecific under its locks, and
// that may be the short function of libc/keys.cc.
bool InSystemLibrary(uintptr_t pc) {
  if (pc - reinterpret_cast<uintptr_t>(&pthread_getspecific) < 512) return true;
  return std::any_of(
      system_code.begin(), system_code.end() - 1,
      [&](const LoadedSegment& code) { return code.Contains(pc); });
}

bool InVdso(uintptr_t pc) { return system_code.back().Contains(pc); }

void Warn(const char* format, ...) {
  const ErrnoSaver saver;
  Buffer line = {"gort: "};
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(&line[6], line.size() - 6, format, arguments);
  va_end(arguments);
  const size_t size = std::string_view(line.data()).size();
  line[size] = '\n';
  [[maybe_unused]] const ssize_t n =
      write(STDERR_FILENO, line.data(), size + 1);
}

Nanos RealNow() { return ReadClock(CLOCK_MONOTONIC); }

// The two clocks cannot be read at one moment, so a reading only bounds their
// difference. Keeping the last answer while it is within those bounds makes an
// instant convert to the same date each time.
Nanos RealWallOffset() {
  // Relaxed: any value that was once within bounds will do.
  static constinit std::atomic<Nanos> last = 0;
  const Nanos before = RealNow();
  const Nanos wall = ReadClock(CLOCK_REALTIME);
  const Nanos least = wall - RealNow();
  const Nanos offset = last.load(std::memory_order_relaxed);
  if (least <= offset && offset <= wall - before) return offset;
  last.store(least, std::memory_order_relaxed);
  return least;
}

constinit std::atomic<bool> membarrier_ready = false;

// Registering twice is harmless, so racing callers need no lock.
bool EnableMembarrier() {
  const RaceHidden hidden;
  if (!membarrier_ready && !membarrier_refused) {
    const bool works = Membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) &&
                       Membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    (works ? membarrier_ready : membarrier_refused) = true;
  }
  return membarrier_ready;
}

void FullFence() {
#ifdef GORT_INTERNAL_TSAN
  __sync_synchronize();  // GCC rejects the standard fence under TSan.
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

bool TryHeavyFence() {
  FullFence();
  return !EnableMembarrier() || Membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
}

void HeavyFence() {
  if (!TryHeavyFence()) {
    Fatal(
        "membarrier worked and is now refused: install seccomp filters before "
        "the first use of gort, or allow it");
  }
}

// The dice come from the clock, since a draw from a bubble's seeded stream
// would change its schedule.
void DelayAtRandom() {
  const uint64_t dice =
      (static_cast<uint64_t>(RealNow()) * 0x9e3779b97f4a7c15) >> 52;
  if (dice == 0) {
    Note().SleepUntil(RealNow() + 100 * kMicrosecond);
  } else if (dice < 16) {
    sched_yield();
  } else if (dice < 256) {
    for (uint64_t i = 0; i < dice / 4; ++i) CpuRelax();
  }
}

}  // namespace gort::internal
