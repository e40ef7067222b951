#include "gort/io/internal/stream.h"

#include <memory>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "gort/io/internal/result.h"
#include "gort/panic.h"

namespace gort::internal {

void ThrowNilStream() {
  throw Panic(
      "runtime error: invalid memory address or nil pointer dereference");
}

// NOLINTBEGIN(performance-unnecessary-value-param)

IoResult ReadStream(std::shared_ptr<Stream> stream, std::span<char> buffer) {
  IoResult result = StateOf(stream).Read(buffer);
  if (result.n <= buffer.size()) return result;
  result.err.Update(kInvalidRead);
  return {0, result.err};
}

IoResult WriteStream(std::shared_ptr<Stream> stream, std::string_view data) {
  IoResult result = StateOf(stream).Write(data);
  if (result.n <= data.size()) return result;
  result.err.Update(kInvalidWrite);
  return {0, result.err};
}

absl::Status CloseStream(std::shared_ptr<Stream> stream) {
  return StateOf(stream).Close();
}

// NOLINTEND(performance-unnecessary-value-param)

}  // namespace gort::internal
