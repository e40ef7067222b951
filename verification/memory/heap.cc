#include "gort/verification/memory/heap.h"

#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "gort/verification/memory/checker.h"

namespace {

// Precedes each block.
struct alignas(std::max_align_t) Header {
  std::size_t size;
  Header* next;  // In the quarantine.
};

Header* quarantine = nullptr;

}  // namespace

void* operator new(std::size_t size) {
  auto* const header = static_cast<Header*>(std::malloc(sizeof(Header) + size));
  header->size = size;
  return header + 1;
}

void operator delete(void* block) noexcept {
  if (block == nullptr) return;
  Header* const header = static_cast<Header*>(block) - 1;
  std::memset(block, gort::checker::kPoison & 0xff, header->size);
  header->next = std::exchange(quarantine, header);
}

void* operator new[](std::size_t size) { return operator new(size); }
void operator delete[](void* block) noexcept { operator delete(block); }
void operator delete(void* block, std::size_t) noexcept {
  operator delete(block);
}
void operator delete[](void* block, std::size_t) noexcept {
  operator delete(block);
}

void gort::checker::EmptyQuarantine() {
  while (quarantine != nullptr) {
    std::free(std::exchange(quarantine, quarantine->next));
  }
}
