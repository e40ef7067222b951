// Replaces operator new and delete, so that a use of freed memory shows.

#ifndef GORT_VERIFICATION_MEMORY_HEAP_H_
#define GORT_VERIFICATION_MEMORY_HEAP_H_

#include <cstddef>

// Relacy's headers define these inline. Out of line, heap.cc's win.
[[gnu::noinline]] void* operator new(std::size_t size);
[[gnu::noinline]] void* operator new[](std::size_t size);
[[gnu::noinline]] void operator delete(void* block) noexcept;
[[gnu::noinline]] void operator delete[](void* block) noexcept;

namespace gort::checker {

// Frees what has been deleted. Until then it holds kPoison.
void EmptyQuarantine();

}  // namespace gort::checker

#endif  // GORT_VERIFICATION_MEMORY_HEAP_H_
