// A growable array for pinned code, which may not call malloc.

#ifndef GORT_TESTING_INTERNAL_MAPPED_VECTOR_H_
#define GORT_TESTING_INTERNAL_MAPPED_VECTOR_H_

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

#include "gort/internal/base/os.h"

namespace gort::internal {

template <typename T>
class MappedVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  MappedVector() = default;
  MappedVector(MappedVector&& other) noexcept { *this = std::move(other); }
  MappedVector& operator=(MappedVector&& other) noexcept {
    std::swap(pages_, other.pages_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~MappedVector() { Unmap(); }

  size_t size() const { return size_; }
  std::span<T> items() { return pages_.first(size_); }
  std::span<const T> items() const { return pages_.first(size_); }

  void Clear() { size_ = 0; }
  void PushBack(const T& item) {
    if (size_ == pages_.size()) Grow();
    pages_[size_++] = item;
  }

 private:
  void Grow() {
    const size_t capacity = std::max<size_t>(4 * size_, 4096);
    auto* bigger = reinterpret_cast<T*>(
        MapPages(capacity * sizeof(T), "a synctest bubble"));
    std::ranges::copy(pages_, bigger);
    Unmap();
    pages_ = {bigger, capacity};
  }
  void Unmap() {
    if (!pages_.empty()) munmap(pages_.data(), pages_.size_bytes());
  }

  std::span<T> pages_;
  size_t size_ = 0;
};

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_MAPPED_VECTOR_H_
