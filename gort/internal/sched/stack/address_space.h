// Address space for stacks, under whatever limits the process has. Nothing here
// allocates.

#ifndef GORT_INTERNAL_SCHED_STACK_ADDRESS_SPACE_H_
#define GORT_INTERNAL_SCHED_STACK_ADDRESS_SPACE_H_

#include <cstddef>
#include <span>

namespace gort::internal {

// Roughly how many bytes the process may reserve, as of the first call.
size_t AddressSpace();

// Writable memory that costs nothing until it is touched, even after mlockall.
// Empty if the kernel refuses.
std::span<std::byte> ReserveAddressSpace(size_t size);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_SCHED_STACK_ADDRESS_SPACE_H_
