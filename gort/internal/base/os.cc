#include "gort/internal/base/os.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <csignal>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <span>
#include <string_view>

#include "gort/internal/base/chaos.h"
#include "gort/internal/base/clock.h"
#include "gort/internal/base/fence.h"
#include "gort/internal/base/race.h"
#include "gort/internal/base/upcalls.h"

namespace gort::internal {
namespace {

using Buffer = std::array<char, 512>;

// glibc keeps this count for debuggers. Looking it up takes the loader's lock,
// which sysmon must not.
const auto* const glibc_thread_count =
    static_cast<const unsigned*>(dlsym(RTLD_DEFAULT, "__nptl_nthreads"));

std::optional<int> LeadingNumber(std::string_view text) {
  int number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec !=
      std::errc()) {
    return std::nullopt;
  }
  return number;
}

// The raw calls are no cancellation points, and no sanitizer watches them.
std::string_view ReadStart(const char* path, std::span<char> buffer) {
  const ErrnoSaver saver;
  const int fd = MoveAboveStandardStreams(static_cast<int>(
      syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC)));
  if (fd < 0) return {};
  const long size = syscall(SYS_read, fd, buffer.data(), buffer.size());
  syscall(SYS_close, fd);
  return {buffer.data(), static_cast<size_t>(std::max(size, 0L))};
}

// Another PID namespace's procfs knows the threads by other numbers, or not at
// all.
bool ProcfsIsOurs() {
  const ErrnoSaver saver;
  std::array<char, 16> self = {};
  return readlink("/proc/self", self.data(), self.size()) > 0 &&
         LeadingNumber({self.data(), self.size()}) == getpid();
}

std::string_view ReadThreadFile(pid_t tid, const char* name,
                                std::span<char> buffer) {
  if (!ProcfsIsOurs()) return {};
  std::array<char, 48> path;
  std::snprintf(path.data(), path.size(), "/proc/self/task/%d/%s", tid, name);
  return ReadStart(path.data(), buffer);
}

// The first hexadecimal number in `text`.
size_t FirstHex(std::string_view text) {
  size_t number = 0;
  if (const size_t at = text.find("0x"); at != text.npos) {
    std::from_chars(text.data() + at + 2, text.data() + text.size(), number,
                    16);
  }
  return number;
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

std::byte* MapPages(size_t size, const char* what) {
  const ErrnoSaver saver;
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) {
    Buffer text;
    std::snprintf(text.data(), text.size(),
                  "out of memory: cannot map %zu bytes for %s (the limits are "
                  "ulimit -v, vm.max_map_count and vm.overcommit_memory)",
                  size, what);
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

// The id is the one that pthread_getcpuclockid makes.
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

// The file says "running"; or has the call's number (-1 for none), its
// arguments if there is one, the stack pointer and the address.
std::optional<SystemCall> BlockedCall(pid_t tid) {
  Buffer buffer;
  const std::string_view text = ReadThreadFile(tid, "syscall", buffer);
  if (text.empty()) return std::nullopt;
  const int number = LeadingNumber(text).value_or(-1);
  if (number < 0) return SystemCall();
  const std::string_view before_pc = text.substr(0, text.rfind(' '));
  return SystemCall{.number = number,
                    .first_argument = FirstHex(text),
                    .sp = FirstHex(text.substr(before_pc.rfind(' ') + 1)),
                    .pc = FirstHex(text.substr(before_pc.size()))};
}

std::optional<uint64_t> BlockedSignals(pid_t tid) {
  constexpr std::string_view kKey = "\nSigBlk:\t";
  std::array<char, 4096> buffer;
  const std::string_view text = ReadThreadFile(tid, "status", buffer);
  const size_t at = text.find(kKey);
  if (at == text.npos) return std::nullopt;
  uint64_t bits = 0;
  std::from_chars(text.data() + at + kKey.size(), text.data() + text.size(),
                  bits, 16);
  return bits;
}

// The directory has a link for each thread, and two more.
std::optional<int> ProcessThreadCount() {
  const ErrnoSaver saver;
  if (struct stat tasks = {};
      stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink > 2) {
    return static_cast<int>(tasks.st_nlink - 2);
  }
  if (glibc_thread_count == nullptr) return std::nullopt;
  return static_cast<int>(
      __atomic_load_n(glibc_thread_count, __ATOMIC_SEQ_CST));
}

std::optional<int> MappingLimit() {
  Buffer buffer;
  return LeadingNumber(ReadStart("/proc/sys/vm/max_map_count", buffer));
}

void Warn(const char* format, ...) {
  const ErrnoSaver saver;
  Buffer text;
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text.data(), text.size(), format, arguments);
  va_end(arguments);
  std::array<char, sizeof text + 8> line;
  const int size =
      std::snprintf(line.data(), line.size(), "gort: %s\n", text.data());
  [[maybe_unused]] const ssize_t written =
      write(STDERR_FILENO, line.data(), static_cast<size_t>(size));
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

namespace {

bool Membarrier(int command) {
  const ErrnoSaver saver;
  return syscall(SYS_membarrier, command, 0, 0) == 0;
}

std::atomic<bool> membarrier_refused;

}  // namespace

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

// The clock's low bits are the dice: a bubble's seeded stream must not be used.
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
