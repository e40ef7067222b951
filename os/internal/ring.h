// Disk operations that park their goroutine, by way of io_uring.
//
// Each function returns the system call's result, which is a negated errno if
// it failed. It returns nothing if the operation was not made, and the caller
// must make it itself. That happens where io_uring is absent or refused, and
// where parking has no use: on a plain thread, in a test's bubble, and while
// the process exits.

#ifndef GORT_OS_INTERNAL_RING_H_
#define GORT_OS_INTERNAL_RING_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace gort::os::internal {

// `offset` must not be negative.
std::optional<int> RingRead(int fd, std::span<char> buffer, int64_t offset);
std::optional<int> RingWrite(int fd, std::string_view data, int64_t offset);
std::optional<int> RingSync(int fd);

}  // namespace gort::os::internal

#endif  // GORT_OS_INTERNAL_RING_H_
