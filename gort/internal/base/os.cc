#include "gort/internal/base/os.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <string_view>

#include "gort/internal/base/fatal.h"

namespace gort::internal {
namespace {

using Buffer = std::array<char, 512>;

std::string_view ReadStart(const char* path, Buffer& buffer) {
  const ErrnoSaver saver;
  const int fd = open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return {};
  const ssize_t size = read(fd, buffer.data(), buffer.size());
  close(fd);
  return {buffer.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

std::string_view ReadThreadFile(pid_t tid, const char* name, Buffer& buffer) {
  std::array<char, 48> path;
  std::snprintf(path.data(), path.size(), "/proc/self/task/%d/%s", tid, name);
  return ReadStart(path.data(), buffer);
}

// The text of a stat file from field `number` on, as proc(5) counts. The second
// field is a name, which may hold spaces and parentheses.
std::string_view StatField(std::string_view stat, int number) {
  size_t at = stat.rfind(')');
  for (int field = 2; field < number && at != stat.npos; ++field) {
    at = stat.find(' ', at + 1);
  }
  return at == stat.npos ? std::string_view() : stat.substr(at + 1);
}

std::optional<int> LeadingNumber(std::string_view text) {
  int number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ec != std::errc()) {
    return std::nullopt;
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
  return syscall(SYS_futex, &word, FUTEX_WAIT_BITSET_PRIVATE, expected,
                 deadline == kNever ? nullptr : &until, nullptr,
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

bool ThreadIsAsleep(pid_t tid) {
  Buffer buffer;
  const std::string_view state =
      StatField(ReadThreadFile(tid, "stat", buffer), 3);
  return state.starts_with('S') || state.starts_with('D');
}

// The file says "running", or has the call's number (-1 for none) first and the
// address last.
std::optional<uintptr_t> BlockedThreadPc(pid_t tid) {
  Buffer buffer;
  const std::string_view call = ReadThreadFile(tid, "syscall", buffer);
  const size_t last = call.rfind("0x");
  if (last == call.npos || call.starts_with('-')) return std::nullopt;
  uintptr_t pc = 0;
  std::from_chars(call.begin() + last + 2, call.end(), pc, 16);
  return pc;
}

std::optional<int> ProcessThreadCount() {
  Buffer buffer;
  return LeadingNumber(StatField(ReadStart("/proc/self/stat", buffer), 20));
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

}  // namespace gort::internal
