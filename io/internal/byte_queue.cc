#include "gort/io/internal/byte_queue.h"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <new>
#include <string>
#include <string_view>
#include <utility>

namespace gort::internal {

void ByteQueue::Compact() {
  if (begin == 0) return;
  std::memmove(bytes, bytes + begin, end - begin);
  end -= std::exchange(begin, 0);
}

void ByteQueue::Resize(size_t size) {
  // Never 0, for which realloc would free the block.
  void* const block = std::realloc(bytes, std::max<size_t>(size, 1));
  if (block == nullptr) throw std::bad_alloc();
  bytes = static_cast<char*>(block);
  capacity = size;
}

void ByteQueue::Swap(ByteQueue& other) {
  std::swap(bytes, other.bytes);
  std::swap(begin, other.begin);
  std::swap(end, other.end);
  std::swap(capacity, other.capacity);
}

void ByteQueue::GrowAndAppend(std::string_view data) {
  std::string copy;  // Of bytes that are about to move.
  if (std::less_equal()(bytes, data.data()) &&
      std::less()(data.data(), bytes + capacity)) {
    data = copy.assign(data);
  }
  Compact();
  // Room is left for as many bytes as were just moved, so that each byte is
  // moved a constant number of times on average.
  const size_t wanted = 2 * end + data.size();
  if (wanted > capacity) Resize(std::max({wanted, 2 * capacity, size_t{64}}));
  TryAppend(data);
}

}  // namespace gort::internal
