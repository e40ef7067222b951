#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "gort/io/io.h"
#include "gort/panic.h"

namespace gort::io {

struct Buffer::State {
  std::string bytes;
  size_t read = 0;  // How many of them have been.
};

Buffer::Buffer(std::string contents) : state_(std::make_shared<State>()) {
  state_->bytes = std::move(contents);
}

Result Buffer::Read(std::span<char> buffer) const {
  if (Len() == 0 && !buffer.empty()) return {0, Eof};
  return {Next(buffer.size()).copy(buffer.data(), buffer.size())};
}

absl::StatusOr<uint8_t> Buffer::ReadByte() const {
  if (Len() == 0) return Eof;
  return static_cast<uint8_t>(Next(1)[0]);
}

Result Buffer::Write(std::string_view data) const {
  WriteString(data);
  return {data.size()};
}

void Buffer::WriteString(std::string_view data) const {
  // First, since `data` may be a view of these bytes.
  state_->bytes.append(data);
  if (state_->read >= Len()) {
    state_->bytes.erase(0, std::exchange(state_->read, 0));
  }
}

void Buffer::WriteByte(uint8_t byte) const {
  const char c = static_cast<char>(byte);
  WriteString({&c, 1});
}

std::string_view Buffer::Bytes() const {
  return std::string_view(state_->bytes).substr(state_->read);
}

std::string_view Buffer::Next(size_t n) const {
  const std::string_view next = Bytes().substr(0, n);
  state_->read += next.size();
  return next;
}

void Buffer::Truncate(size_t n) const {
  if (n > Len()) throw Panic("bytes.Buffer: truncation out of range");
  state_->bytes.resize(state_->read + n);
}

}  // namespace gort::io
