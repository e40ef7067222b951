#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "gort/internal/base/utf8.h"
#include "gort/io/bufio.h"
#include "gort/io/internal/read_ahead.h"
#include "gort/io/io.h"

namespace gort::bufio {
namespace {

std::string EncodeRune(char32_t rune) {
  if (internal::EncodedSize(rune) == 0) rune = internal::kReplacementRune;
  const size_t size = internal::EncodedSize(rune);
  std::string text(size, '\0');
  for (size_t i = size - 1; i > 0; --i, rune >>= 6) {
    text[i] = static_cast<char>(0x80 | (rune & 0x3F));
  }
  text[0] = static_cast<char>(size == 1 ? rune : 0xFF00 >> size | rune);
  return text;
}

}  // namespace

using ::gort::internal::StateOf;

Writer NewWriterSize(io::Writer sink, int64_t size) {
  const Writer* const existing = sink.As<Writer>();
  if (existing != nullptr && std::cmp_greater_equal(existing->Size(), size)) {
    return *existing;
  }
  Writer writer;
  writer.state_ = std::make_shared<Writer::State>();
  writer.state_->sink = std::move(sink);
  writer.state_->Resize(size > 0 ? size : internal::kDefaultBufferBytes);
  return writer;
}

Writer NewWriter(io::Writer sink) {
  return NewWriterSize(std::move(sink), internal::kDefaultBufferBytes);
}

io::Result Writer::WriteInParts(std::string_view data) const {
  State& out = *state_;
  size_t total = 0;
  while (out.err.ok() && total < data.size()) {
    const std::string_view rest = data.substr(total);
    if (out.end == 0 && rest.size() > out.capacity) {
      io::Result result = out.sink.Write(rest);  // Spares a copy.
      if (result.n == 0) result.err.Update(io::ErrShortWrite);
      total += result.n;
      out.err = std::move(result.err);
    } else {
      const std::string_view part = rest.substr(0, Available());
      out.Append(part);
      total += part.size();
      if (total < data.size()) Flush().IgnoreError();
    }
  }
  return {total, out.err};
}

io::Result Writer::WriteRune(char32_t rune) const {
  const std::string text = EncodeRune(rune);
  // As in Go, a character is not split between two writes to the sink.
  if (text.size() > 1 && Available() < 4) Flush().IgnoreError();
  return Write(text);
}

io::Result Writer::ReadFrom(const io::Reader& from) const {
  // The caller's handle may be reassigned while `from` waits.
  const Writer self = *this;
  State& out = StateOf(self.state_);
  size_t total = 0;
  for (int idle = 0; idle < internal::kMaxIdleCalls;) {
    if (out.Room().empty()) self.Flush().IgnoreError();
    if (!out.err.ok()) return {total, out.err};
    if (const auto& sink = internal::StreamAccess::Of(out.sink);
        out.end == 0 && sink && sink->reads_from) {
      const auto [n, err] = std::shared_ptr(sink)->ReadFrom(from);
      out.err = err;
      return {total + n, err};
    }
    const size_t start = out.end;
    const auto [n, err] = from.Read(out.Room());
    out.end = start + n;
    total += n;
    if (err == io::Eof) {
      return {total, out.Room().empty() ? self.Flush() : absl::OkStatus()};
    }
    if (!err.ok()) return {total, err};
    idle = n == 0 ? idle + 1 : 0;
  }
  return {total, io::ErrNoProgress};
}

absl::Status Writer::Flush() const {
  State& out = StateOf(state_);
  if (!out.err.ok() || out.end == 0) return out.err;
  io::Result result = internal::WriteAll(out.sink, out.Unread());
  out.Take(result.n);
  out.Compact();
  out.err = std::move(result.err);
  return out.err;
}

void Writer::Reset(io::Writer sink) const {
  // NewWriter may have returned its own argument, which must not feed itself.
  if (const Writer* self = sink.As<Writer>(); self && *self == *this) return;
  if (state_ == nullptr) state_ = NewWriter(nullptr).state_;
  State& out = *state_;
  out.sink = std::move(sink);
  out.end = 0;
  out.err = absl::OkStatus();
}

}  // namespace gort::bufio
