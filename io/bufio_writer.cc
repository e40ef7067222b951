#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "gort/io/bufio.h"
#include "gort/io/internal/read_ahead.h"
#include "gort/io/internal/utf8.h"
#include "gort/io/io.h"

namespace gort::bufio {

using ::gort::internal::StateOf;

struct Writer::State {
  io::Writer sink;
  size_t size = 0;
  std::string pending;  // At most `size` bytes.
  absl::Status err;     // The first.
};

Writer NewWriterSize(io::Writer sink, int64_t size) {
  const Writer* const existing = sink.As<Writer>();
  if (existing != nullptr && std::cmp_greater_equal(existing->Size(), size)) {
    return *existing;
  }
  Writer writer;
  writer.state_ = std::make_shared<Writer::State>();
  writer.state_->sink = std::move(sink);
  writer.state_->size = size > 0 ? size : internal::kDefaultBufferBytes;
  writer.state_->pending.reserve(writer.state_->size);
  return writer;
}

Writer NewWriter(io::Writer sink) {
  return NewWriterSize(std::move(sink), internal::kDefaultBufferBytes);
}

io::Result Writer::Write(std::string_view data) const {
  State& out = StateOf(state_);
  size_t total = 0;
  while (out.err.ok() && total < data.size()) {
    const std::string_view rest = data.substr(total);
    if (out.pending.empty() && rest.size() > out.size) {
      io::Result result = out.sink.Write(rest);  // Spares a copy.
      if (result.n == 0) result.err.Update(io::ErrShortWrite);
      total += result.n;
      out.err = std::move(result.err);
    } else {
      const std::string_view part = rest.substr(0, Available());
      out.pending.append(part);
      total += part.size();
      if (total < data.size()) Flush().IgnoreError();
    }
  }
  return {total, out.err};
}

absl::Status Writer::WriteByte(uint8_t byte) const {
  const char c = static_cast<char>(byte);
  return Write({&c, 1}).err;
}

io::Result Writer::WriteRune(char32_t rune) const {
  const std::string text = internal::EncodeRune(rune);
  // As in Go, a character is not split between two writes to the sink.
  if (text.size() > 1 && Available() < 4) Flush().IgnoreError();
  return Write(text);
}

absl::Status Writer::Flush() const {
  State& out = StateOf(state_);
  if (!out.err.ok() || out.pending.empty()) return out.err;
  io::Result result = out.sink.Write(out.pending);
  if (result.n < out.pending.size()) result.err.Update(io::ErrShortWrite);
  out.pending.erase(0, result.n);
  out.err = std::move(result.err);
  return out.err;
}

size_t Writer::Buffered() const { return StateOf(state_).pending.size(); }
size_t Writer::Size() const { return StateOf(state_).size; }

void Writer::Reset(io::Writer sink) const {
  State& out = StateOf(state_);
  // NewWriter may have returned its own argument, which must not feed itself.
  if (const Writer* self = sink.As<Writer>(); self && *self == *this) return;
  out.sink = std::move(sink);
  out.pending.clear();
  out.err = absl::OkStatus();
}

}  // namespace gort::bufio
