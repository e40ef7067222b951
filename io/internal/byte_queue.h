// The storage of io::Buffer, ReadAll and bufio. Unlike a std::string it is not
// zeroed before it is read into, and it grows by realloc, which seldom copies.

#ifndef GORT_IO_INTERNAL_BYTE_QUEUE_H_
#define GORT_IO_INTERNAL_BYTE_QUEUE_H_

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <span>
#include <string>
#include <string_view>

namespace gort::internal {

// The unread bytes are [begin, end), and begin <= end <= capacity.
struct ByteQueue {
  ByteQueue() = default;
  ByteQueue(const ByteQueue&) = delete;
  ByteQueue& operator=(const ByteQueue&) = delete;
  ~ByteQueue() { std::free(bytes); }

  std::string_view Unread() const { return {bytes + begin, end - begin}; }
  std::span<char> Room() const { return {bytes + end, capacity - end}; }

  std::string_view Take(size_t at_most) {
    const std::string_view taken = {bytes + begin,
                                    std::min(at_most, end - begin)};
    begin += taken.size();
    return taken;
  }

  // For both of these, `data` may be a view of this queue's own storage.
  bool TryAppend(std::string_view data) {
    const std::span<char> room = Room();
    if (data.size() > room.size()) return false;
    end += data.size();
    std::char_traits<char>::move(room.data(), data.data(), data.size());
    return true;
  }
  void Append(std::string_view data) {
    if (!TryAppend(data)) [[unlikely]]
      GrowAndAppend(data);
  }

  // Moves the unread bytes to the front.
  void Compact();
  // Sets the capacity, which must be at least `end`.
  void Resize(size_t size);
  void Swap(ByteQueue& other);

  char* bytes = nullptr;
  size_t begin = 0;
  size_t end = 0;
  size_t capacity = 0;

 private:
  void GrowAndAppend(std::string_view data);
};

}  // namespace gort::internal

#endif  // GORT_IO_INTERNAL_BYTE_QUEUE_H_
