#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cerrno>
#include <cstdint>

#include "gort/internal/base/os.h"
#include "gort/internal/sched/stack/stack.h"

namespace gort::internal {
namespace {

constexpr size_t kUnlimited = SIZE_MAX;

void* MapInaccessible(size_t size) {
  return mmap(nullptr, size, PROT_NONE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

size_t Limit(int resource) {
  rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

// It binds only an unprivileged process that has called mlockall, and only then
// is a mapping beyond it refused with EAGAIN.
size_t LockedMemoryLimit() {
  const size_t limit = Limit(RLIMIT_MEMLOCK);
  if (limit == kUnlimited) return limit;
  const size_t beyond = limit + static_cast<size_t>(getpagesize());
  void* probe = MapInaccessible(beyond);
  if (probe == MAP_FAILED) return errno == EAGAIN ? limit : kUnlimited;
  munmap(probe, beyond);
  return kUnlimited;
}

// Under strict overcommit, a reservation counts as memory.
size_t CommitLimit() {
  char mode = '0';
  const int fd = open("/proc/sys/vm/overcommit_memory", O_RDONLY | O_CLOEXEC);
  if (fd < 0) return kUnlimited;
  const bool strict = read(fd, &mode, 1) == 1 && mode == '2';
  close(fd);
  struct sysinfo memory = {};
  if (!strict || sysinfo(&memory) != 0) return kUnlimited;
  return (memory.totalram / 2 + memory.totalswap) * memory.mem_unit;
}

// The first thread's stack, where AT_RANDOM points, is at the top. That shows a
// kernel with 39-bit addresses, and Valgrind's or an emulator's small range.
size_t HighestAddress() { return std::bit_ceil(getauxval(AT_RANDOM)); }

}  // namespace

size_t AddressSpace() {
  static constinit std::atomic<size_t> known = 0;
  if (known == 0) {
    const ErrnoSaver saver;
    known = std::min({HighestAddress(), Limit(RLIMIT_AS), Limit(RLIMIT_DATA),
                      LockedMemoryLimit(), CommitLimit()});
  }
  return known;
}

// After mlockall, the kernel fills a mapping as soon as it is writable, unless
// it has been told to lock the pages one by one, as they are touched.
std::span<std::byte> ReserveAddressSpace(size_t size) {
  void* begin = MapInaccessible(size);
  if (begin == MAP_FAILED) return {};
  const bool locked =
      madvise(begin, size, MADV_DONTNEED) != 0 && errno == EINVAL;
  if (locked) mlock2(begin, size, MLOCK_ONFAULT);
  madvise(begin, size, MADV_NOHUGEPAGE);
  if (mprotect(begin, size, PROT_READ | PROT_WRITE) != 0) {
    munmap(begin, size);
    return {};
  }
  return {static_cast<std::byte*>(begin), size};
}

}  // namespace gort::internal
