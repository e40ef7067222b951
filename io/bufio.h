// Go's package bufio: buffered reading and writing, and input by the line.
//
//   auto scanner = bufio::NewScanner(conn);
//   while (scanner.Scan()) Handle(scanner.Text());
//   return scanner.Err();
//
// Reader, Writer and Scanner are copyable handles, null by default, and not
// safe for concurrent use. A view that one returns points into its buffer, and
// is valid until the next call that reads.
//
// Calls that can wait: those that read from a source or write to a sink, if it
// can.

#ifndef GORT_IO_BUFIO_H_
#define GORT_IO_BUFIO_H_

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "gort/errors/internal/identity.h"
#include "gort/io/internal/read_ahead.h"
#include "gort/io/io.h"  // IWYU pragma: export

namespace gort::bufio {

inline constexpr internal::StatusConstant ErrBufferFull = {
    absl::StatusCode::kResourceExhausted, "bufio: buffer full",
    "bufio.ErrBufferFull"};
inline constexpr internal::StatusConstant ErrNegativeCount = {
    absl::StatusCode::kInvalidArgument, "bufio: negative count",
    "bufio.ErrNegativeCount"};
inline constexpr internal::StatusConstant ErrInvalidUnreadByte = {
    absl::StatusCode::kFailedPrecondition, "bufio: invalid use of UnreadByte",
    "bufio.ErrInvalidUnreadByte"};
inline constexpr internal::StatusConstant ErrInvalidUnreadRune = {
    absl::StatusCode::kFailedPrecondition, "bufio: invalid use of UnreadRune",
    "bufio.ErrInvalidUnreadRune"};
inline constexpr internal::StatusConstant ErrTooLong = {
    absl::StatusCode::kResourceExhausted, "bufio.Scanner: token too long",
    "bufio.ErrTooLong"};
inline constexpr internal::StatusConstant ErrNegativeAdvance = {
    absl::StatusCode::kInternal,
    "bufio.Scanner: SplitFunc returns negative advance count",
    "bufio.ErrNegativeAdvance"};
inline constexpr internal::StatusConstant ErrAdvanceTooFar = {
    absl::StatusCode::kInternal,
    "bufio.Scanner: SplitFunc returns advance count beyond input",
    "bufio.ErrAdvanceTooFar"};
inline constexpr internal::StatusConstant ErrBadReadCount = {
    absl::StatusCode::kInternal,
    "bufio.Scanner: Read returned impossible count", "bufio.ErrBadReadCount"};
// From a SplitFunc: stop after this token, if there is one, without an error.
inline constexpr internal::StatusConstant ErrFinalToken = {
    absl::StatusCode::kOutOfRange, "final token", "bufio.ErrFinalToken"};

// What was read, even if an error cut it short.
struct [[nodiscard]] ViewResult {
  std::string_view text = {};
  absl::Status err = {};
};
struct [[nodiscard]] StringResult {
  std::string text = {};
  absl::Status err = {};
};

struct [[nodiscard]] LineResult {
  std::string_view line = {};
  bool is_prefix = false;
  absl::Status err = {};
};
struct [[nodiscard]] RuneResult {
  char32_t rune = 0;
  size_t size = 0;
  absl::Status err = {};
};

// An error from the source is reported once, after the bytes that came before
// it. A source that gives nothing 100 times running is io::ErrNoProgress.
class Reader {
 public:
  Reader() = default;
  Reader(std::nullptr_t) {}  // NOLINT(google-explicit-constructor)

  // Reads from the source at most once.
  io::Result Read(AnyBuffer buffer) const {
    State& in = internal::StateOf(state_);
    return in.Unread().empty() ? RefillAndRead(buffer) : in.DeliverTo(buffer);
  }

  absl::StatusOr<uint8_t> ReadByte() const {
    State& in = internal::StateOf(state_);
    if (in.Unread().empty() && !in.AwaitByte()) [[unlikely]] {
      return in.TakeError();
    }
    return static_cast<uint8_t>(in.Deliver(in.Take(1))[0]);
  }
  // One UTF-8 character. A byte that starts none gives U+FFFD, of size 1.
  RuneResult ReadRune() const {
    State& in = internal::StateOf(state_);
    const std::string_view unread = in.Unread();
    if (unread.empty() || (unread[0] & 0x80) != 0) return RefillAndDecode();
    return {static_cast<char32_t>(unread[0]), in.DeliverRune(1)};
  }
  // Each puts back the last that was read, and only directly after that read.
  absl::Status UnreadByte() const;
  absl::Status UnreadRune() const;

  // Up to and including `delimiter`, however far that is. There is an error
  // exactly if the text does not end with it.
  StringResult ReadString(char delimiter) const;
  StringResult ReadBytes(char delimiter) const { return ReadString(delimiter); }
  // The same without a copy, but ErrBufferFull if the buffer fills first.
  ViewResult ReadSlice(char delimiter) const;
  // A line without its "\n" or "\r\n", or else an error. One that the buffer
  // cannot hold comes in parts, with `is_prefix` set in all but the last.
  LineResult ReadLine() const;

  // The next `n` bytes, left unread; or fewer, and the reason.
  ViewResult Peek(int64_t n) const;
  io::Result Discard(int64_t n) const;

  // Writes what is buffered, and then the rest of the source, as io::Copy does.
  io::Result WriteTo(const io::Writer& to) const;

  size_t Buffered() const { return internal::StateOf(state_).Unread().size(); }
  size_t Size() const { return internal::StateOf(state_).capacity; }

  // Drops what is buffered, and reads from `source` instead. A null handle
  // becomes a new Reader of the default size.
  void Reset(io::Reader source) const;

  explicit operator bool() const { return state_ != nullptr; }
  bool operator==(const Reader&) const = default;

  // io::Copy must not bypass the Read of a class that derives from this one.
  using WriteToOwner = Reader;

 private:
  friend Reader NewReaderSize(io::Reader source, int64_t size);

  using State = internal::BufferedReader;

  io::Result RefillAndRead(AnyBuffer buffer) const;
  RuneResult RefillAndDecode() const;

  mutable std::shared_ptr<State> state_;  // Reset may set it.
};

// The size is at least 16, and by default 4,096. A `source` that is a Reader
// with a buffer that large is returned itself.
[[nodiscard]] Reader NewReaderSize(io::Reader source, int64_t size);
[[nodiscard]] Reader NewReader(io::Reader source);

// As in Go, call Flush at the end: dropping a Writer writes nothing. After an
// error it accepts no more, and every write and Flush returns that error.
class Writer {
 public:
  Writer() = default;
  Writer(std::nullptr_t) {}  // NOLINT(google-explicit-constructor)

  io::Result Write(AnyBytes data) const {
    State& out = internal::StateOf(state_);
    if (out.err.ok() && out.TryAppend(data)) [[likely]]
      return {data.size()};
    return WriteInParts(data);
  }
  io::Result WriteString(AnyBytes data) const { return Write(data); }
  absl::Status WriteByte(uint8_t byte) const { return Write({&byte, 1}).err; }
  // As UTF-8. What is not a character is written as U+FFFD.
  io::Result WriteRune(char32_t rune) const;

  // Takes the rest of `from`. If the sink has a ReadFrom, that takes over once
  // the buffer is empty.
  io::Result ReadFrom(const io::Reader& from) const;

  absl::Status Flush() const;

  size_t Available() const { return Size() - Buffered(); }
  size_t Buffered() const { return internal::StateOf(state_).end; }
  size_t Size() const { return internal::StateOf(state_).capacity; }

  // Drops what is buffered and any error, and writes to `sink` instead. A null
  // handle becomes a new Writer of the default size.
  void Reset(io::Writer sink) const;

  explicit operator bool() const { return state_ != nullptr; }
  bool operator==(const Writer&) const = default;

  // io::Copy must not bypass the Write of a class that derives from this one.
  using ReadFromOwner = Writer;

 private:
  friend Writer NewWriterSize(io::Writer sink, int64_t size);

  // The queue never grows, and `begin` is 0 between calls.
  struct State : internal::ByteQueue {
    io::Writer sink;
    absl::Status err;  // The first.
  };

  io::Result WriteInParts(std::string_view data) const;

  mutable std::shared_ptr<State> state_;  // Reset may set it.
};

// A size that is not positive is the default, 4,096. A `sink` that is a Writer
// with a buffer that large is returned itself.
[[nodiscard]] Writer NewWriterSize(io::Writer sink, int64_t size);
[[nodiscard]] Writer NewWriter(io::Writer sink);

// What a SplitFunc found: nothing, a view of its input, or a string that it
// made, which the token then owns.
class Token {
 public:
  Token() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  Token(std::nullopt_t) {}
  Token(std::nullptr_t) {}
  Token(std::string_view view)
      : data_(view.data() != nullptr ? view.data() : ""), size_(view.size()) {}
  template <std::same_as<absl::string_view> View>
  Token(View view) : Token(std::string_view(view.data(), view.size())) {}
  Token(std::string text)
      : text_(std::make_shared<std::string>(std::move(text))) {
    data_ = text_->data();
    size_ = text_->size();
  }
  Token(const char* text) : Token(std::string(text)) {}
  // NOLINTEND(google-explicit-constructor)

  explicit operator bool() const { return data_ != nullptr; }
  // Empty if there is no token.
  std::string_view operator*() const { return {*this ? data_ : "", size_}; }

 private:
  friend class Scanner;

  // Copying two words by one wide load stalls just after the stores that set
  // them. So this leaves a null owner alone, and the pointer and the size are
  // not side by side.
  void TakeFrom(Token& other) {
    if (text_ != nullptr || other.text_ != nullptr) text_.swap(other.text_);
    data_ = other.data_;
    size_ = other.size_;
  }

  const char* data_ = nullptr;  // Null if there is no token.
  std::shared_ptr<const std::string> text_;
  size_t size_ = 0;
};

struct [[nodiscard]] SplitResult {
  size_t advance = 0;  // How much of the input is used up.
  Token token = {};
  absl::Status err = {};
};

// Finds the first token of `data`, or returns `{}` to see more. `data` is empty
// only if `at_eof`, which says that no more will come.
using SplitFunc =
    std::function<SplitResult(std::string_view data, bool at_eof)>;

// Lines without their "\n" or "\r\n", empty ones too. The last needs no end.
SplitResult ScanLines(std::string_view data, bool at_eof);
// What lies between Unicode's spaces.
SplitResult ScanWords(std::string_view data, bool at_eof);
// UTF-8 characters. A byte that starts none gives U+FFFD.
SplitResult ScanRunes(std::string_view data, bool at_eof);
SplitResult ScanBytes(std::string_view data, bool at_eof);

inline constexpr size_t MaxScanTokenSize = 64 << 10;

class Scanner {
 public:
  Scanner() = default;
  Scanner(std::nullptr_t) {}  // NOLINT(google-explicit-constructor)

  // Finds the next token. Once it has returned false it always does: see Err.
  // A read that fails ends the input, so what came before it is still scanned.
  bool Scan() const {
    Current& current = internal::StateOf(state_);
    return current.scan(current);
  }

  std::string Text() const { return std::string(Bytes()); }
  std::string_view Bytes() const { return *internal::StateOf(state_).token; }

  // Why scanning stopped; OK for the end of the input.
  absl::Status Err() const;

  // These panic after the first Scan. The default is ScanLines.
  void Split(SplitFunc split) const;
  // The buffer starts at `initial` bytes and grows to `max`, by default
  // MaxScanTokenSize. A token that does not fit, with its end, is ErrTooLong.
  void Buffer(size_t initial, size_t max) const;
  void Buffer(size_t max) const { Buffer(0, max); }

  explicit operator bool() const { return state_ != nullptr; }
  bool operator==(const Scanner&) const = default;

 private:
  friend Scanner NewScanner(io::Reader source);

  // The part of a State that the inline methods use.
  struct Current {
    bool (*scan)(Current& self) = nullptr;
    Token token;
  };
  struct State;

  State& state() const;

  std::shared_ptr<Current> state_;
};

[[nodiscard]] Scanner NewScanner(io::Reader source);

}  // namespace gort::bufio

#endif  // GORT_IO_BUFIO_H_
