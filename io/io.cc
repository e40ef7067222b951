#include "gort/io/io.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/io/internal/byte_queue.h"
#include "gort/io/internal/stream.h"
#include "gort/panic.h"

namespace gort::internal {

Sameness CompareStreams(const Stream* a, const Stream* b) {
  if (a == b) return Sameness::kSame;
  if (a == nullptr || b == nullptr || *a->type != *b->type) {
    return Sameness::kDifferent;
  }
  return a->Compare(*b);
}

void RejectCount(IoResult& result, const StatusConstant& invalid) {
  result.n = 0;
  if (result.err.ok() || result.err == io::Eof) result.err = invalid;
}

namespace {

[[gnu::always_inline]] inline IoResult WriteWhole(Stream& to,
                                                  std::string_view data) {
  IoResult result = CheckedWrite(to, data);
  if (result.n < data.size()) result.err.Update(io::ErrShortWrite);
  return result;
}

// Copy by Read and Write alone. It allocates if `buffer` is empty. The caller
// owns both handles.
IoResult CopyThroughBuffer(const StreamWriter& to, const StreamReader& from,
                           std::span<char> buffer) {
  std::unique_ptr<char[]> allocated;
  if (buffer.empty()) {
    int64_t size = 32 << 10;
    if (const auto* const limited = from.As<io::LimitedReader>()) {
      size = std::clamp<int64_t>(limited->N, 1, size);
    }
    allocated = std::make_unique_for_overwrite<char[]>(size);
    buffer = std::span(allocated.get(), size);
  }
  for (size_t total = 0;;) {
    const auto [n, err] = CheckedRead(Owned(from), buffer);
    if (n > 0) {
      const IoResult written = WriteWhole(Owned(to), {buffer.data(), n});
      total += written.n;
      if (!written.err.ok()) return {total, written.err};
    }
    if (err == io::Eof) return {total};
    if (!err.ok()) return {total, err};
  }
}

}  // namespace

IoResult WriteAll(const StreamWriter& to, std::string_view data) {
  const auto held = StreamAccess::Hold(to);
  return WriteWhole(Owned(to), data);
}

std::optional<IoResult> CopyByOwnMethod(const StreamWriter& to,
                                        const StreamReader& from) {
  if (from && Owned(from).writes_to) return Owned(from).WriteTo(to);
  if (to && Owned(to).reads_from) return Owned(to).ReadFrom(from);
  return std::nullopt;
}

}  // namespace gort::internal

namespace gort::io {
namespace {

using internal::CheckedRead;
using internal::Owned;
using internal::StreamAccess;
using internal::WriteAll;
using internal::WriteWhole;

struct Tee {
  Result Read(std::span<char> buffer) const {
    Result read = CheckedRead(Owned(reader), buffer);
    if (read.n > 0) {
      Result written = CheckedWrite(Owned(writer), {buffer.data(), read.n});
      if (!written.err.ok()) read = std::move(written);
    }
    return read;
  }

  Reader reader;
  Writer writer;
};

// What MultiReader makes. Programs nest these in loops, at either end and to
// any depth, so nothing here recurses into a nested one, not even to free it.
class Sequence {
 public:
  explicit Sequence(std::vector<Reader> readers)
      : readers_(std::make_move_iterator(readers.begin()),
                 std::make_move_iterator(readers.end())) {}
  Sequence(Sequence&&) = default;
  ~Sequence() {
    while (!readers_.empty()) {
      if (!AbsorbFirst()) readers_.pop_front();
    }
  }

  Result Read(std::span<char> buffer) {
    for (Position at = Current(); at.owner != nullptr; at = Current()) {
      Result result = at.owner->readers_.front().Read(buffer);
      if (result.err != Eof) return result;
      at.owner->DropFirst();
      if (result.n > 0) return at.is_last ? result : Result{result.n};
    }
    return {0, Eof};
  }

  Result WriteTo(const Writer& to) {
    size_t total = 0;
    for (Position at = Current(); at.owner != nullptr; at = Current()) {
      const auto [n, err] = Copy(to, at.owner->readers_.front());
      total += n;
      if (!err.ok()) return {total, err};
      at.owner->DropFirst();
    }
    return {total};
  }

 private:
  struct Position {
    Sequence* owner = nullptr;  // Its first reader is the next to be read.
    Reader keeps_owner = {};    // Null if the owner is the outermost.
    bool is_last = true;
  };

  // The list is already empty if the reader has itself read this to its end.
  void DropFirst() {
    if (!readers_.empty()) readers_.pop_front();
  }

  // If the first reader is a Sequence that nobody else can read, puts its
  // readers in its place.
  bool AbsorbFirst() {
    Sequence* const inner = readers_.front().As<Sequence>();
    if (inner == nullptr ||
        StreamAccess::Of(readers_.front()).use_count() > 1) {
      return false;
    }
    readers_.splice(std::next(readers_.begin()), inner->readers_);
    readers_.pop_front();
    return true;
  }

  // Finds the first reader that is not a Sequence. There is no owner at the
  // end.
  Position Current() {
    Position at = {this};
    while (!readers_.empty()) {
      if (at.owner->readers_.empty()) at = {this};
      std::list<Reader>& readers = at.owner->readers_;
      Sequence* const inner = readers.front().As<Sequence>();
      if (inner != nullptr && inner->readers_.empty()) {
        readers.pop_front();
      } else if (inner == nullptr || !at.owner->AbsorbFirst()) {
        at.is_last = at.is_last && readers.size() == 1;
        if (inner == nullptr) return at;
        at = {inner, readers.front(), at.is_last};
      }
    }
    return {};
  }

  std::list<Reader> readers_;  // Those that have not ended.
};

struct Broadcast {
  Result Write(std::string_view data) const {
    for (const Writer& writer : writers) {
      if (Result result = WriteWhole(Owned(writer), data); !result.err.ok()) {
        return result;
      }
    }
    return {data.size()};
  }

  std::vector<Writer> writers;
};

struct Unclosed {
  Result Read(std::span<char> buffer) const {
    return Owned(reader).Read(buffer);
  }
  static absl::Status Close() { return absl::OkStatus(); }

  Reader reader;
};

struct UnclosedWriterTo : Unclosed {
  Result WriteTo(const Writer& to) const { return Copy(to, reader); }
};

}  // namespace

// These functions take their handles by value, and so own them.
// NOLINTBEGIN(performance-unnecessary-value-param)

Result ReadAtLeast(Reader reader, AnyBuffer buffer, size_t min) {
  if (min == 0) return {};
  return internal::FillAtLeast(Owned(reader), buffer, min);
}

Result ReadFull(Reader reader, AnyBuffer buffer) {
  return ReadAtLeast(std::move(reader), buffer, buffer.size());
}

// A string that grew as it was read would be zeroed and copied at each step.
absl::StatusOr<std::string> ReadAll(Reader reader) {
  internal::ByteQueue all;
  for (;;) {
    if (all.Room().empty())
      all.Resize(std::max<size_t>(1024, 2 * all.capacity));
    const auto [n, err] = CheckedRead(Owned(reader), all.Room());
    all.end += n;
    if (err == Eof) return std::string(all.Unread());
    if (!err.ok()) return err;
  }
}

Result Copy(Writer to, Reader from) {
  return CopyBuffer(std::move(to), std::move(from), {});
}

Result CopyBuffer(Writer to, Reader from, AnyBuffer buffer) {
  if (buffer.data() != nullptr && buffer.empty()) {
    throw Panic("empty buffer in CopyBuffer");
  }
  if (auto result = internal::CopyByOwnMethod(to, from))
    return *std::move(result);
  return internal::CopyThroughBuffer(to, from, buffer);
}

Result CopyN(Writer to, Reader from, int64_t n) {
  Result result = Copy(std::move(to), LimitReader(std::move(from), n));
  if (std::cmp_equal(result.n, n)) return {result.n};
  if (n > 0) result.err.Update(Eof);
  return result;
}

// NOLINTEND(performance-unnecessary-value-param)

Result LimitedReader::Read(AnyBuffer buffer) {
  if (N <= 0) return {0, Eof};
  Result result = R.Read(buffer.first(std::min<size_t>(buffer.size(), N)));
  N -= static_cast<int64_t>(result.n);
  return result;
}

Reader LimitReader(Reader reader, int64_t n) {
  return LimitedReader{std::move(reader), n};
}

Reader TeeReader(Reader reader, Writer writer) {
  return Tee{std::move(reader), std::move(writer)};
}

Reader MultiReader(std::vector<Reader> readers) {
  return Sequence(std::move(readers));
}

Writer MultiWriter(std::vector<Writer> writers) {
  // Flat, so that a loop of `w = MultiWriter(w, other)` builds no chain.
  std::vector<Writer> all;
  for (Writer& writer : writers) {
    if (const Broadcast* const nested = writer.As<Broadcast>()) {
      all.insert(all.end(), nested->writers.begin(), nested->writers.end());
    } else {
      all.push_back(std::move(writer));
    }
  }
  return Broadcast{std::move(all)};
}

ReadCloser NopCloser(Reader reader) {
  if (reader && Owned(reader).writes_to) {
    return UnclosedWriterTo{{std::move(reader)}};
  }
  return Unclosed{std::move(reader)};
}

// The bytes leave the buffer while `to` has them, since a write to the buffer
// in that time could move them.
Result Buffer::WriteTo(const Writer& to) const {
  if (Len() == 0) return {};
  const std::shared_ptr<internal::ByteQueue> queue = queue_;
  internal::ByteQueue lent;
  lent.Swap(*queue);
  const absl::Cleanup give_back = [&] {
    lent.Append(queue->Unread());
    lent.Swap(*queue);
  };
  Result result = WriteAll(to, lent.Unread());
  lent.Take(result.n);
  return result;
}

// It does not read in place, for the same reason.
Result Buffer::ReadFrom(const Reader& from) const {
  return internal::CopyThroughBuffer(*this, Reader(from), {});
}

void Buffer::Truncate(size_t n) const {
  if (n > Len()) throw Panic("bytes.Buffer: truncation out of range");
  if (n == 0) queue_->begin = 0;
  queue_->end = queue_->begin + n;
}

}  // namespace gort::io
