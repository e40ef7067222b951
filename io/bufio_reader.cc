#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/internal/base/utf8.h"
#include "gort/io/bufio.h"
#include "gort/io/internal/read_ahead.h"
#include "gort/io/io.h"

namespace gort::internal {

bool ReadAhead::ReadOnce() {
  io::Result result = source.Read(Room());
  end += result.n;
  err = std::move(result.err);
  return result.n > 0 || !err.ok();
}

void ReadAhead::ReadSome(int attempts) {
  while (attempts-- > 0) {
    if (ReadOnce()) return;
  }
  err = io::ErrNoProgress;
}

bool BufferedReader::Refill() {
  if (!err.ok() || Full()) return false;
  Compact();
  ReadSome();
  return true;
}

bool BufferedReader::Await(size_t n) {
  while (Unread().size() < n) {
    if (!Refill()) return false;
  }
  return true;
}

bool BufferedReader::AwaitByte() {
  last_rune_size = 0;
  return Await(1);
}

}  // namespace gort::internal

namespace gort::bufio {

using ::gort::internal::StateOf;

Reader NewReaderSize(io::Reader source, int64_t size) {
  const Reader* const existing = source.As<Reader>();
  if (existing != nullptr && std::cmp_greater_equal(existing->Size(), size)) {
    return *existing;
  }
  Reader reader;
  reader.state_ = std::make_shared<Reader::State>();
  reader.state_->source = std::move(source);
  reader.state_->Resize(std::max<int64_t>(size, 16));
  return reader;
}

Reader NewReader(io::Reader source) {
  return NewReaderSize(std::move(source), internal::kDefaultBufferBytes);
}

io::Result Reader::RefillAndRead(AnyBuffer buffer) const {
  State& in = *state_;
  if (in.err.ok() && !buffer.empty()) {
    if (buffer.size() >= in.capacity) {  // Buffering would only add a copy.
      io::Result result = in.source.Read(buffer);
      in.Deliver({buffer.data(), result.n});
      return result;
    }
    in.Compact();
    in.ReadOnce();
  }
  if (in.Unread().empty()) return {0, in.TakeError()};
  return in.DeliverTo(buffer);
}

RuneResult Reader::RefillAndDecode() const {
  State& in = *state_;
  in.last_rune_size = 0;
  internal::DecodedRune next;
  do {
    next = internal::DecodeRune(in.Unread());
  } while (next.truncated && in.Refill());
  if (in.Unread().empty()) return {.err = in.TakeError()};
  return {next.rune, in.DeliverRune(next.size)};
}

absl::Status Reader::UnreadByte() const {
  State& in = StateOf(state_);
  // The byte may never have been in the buffer, or have been compacted away.
  const bool known = in.last_byte != State::kNoByte;
  if (known && in.end == 0) in.begin = in.end = 1;
  if (!known || in.begin == 0) return ErrInvalidUnreadByte;
  in.bytes[--in.begin] = static_cast<char>(in.last_byte);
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
  ViewResult part = ReadSlice(delimiter);
  StringResult result = {std::string(part.text), std::move(part.err)};
  while (result.err == ErrBufferFull) {
    part = ReadSlice(delimiter);
    result.text.append(part.text);
    result.err = std::move(part.err);
  }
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
  return {in.Deliver(in.Take(searched)),
          in.err.ok() ? ErrBufferFull : in.TakeError()};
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
  if (std::cmp_greater(n, in.capacity)) return {in.Unread(), ErrBufferFull};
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

io::Result Reader::WriteTo(const io::Writer& to) const {
  // The caller's handle may be reassigned while `to` waits.
  const std::shared_ptr<State> held = state_;
  State& in = StateOf(held);
  in.ForbidUnread();
  for (size_t total = 0;; in.Refill()) {
    if (!in.Unread().empty()) {
      const auto [n, err] = internal::WriteAll(to, in.Unread());
      total += in.Take(n).size();
      if (!err.ok()) return {total, err};
    }
    if (!in.err.ok()) {
      const absl::Status err = in.TakeError();
      return {total, err == io::Eof ? absl::OkStatus() : err};
    }
    if (const auto rest =
            internal::CopyByOwnMethod(io::Writer(to), io::Reader(in.source))) {
      return {total + rest->n, rest->err};
    }
  }
}

void Reader::Reset(io::Reader source) const {
  // NewReader may have returned its own argument, which must not read itself.
  if (const Reader* self = source.As<Reader>(); self && *self == *this) return;
  if (state_ == nullptr) state_ = NewReader(nullptr).state_;
  State& in = *state_;
  in.source = std::move(source);
  in.begin = in.end = 0;
  in.err = absl::OkStatus();
  in.ForbidUnread();
}

}  // namespace gort::bufio
