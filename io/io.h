// Go's package io: streams of bytes, and small functions that combine them.
//
//   char header[4];
//   const auto [n, err] = io::ReadFull(conn, header);
//   if (!err.ok()) return err;
//   auto body = io::ReadAll(io::LimitReader(conn, SizeIn(header)));
//
// Every class here is a copyable handle with const methods: copies name the
// same stream. Using a null one panics, as a nil pointer does in Go. Only a
// pipe is safe for concurrent use.

#ifndef GORT_IO_IO_H_
#define GORT_IO_IO_H_

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/errors/internal/identity.h"
#include "gort/io/internal/result.h"
#include "gort/io/internal/stream.h"

namespace gort::internal {

class PipeState;

struct DiscardWriter {
  IoResult Write(std::string_view data) const { return {data.size()}; }
};

}  // namespace gort::internal

namespace gort::io {

// `{size_t n; absl::Status err;}`, the same type as net::IoResult.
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

// Go's interfaces. A type needs no base class, only the methods:
//
//   io::Result Read(std::span<char> buffer);  // May give bytes and an error.
//   io::Result Write(std::string_view data);  // All of it, or an error.
//   absl::Status Close();
//
//   io::Reader r = conn;                        // Copies the handle.
//   io::Reader r = Framer(conn);                // Owns.
//   io::Reader r = std::make_shared<Framer>();  // Shares.
//   io::Reader r = std::ref(local);             // Borrows.
//
// Copying an object whose methods are not const does not compile, since the
// copy would get the bytes. Each handle converts to those with fewer methods,
// is null by default, and compares with nullptr. `r.As<Framer>()` is Go's
// `r.(*Framer)`: the object if it has exactly that type, or else null. A count
// that exceeds the buffer becomes an error.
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

// Reads until `buffer` has `min` bytes, and then reports no error. If the
// stream ends sooner, the error is Eof after no bytes and ErrUnexpectedEof
// after some. A `min` that does not fit gives ErrShortBuffer.
Result ReadAtLeast(const Reader& reader, std::span<char> buffer, size_t min);
Result ReadFull(const Reader& reader, std::span<char> buffer);

// Reads to the end. To keep what came before an error, Copy to a Buffer.
absl::StatusOr<std::string> ReadAll(const Reader& reader);

// Copies to the end of `from`, which is no error. The count is of bytes
// written.
Result Copy(const Writer& to, const Reader& from);
// Copies `n` bytes, and reads no more than that. Eof if there are fewer.
Result CopyN(const Writer& to, const Reader& from, int64_t n);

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

// Go's strings.NewReader. It owns the text.
[[nodiscard]] Reader NewStringReader(std::string text);

// Go's bytes.Buffer: a queue of bytes, empty by default and never null.
class Buffer {
 public:
  Buffer() : Buffer(std::string()) {}
  explicit Buffer(std::string contents);
  Buffer(const Buffer&) = default;
  Buffer& operator=(const Buffer&) = default;

  // Eof while it is empty.
  Result Read(std::span<char> buffer) const;
  absl::StatusOr<uint8_t> ReadByte() const;

  // These cannot fail, so the last two return nothing to check.
  Result Write(std::string_view data) const;
  void WriteString(std::string_view data) const;
  void WriteByte(uint8_t byte) const;

  // The bytes that have not been read. A view is valid until the next write,
  // Truncate or Reset.
  size_t Len() const { return Bytes().size(); }
  std::string_view Bytes() const;
  std::string String() const { return std::string(Bytes()); }

  // Reads at most `n` bytes, as a view.
  std::string_view Next(size_t n) const;

  // Keeps the first `n` unread bytes. Panics if there are fewer.
  void Truncate(size_t n) const;
  void Reset() const { Truncate(0); }

 private:
  struct State;
  std::shared_ptr<State> state_;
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
  Result Read(std::span<char> buffer) const;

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
  Result Write(std::string_view data) const;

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

#endif  // GORT_IO_IO_H_
