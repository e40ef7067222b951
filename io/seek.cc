// The streams that have a position: StringReader, SectionReader and
// OffsetWriter.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/errors/internal/identity.h"
#include "gort/io/internal/stream.h"
#include "gort/io/io.h"

namespace gort::io {
namespace {

using internal::StateOf;
using internal::StatusConstant;

constexpr int64_t kLastOffset = std::numeric_limits<int64_t>::max();

constexpr StatusConstant kBadWhence = {absl::StatusCode::kInvalidArgument,
                                       "Seek: invalid whence", "io.errWhence"};
constexpr StatusConstant kBadOffset = {absl::StatusCode::kInvalidArgument,
                                       "Seek: invalid offset", "io.errOffset"};

// None if the sum overflows.
std::optional<int64_t> Add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) return std::nullopt;
  return sum;
}

// A position in the part of a stream that starts at `base`. All three offsets
// count from the start of the whole stream.
struct Cursor {
  absl::StatusOr<int64_t> Seek(int64_t offset, int whence) {
    if (whence < SeekStart || whence > (limit ? SeekEnd : SeekCurrent)) {
      return kBadWhence;
    }
    const int64_t origins[] = {base, at, limit.value_or(0)};
    const std::optional<int64_t> target = Add(origins[whence], offset);
    int64_t relative = 0;
    if (!target || *target < base ||
        __builtin_sub_overflow(*target, base, &relative)) {
      return kBadOffset;
    }
    at = *target;
    return relative;
  }

  // Moves on by the count of a read or a write, and returns its result.
  Result Advance(Result result) {
    at = Add(at, static_cast<int64_t>(result.n)).value_or(kLastOffset);
    return result;
  }

  int64_t base = 0;
  int64_t at = base;
  std::optional<int64_t> limit = {};  // The end, if there is one.
};

// Unlike a Buffer, it reports its end to an empty Read too.
class Text {
 public:
  explicit Text(std::string text)
      : text_(std::move(text)), cursor_{.limit = text_.size()} {}

  Result Read(std::span<char> buffer) {
    const std::string_view rest = From(cursor_.at);
    if (rest.empty()) return {0, Eof};
    return cursor_.Advance({rest.copy(buffer.data(), buffer.size())});
  }

  Result ReadAt(std::span<char> buffer, int64_t offset) const {
    if (offset < 0) {
      return {0, absl::InvalidArgumentError(
                     "strings.Reader.ReadAt: negative offset")};
    }
    const std::string_view rest = From(offset);
    const size_t n = rest.copy(buffer.data(), buffer.size());
    if (rest.empty() || n < buffer.size()) return {n, Eof};
    return {n};
  }

  absl::StatusOr<int64_t> Seek(int64_t offset, int whence) {
    absl::StatusOr<int64_t> at = cursor_.Seek(offset, whence);
    if (at.ok()) return at;
    return absl::InvalidArgumentError(
        at.status() == kBadWhence ? "strings.Reader.Seek: invalid whence"
                                  : "strings.Reader.Seek: negative position");
  }

  Result WriteTo(const Writer& to) {
    const std::string_view rest = From(cursor_.at);
    if (rest.empty()) return {};
    return cursor_.Advance(internal::WriteAll(to, rest));
  }

 private:
  std::string_view From(size_t offset) const {
    return std::string_view(text_).substr(std::min(offset, text_.size()));
  }

  std::string text_;
  Cursor cursor_;
};

}  // namespace
}  // namespace gort::io

template <>
inline constexpr bool gort::internal::kSelfContained<gort::io::Text> = true;

namespace gort::io {

StringReader& StringReader::operator=(Reader other) {
  internal::StreamAccess::Of(*this) =
      std::move(internal::StreamAccess::Of(other));
  return *this;
}

StringReader NewStringReader(std::string text) {
  return {Text(std::move(text))};
}

struct SectionReader::State : Cursor {
  // How much of `buffer` fits between `offset` and the limit, which is later.
  std::span<char> Fit(std::span<char> buffer, int64_t offset) const {
    return buffer.first(std::min<uint64_t>(
        buffer.size(), static_cast<uint64_t>(*limit) - offset));
  }

  ReaderAt source;
};

SectionReader NewSectionReader(ReaderAt source, int64_t offset, int64_t n) {
  // As in Go, a size that is negative or too large reaches as far as can be.
  const int64_t limit =
      n < 0 ? kLastOffset : Add(offset, n).value_or(kLastOffset);
  SectionReader section;
  section.state_ = std::make_shared<SectionReader::State>(SectionReader::State{
      {.base = offset, .limit = limit}, std::move(source)});
  return section;
}

// Each call that can wait holds the state, since its handle may be reassigned.

Result SectionReader::Read(AnyBuffer buffer) const {
  const std::shared_ptr<State> held = state_;
  State& in = StateOf(held);
  if (in.at >= *in.limit) return {0, Eof};
  return in.Advance(in.source.ReadAt(in.Fit(buffer, in.at), in.at));
}

absl::StatusOr<int64_t> SectionReader::Seek(int64_t offset, int whence) const {
  return StateOf(state_).Seek(offset, whence);
}

Result SectionReader::ReadAt(AnyBuffer buffer, int64_t offset) const {
  if (offset >= Size() || offset < 0) return {0, Eof};
  const int64_t start = state_->base + offset;
  const std::span<char> part = state_->Fit(buffer, start);
  if (part.size() == buffer.size()) return state_->source.ReadAt(part, start);
  Result result = state_->source.ReadAt(part, start);
  result.err.Update(Eof);
  return result;
}

int64_t SectionReader::Size() const {
  const State& in = StateOf(state_);
  return static_cast<int64_t>(static_cast<uint64_t>(*in.limit) - in.base);
}

struct OffsetWriter::State : Cursor {
  WriterAt sink;
};

OffsetWriter NewOffsetWriter(WriterAt sink, int64_t offset) {
  OffsetWriter writer;
  writer.state_ = std::make_shared<OffsetWriter::State>(
      OffsetWriter::State{{.base = offset}, std::move(sink)});
  return writer;
}

Result OffsetWriter::Write(AnyBytes data) const {
  const std::shared_ptr<State> held = state_;
  State& out = StateOf(held);
  return out.Advance(out.sink.WriteAt(data, out.at));
}

absl::StatusOr<int64_t> OffsetWriter::Seek(int64_t offset, int whence) const {
  return StateOf(state_).Seek(offset, whence);
}

Result OffsetWriter::WriteAt(AnyBytes data, int64_t offset) const {
  const State& out = StateOf(state_);
  const std::optional<int64_t> start = Add(out.base, offset);
  if (offset < 0 || !start) return {0, kBadOffset};
  return out.sink.WriteAt(data, *start);
}

}  // namespace gort::io
