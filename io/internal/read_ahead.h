// The buffer under bufio's Reader and Scanner.

#ifndef GORT_IO_INTERNAL_READ_AHEAD_H_
#define GORT_IO_INTERNAL_READ_AHEAD_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "gort/io/internal/byte_queue.h"
#include "gort/io/io.h"

namespace gort::internal {

inline constexpr size_t kDefaultBufferBytes = 4096;

// How many calls in a row may achieve nothing before bufio gives up.
inline constexpr int kMaxIdleCalls = 100;

// The queue holds bytes that have come from `source` and are not yet taken.
// `err` came after them.
struct ReadAhead : ByteQueue {
  bool Full() const { return end - begin == capacity; }

  absl::Status TakeError() { return std::exchange(err, absl::OkStatus()); }

  // Reads into the room after `end`. Returns whether bytes or an error came.
  bool ReadOnce();
  // Reads until bytes or an error come.
  void ReadSome(int attempts = kMaxIdleCalls);

  io::Reader source;
  absl::Status err;
};

// The state of a bufio::Reader.
struct BufferedReader : ReadAhead {
  static constexpr int kNoByte = -1;

  // Reads more if it can: not past an error, nor into a full buffer.
  bool Refill();
  // Refills until `n` bytes are unread. Returns whether they are.
  bool Await(size_t n);
  // The same for ReadByte, after which UnreadRune fails even if it did.
  bool AwaitByte();

  // Notes that the caller gets `text`, for UnreadByte.
  std::string_view Deliver(std::string_view text) {
    if (text.empty()) return text;
    last_byte = static_cast<uint8_t>(text.back());
    last_rune_size = 0;
    return text;
  }
  io::Result DeliverTo(std::span<char> buffer) {
    return {Deliver(Take(buffer.size())).copy(buffer.data(), buffer.size())};
  }

  size_t DeliverRune(size_t size) {
    Deliver(Take(size));
    return last_rune_size = static_cast<unsigned>(size);
  }

  void ForbidUnread() {
    last_byte = kNoByte;
    last_rune_size = 0;
  }

  int last_byte = kNoByte;
  unsigned last_rune_size = 0;  // 0 unless the last read was a ReadRune.
};

}  // namespace gort::internal

#endif  // GORT_IO_INTERNAL_READ_AHEAD_H_
