#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/io/bufio.h"
#include "gort/io/internal/read_ahead.h"
#include "gort/io/internal/utf8.h"
#include "gort/io/io.h"

namespace gort::bufio {

using ::gort::internal::StateOf;

struct Reader::State : internal::ReadAhead {
  // Reads more if it can: not past an error, nor into a full buffer.
  bool Refill() {
    if (!err.ok() || Full()) return false;
    Compact();
    ReadSome();
    return true;
  }

  // Refills until `n` bytes are unread. Returns whether they are.
  bool Await(size_t n) {
    while (Unread().size() < n) {
      if (!Refill()) return false;
    }
    return true;
  }

  // Why Refill could not.
  absl::Status TakeObstacle() { return err.ok() ? ErrBufferFull : TakeError(); }

  // Notes that the caller gets `text`, for UnreadByte.
  std::string_view Deliver(std::string_view text) {
    if (text.empty()) return text;
    last_byte = text.back();
    last_rune_size = 0;
    return text;
  }

  void ForbidUnread() {
    last_byte.reset();
    last_rune_size = 0;
  }

  std::optional<char> last_byte;
  size_t last_rune_size = 0;  // 0 unless the last read was a ReadRune.
};

Reader NewReaderSize(io::Reader source, int64_t size) {
  const Reader* const existing = source.As<Reader>();
  if (existing != nullptr && std::cmp_greater_equal(existing->Size(), size)) {
    return *existing;
  }
  Reader reader;
  reader.state_ = std::make_shared<Reader::State>();
  reader.state_->source = std::move(source);
  reader.state_->bytes.resize(std::max<int64_t>(size, 16));
  return reader;
}

Reader NewReader(io::Reader source) {
  return NewReaderSize(std::move(source), internal::kDefaultBufferBytes);
}

io::Result Reader::Read(std::span<char> buffer) const {
  State& in = StateOf(state_);
  if (in.Unread().empty() && in.err.ok() && !buffer.empty()) {
    if (buffer.size() >= in.bytes.size()) {  // Buffering would only add a copy.
      io::Result result = in.source.Read(buffer);
      in.Deliver({buffer.data(), result.n});
      return result;
    }
    in.Compact();
    in.ReadOnce();
  }
  if (in.Unread().empty()) return {0, in.TakeError()};
  return {
      in.Deliver(in.Take(buffer.size())).copy(buffer.data(), buffer.size())};
}

absl::StatusOr<uint8_t> Reader::ReadByte() const {
  State& in = StateOf(state_);
  in.last_rune_size = 0;
  if (!in.Await(1)) return in.TakeError();
  return static_cast<uint8_t>(in.Deliver(in.Take(1))[0]);
}

RuneResult Reader::ReadRune() const {
  State& in = StateOf(state_);
  in.last_rune_size = 0;
  internal::DecodedRune next;
  do {
    next = internal::DecodeRune(in.Unread());
  } while (next.truncated && in.Refill());
  if (in.Unread().empty()) return {.err = in.TakeError()};
  in.Deliver(in.Take(next.size));
  in.last_rune_size = next.size;
  return {next.rune, next.size};
}

absl::Status Reader::UnreadByte() const {
  State& in = StateOf(state_);
  // The byte may never have been in the buffer, or have been compacted away.
  if (in.last_byte && in.end == 0) in.begin = in.end = 1;
  if (!in.last_byte || in.begin == 0) return ErrInvalidUnreadByte;
  in.bytes[--in.begin] = *in.last_byte;
  in.ForbidUnread();
  return absl::OkStatus();
}

absl::Status Reader::UnreadRune() const {
  State& in = StateOf(state_);
  if (in.last_rune_size == 0 || in.last_rune_size > in.begin) {
    return ErrInvalidUnreadRune;
  }
  in.begin -= in.last_rune_size;
  in.ForbidUnread();
  return absl::OkStatus();
}

StringResult Reader::ReadString(char delimiter) const {
  StringResult result;
  do {
    ViewResult part = ReadSlice(delimiter);
    result.text.append(part.text);
    result.err = std::move(part.err);
  } while (result.err == ErrBufferFull);
  return result;
}

ViewResult Reader::ReadSlice(char delimiter) const {
  State& in = StateOf(state_);
  size_t searched = 0;
  do {
    const size_t at = in.Unread().find(delimiter, searched);
    if (at != std::string_view::npos) return {in.Deliver(in.Take(at + 1))};
    searched = in.Unread().size();
  } while (in.Refill());
  return {in.Deliver(in.Take(searched)), in.TakeObstacle()};
}

LineResult Reader::ReadLine() const {
  auto [line, err] = ReadSlice('\n');
  if (line.empty()) return {.err = std::move(err)};
  const bool is_prefix = err == ErrBufferFull;
  if (is_prefix && line.ends_with('\r')) {
    // The next part decides whether it belongs to the line's end.
    --state_->begin;
    line.remove_suffix(1);
  } else if (line.ends_with('\n')) {
    line.remove_suffix(line.ends_with("\r\n") ? 2 : 1);
  }
  return {line, is_prefix};
}

ViewResult Reader::Peek(int64_t n) const {
  State& in = StateOf(state_);
  if (n < 0) return {.err = ErrNegativeCount};
  in.ForbidUnread();
  if (in.Await(n)) return {in.Unread().substr(0, n)};
  if (std::cmp_greater(n, in.bytes.size())) return {in.Unread(), ErrBufferFull};
  return {in.Unread(), in.TakeError()};
}

io::Result Reader::Discard(int64_t n) const {
  State& in = StateOf(state_);
  if (n < 0) return {0, ErrNegativeCount};
  size_t total = 0;
  while (std::cmp_less(total, n)) {
    in.ForbidUnread();
    if (!in.Await(1)) return {total, in.TakeError()};
    total += in.Take(n - total).size();
  }
  return {total};
}

size_t Reader::Buffered() const { return StateOf(state_).Unread().size(); }
size_t Reader::Size() const { return StateOf(state_).bytes.size(); }

void Reader::Reset(io::Reader source) const {
  State& in = StateOf(state_);
  // NewReader may have returned its own argument, which must not read itself.
  if (const Reader* self = source.As<Reader>(); self && *self == *this) return;
  in.source = std::move(source);
  in.begin = in.end = 0;
  in.err = absl::OkStatus();
  in.ForbidUnread();
}

}  // namespace gort::bufio
