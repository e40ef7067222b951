// The buffer under bufio's Reader and Scanner.

#ifndef GORT_IO_INTERNAL_READ_AHEAD_H_
#define GORT_IO_INTERNAL_READ_AHEAD_H_

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "gort/io/io.h"

namespace gort::internal {

inline constexpr size_t kDefaultBufferBytes = 4096;

// How many calls in a row may achieve nothing before bufio gives up.
inline constexpr int kMaxIdleCalls = 100;

// The bytes in [begin, end) have come from `source` and are not yet taken.
// `err` came after them.
struct ReadAhead {
  std::string_view Unread() const {
    return {bytes.data() + begin, end - begin};
  }
  bool Full() const { return end - begin == bytes.size(); }

  std::string_view Take(size_t at_most) {
    const std::string_view taken = Unread().substr(0, at_most);
    begin += taken.size();
    return taken;
  }
  absl::Status TakeError() { return std::exchange(err, absl::OkStatus()); }

  // Moves the unread bytes to the front.
  void Compact() {
    if (begin == 0) return;
    std::string::traits_type::move(bytes.data(), &bytes[begin], end - begin);
    end -= std::exchange(begin, 0);
  }

  // Reads into the room after `end`. Returns whether bytes or an error came.
  bool ReadOnce() {
    io::Result result = source.Read(std::span(bytes).subspan(end));
    end += result.n;
    err = std::move(result.err);
    return result.n > 0 || !err.ok();
  }

  // Reads until bytes or an error come.
  void ReadSome(int attempts = kMaxIdleCalls) {
    while (attempts-- > 0) {
      if (ReadOnce()) return;
    }
    err = io::ErrNoProgress;
  }

  io::Reader source;
  std::string bytes;
  size_t begin = 0;
  size_t end = 0;
  absl::Status err;
};

}  // namespace gort::internal

#endif  // GORT_IO_INTERNAL_READ_AHEAD_H_
