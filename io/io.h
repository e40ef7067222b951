// Go's package io: streams of bytes, and small functions that combine them.
//
//   char header[4];
//   const auto [n, err] = io::ReadFull(conn, header);
//   if (!err.ok()) return err;
//   auto body = io::ReadAll(io::LimitReader(conn, SizeIn(header)));
//
// Every class here is a copyable handle with const methods: copies name the
// same stream. Using a null one panics, as a nil pointer does in Go. Only a
// pipe is safe for concurrent use. Bytes may be text, or any contiguous range
// of char, uint8_t or std::byte: see any_bytes.h.
//
// Calls that can wait: a pipe's methods, and whatever calls a method of a
// stream that can.

#ifndef GORT_IO_IO_H_
#define GORT_IO_IO_H_

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/errors/internal/identity.h"
#include "gort/io/any_bytes.h"  // IWYU pragma: export
#include "gort/io/internal/byte_queue.h"
#include "gort/io/internal/result.h"
#include "gort/io/internal/stream.h"

namespace gort::internal {

class PipeState;

struct DiscardWriter {
  IoResult Write(AnyBytes data) const { return {data.size()}; }
  bool operator==(const DiscardWriter&) const = default;
};

template <>
inline constexpr bool kSelfContained<DiscardWriter> = true;

// A Write whose short count is always an error.
IoResult WriteAll(const StreamWriter& to, std::string_view data);

// io::Copy by the source's WriteTo or the sink's ReadFrom, if there is either.
// The caller keeps both handles as they are until it returns.
std::optional<IoResult> CopyByOwnMethod(const StreamWriter& to,
                                        const StreamReader& from);

// Bytes that a std::string parameter does not take by itself.
template <typename T>
concept OtherBytes =
    std::convertible_to<T, AnyBytes> && !std::convertible_to<T, std::string>;

}  // namespace gort::internal

namespace gort::io {

// Go's `(n int, err error)`: `{size_t n; absl::Status err;}`. A call that fails
// may still have moved `n` bytes. It is the same type as net::IoResult.
using Result = internal::IoResult;

// Each converts to an absl::Status, and compares with one. As in Go, only Eof
// itself ends a stream: a wrapped one is a failure like any other.
inline constexpr internal::StatusConstant Eof = {absl::StatusCode::kOutOfRange,
                                                 "EOF", "io.EOF"};
inline constexpr internal::StatusConstant ErrUnexpectedEof = {
    absl::StatusCode::kDataLoss, "unexpected EOF", "io.ErrUnexpectedEOF"};
inline constexpr internal::StatusConstant ErrClosedPipe = {
    absl::StatusCode::kFailedPrecondition, "io: read/write on closed pipe",
    "io.ErrClosedPipe"};
inline constexpr internal::StatusConstant ErrShortWrite = {
    absl::StatusCode::kDataLoss, "short write", "io.ErrShortWrite"};
inline constexpr internal::StatusConstant ErrShortBuffer = {
    absl::StatusCode::kInvalidArgument, "short buffer", "io.ErrShortBuffer"};
inline constexpr internal::StatusConstant ErrNoProgress = {
    absl::StatusCode::kInternal, "multiple Read calls return no data or error",
    "io.ErrNoProgress"};

// Go's interfaces. Each handle has the methods that its name says, and is made
// from any type that has them. The type needs no base class:
//
//   io::Result Read(std::span<char> buffer);  // May give bytes and an error.
//   io::Result Write(std::string_view data);  // All of it, or an error.
//   absl::Status Close();
//   // Returns the new offset from the start. `whence` is SeekStart or its kin.
//   absl::StatusOr<int64_t> Seek(int64_t offset, int whence);
//   // These two move all of the bytes or give an error, and ignore Seek.
//   io::Result ReadAt(std::span<char> buffer, int64_t offset);
//   io::Result WriteAt(std::string_view data, int64_t offset);
//   // These two go on to the end of the source, which is no error.
//   io::Result WriteTo(const io::Writer& to);
//   io::Result ReadFrom(const io::Reader& from);
//
//   io::Reader r = conn;                        // Copies the handle.
//   io::Reader r = Framer(conn);                // Owns.
//   io::Reader r = std::make_shared<Framer>();  // Shares.
//   io::Reader r = std::ref(local);             // Borrows.
//
// Copying an object whose methods are not const does not compile, since the
// copy would get the bytes. Each handle converts to those with fewer methods,
// is null by default, and compares with nullptr. Two are equal if they hold one
// object, or handles that are equal, such as copies of a Conn. `r.As<Framer>()`
// is Go's `r.(*Framer)`: the object if it has exactly that type, or else null.
// A count that exceeds the buffer becomes an error.
using Reader = internal::StreamHandle<internal::kReads>;
using Writer = internal::StreamHandle<internal::kWrites>;
using Closer = internal::StreamHandle<internal::kCloses>;
using ReadWriter = internal::StreamHandle<internal::kReads | internal::kWrites>;
using ReadCloser = internal::StreamHandle<internal::kReads | internal::kCloses>;
using WriteCloser =
    internal::StreamHandle<internal::kWrites | internal::kCloses>;
using ReadWriteCloser =
    internal::StreamHandle<internal::kReads | internal::kWrites |
                           internal::kCloses>;
using Seeker = internal::StreamHandle<internal::kSeeks>;
using ReadSeeker = internal::StreamHandle<internal::kReads | internal::kSeeks>;
using WriteSeeker =
    internal::StreamHandle<internal::kWrites | internal::kSeeks>;
using ReadSeekCloser =
    internal::StreamHandle<internal::kReads | internal::kSeeks |
                           internal::kCloses>;
using ReadWriteSeeker =
    internal::StreamHandle<internal::kReads | internal::kWrites |
                           internal::kSeeks>;
using ReaderAt = internal::StreamHandle<internal::kReadsAt>;
using WriterAt = internal::StreamHandle<internal::kWritesAt>;
using WriterTo = internal::StreamHandle<internal::kWritesTo>;
using ReaderFrom = internal::StreamHandle<internal::kReadsFrom>;

// What Seek's offset is relative to.
inline constexpr int SeekStart = 0;
inline constexpr int SeekCurrent = 1;
inline constexpr int SeekEnd = 2;

}  // namespace gort::io

namespace gort::internal {

IoResult FillAtLeast(auto& object, std::span<char> buffer, size_t min) {
  if (min > buffer.size()) return {0, io::ErrShortBuffer};
  size_t total = 0;
  while (total < min) {
    const auto [n, err] = CheckedRead(object, buffer.subspan(total));
    total += n;
    if (err.ok() || total >= min) continue;
    if (total > 0 && err == io::Eof) return {total, io::ErrUnexpectedEof};
    return {total, err};
  }
  return {total};
}

// A handle of a type of its own, such as a Conn.
template <typename T>
concept TypedReader =
    !kIsStreamHandle<T> && HasRead<const T> && std::copy_constructible<T>;

}  // namespace gort::internal

namespace gort::io {

// Reads until `buffer` has `min` bytes, and then reports no error. If the
// stream ends sooner, the error is Eof after no bytes and ErrUnexpectedEof
// after some. A `min` that does not fit gives ErrShortBuffer.
Result ReadAtLeast(Reader reader, AnyBuffer buffer, size_t min);
Result ReadFull(Reader reader, AnyBuffer buffer);
// The same, without the allocation of making a Reader.
template <internal::TypedReader Source>
Result ReadFull(Source source, AnyBuffer buffer) {
  return internal::FillAtLeast(source, buffer, buffer.size());
}

// Reads to the end. To keep what came before an error, Copy to a Buffer.
absl::StatusOr<std::string> ReadAll(Reader reader);

// Copies to the end of `from`, which is no error. The count is of bytes
// written. If the object in `from` has a WriteTo method, that does the work;
// or else the ReadFrom of the object in `to`, if it has one.
Result Copy(Writer to, Reader from);
// The same, with `buffer` in place of one that Copy would allocate. `{}` is
// Go's nil, and any other empty buffer panics.
Result CopyBuffer(Writer to, Reader from, AnyBuffer buffer);
// Copies `n` bytes, and reads no more than that. Eof if there are fewer.
Result CopyN(Writer to, Reader from, int64_t n);

inline Result WriteString(const Writer& to, AnyBytes text) {
  return to.Write(text);
}

// What LimitReader's handle holds. It is a plain value, and not a handle.
struct LimitedReader {
  Result Read(AnyBuffer buffer);

  Reader R;
  int64_t N = 0;  // How many bytes are left.
};

// Ends with Eof after `n` bytes.
[[nodiscard]] Reader LimitReader(Reader reader, int64_t n);

// Writes what it reads to `writer`. A failed write fails the read.
[[nodiscard]] Reader TeeReader(Reader reader, Writer writer);

// Reads each to its end in turn.
[[nodiscard]] Reader MultiReader(std::vector<Reader> readers);
template <std::convertible_to<Reader>... Readers>
[[nodiscard]] Reader MultiReader(Readers&&... readers) {
  return MultiReader(
      std::vector<Reader>{Reader(std::forward<Readers>(readers))...});
}

// Writes to each in turn, and stops at the first that fails.
[[nodiscard]] Writer MultiWriter(std::vector<Writer> writers);
template <std::convertible_to<Writer>... Writers>
[[nodiscard]] Writer MultiWriter(Writers&&... writers) {
  return MultiWriter(
      std::vector<Writer>{Writer(std::forward<Writers>(writers))...});
}

// Adds a Close that does nothing.
[[nodiscard]] ReadCloser NopCloser(Reader reader);

// A writer that takes everything.
inline constexpr internal::DiscardWriter Discard;

// A Reader that also has Seek, ReadAt and WriteTo.
class StringReader
    : public internal::StreamHandle<internal::kReads | internal::kSeeks |
                                    internal::kReadsAt | internal::kWritesTo> {
 public:
  // For `r = io::LimitReader(r, n)`. A method that `other` lacks then panics.
  StringReader& operator=(Reader other);
};

}  // namespace gort::io

template <>
inline constexpr bool gort::internal::kIsStreamHandle<gort::io::StringReader> =
    true;

namespace gort::io {

// Go's strings.NewReader and bytes.NewReader. It owns the text, or a copy.
[[nodiscard]] StringReader NewStringReader(std::string text);
template <internal::OtherBytes Data>
[[nodiscard]] StringReader NewStringReader(Data&& data) {
  return NewStringReader(std::string(AnyBytes(data)));
}

// A part of a ReaderAt, as a stream of its own that starts at offset 0.
class SectionReader {
 public:
  SectionReader() = default;
  SectionReader(std::nullptr_t) {}  // NOLINT(google-explicit-constructor)

  Result Read(AnyBuffer buffer) const;
  absl::StatusOr<int64_t> Seek(int64_t offset, int whence) const;
  // Safe for concurrent use if the source's is.
  Result ReadAt(AnyBuffer buffer, int64_t offset) const;
  int64_t Size() const;

  explicit operator bool() const { return state_ != nullptr; }
  bool operator==(const SectionReader&) const = default;

 private:
  friend SectionReader NewSectionReader(ReaderAt source, int64_t offset,
                                        int64_t n);
  struct State;
  std::shared_ptr<State> state_;
};

// The `n` bytes of `source` from `offset` on.
[[nodiscard]] SectionReader NewSectionReader(ReaderAt source, int64_t offset,
                                             int64_t n);

// The rest of a WriterAt, as a stream of its own that starts at offset 0.
class OffsetWriter {
 public:
  OffsetWriter() = default;
  OffsetWriter(std::nullptr_t) {}  // NOLINT(google-explicit-constructor)

  Result Write(AnyBytes data) const;
  // It has no end, so SeekEnd is an error.
  absl::StatusOr<int64_t> Seek(int64_t offset, int whence) const;
  // Safe for concurrent use if the sink's is.
  Result WriteAt(AnyBytes data, int64_t offset) const;

  explicit operator bool() const { return state_ != nullptr; }
  bool operator==(const OffsetWriter&) const = default;

 private:
  friend OffsetWriter NewOffsetWriter(WriterAt sink, int64_t offset);
  struct State;
  std::shared_ptr<State> state_;
};

[[nodiscard]] OffsetWriter NewOffsetWriter(WriterAt sink, int64_t offset);

// Go's bytes.Buffer: a queue of bytes, empty by default and never null.
class Buffer {
 public:
  Buffer() : queue_(std::make_shared<internal::ByteQueue>()) {}
  explicit Buffer(const std::string& contents) : Buffer() {
    WriteString(contents);
  }
  template <internal::OtherBytes Data>
  explicit Buffer(Data&& contents) : Buffer() {
    WriteString(contents);
  }
  Buffer(const Buffer&) = default;
  Buffer& operator=(const Buffer&) = default;

  // Eof while it is empty.
  Result Read(AnyBuffer buffer) const {
    if (Len() == 0 && !buffer.empty()) return {0, Eof};
    return {Next(buffer.size()).copy(buffer.data(), buffer.size())};
  }
  absl::StatusOr<uint8_t> ReadByte() const {
    if (Len() == 0) return Eof;
    return static_cast<uint8_t>(Next(1)[0]);
  }
  // Empties the buffer into `to`, in one Write. What `to` refuses stays.
  Result WriteTo(const Writer& to) const;

  // These cannot fail, so the last two return nothing to check.
  Result Write(AnyBytes data) const {
    WriteString(data);
    return {data.size()};
  }
  void WriteString(AnyBytes data) const { queue_->Append(data); }
  void WriteByte(uint8_t byte) const { WriteString({&byte, 1}); }

  // Appends the rest of `from`.
  Result ReadFrom(const Reader& from) const;

  // The bytes that have not been read. A view is valid until the next write,
  // WriteTo, Truncate or Reset.
  size_t Len() const { return Bytes().size(); }
  std::string_view Bytes() const { return queue_->Unread(); }
  std::string String() const { return std::string(Bytes()); }

  // Reads at most `n` bytes, as a view.
  std::string_view Next(size_t n) const { return queue_->Take(n); }

  // Keeps the first `n` unread bytes. Panics if there are fewer.
  void Truncate(size_t n) const;
  void Reset() const { Truncate(0); }

  // Whether the two are one buffer.
  bool operator==(const Buffer&) const = default;

  // Copy must not bypass the methods of a class that derives from this one.
  using WriteToOwner = Buffer;
  using ReadFromOwner = Buffer;

 private:
  std::shared_ptr<internal::ByteQueue> queue_;
};

class PipeReader;
class PipeWriter;

// A stream with no buffer: a Write waits until Reads have taken all of it.
// Concurrent Writes never interleave. Closing either end releases all that wait
// at both. As in Go, dropping an end does not close it.
[[nodiscard]] std::pair<PipeReader, PipeWriter> Pipe();

class PipeReader {
 public:
  PipeReader() = default;
  PipeReader(std::nullptr_t) {}  // NOLINT(google-explicit-constructor)

  // Takes from one Write. Fails with ErrClosedPipe once this end is closed.
  Result Read(AnyBuffer buffer) const;

  // Fails Writes with `err`, or with ErrClosedPipe if that is OK. Only the
  // first call counts, and each returns OK.
  absl::Status CloseWithError(absl::Status err) const;
  absl::Status Close() const { return CloseWithError(absl::OkStatus()); }

  explicit operator bool() const { return state_ != nullptr; }
  bool operator==(const PipeReader&) const = default;

 private:
  friend std::pair<PipeReader, PipeWriter> Pipe();
  std::shared_ptr<internal::PipeState> state_;
};

class PipeWriter {
 public:
  PipeWriter() = default;
  PipeWriter(std::nullptr_t) {}  // NOLINT(google-explicit-constructor)

  // Even an empty Write waits for a Read. Fails with ErrClosedPipe once this
  // end is closed.
  Result Write(AnyBytes data) const;

  // Fails Reads with `err`, or with Eof if that is OK. Only the first call
  // counts, and each returns OK.
  absl::Status CloseWithError(absl::Status err) const;
  absl::Status Close() const { return CloseWithError(absl::OkStatus()); }

  explicit operator bool() const { return state_ != nullptr; }
  bool operator==(const PipeWriter&) const = default;

 private:
  friend std::pair<PipeReader, PipeWriter> Pipe();
  std::shared_ptr<internal::PipeState> state_;
};

}  // namespace gort::io

template <>
inline constexpr bool gort::internal::kSelfContained<gort::io::Buffer> = true;

#endif  // GORT_IO_IO_H_
