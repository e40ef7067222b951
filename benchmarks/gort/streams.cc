// The features that move bytes or report failure: errors, io, bufio and pipes.

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "gort/benchmarks/gort/workloads.h"
#include "gort/benchmarks/harness.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/io/bufio.h"
#include "gort/io/io.h"
#include "gort/net/custom.h"

namespace gort::benchmarks {
namespace {

// Each of 4 goroutines makes a step with `kPrepare`, and calls it for its part
// of `size`. Every call must return true.
template <auto kPrepare>
void Steps(int size) {
  Split(size, [](int count) {
    auto step = kPrepare();
    int passed = 0;
    for (int i = 0; i < count; ++i) passed += step();
    CheckEqual(passed, count);
  });
}

absl::Status Buried(const absl::Status& cause) {
  return errors::Wrap(errors::Wrap(errors::Wrap(cause, "read"), "load index"),
                      "start");
}

auto NewError() {
  return [] { return !errors::New("the queue is full").ok(); };
}

auto WrapError() {
  return [cause = errors::New("the queue is full")] {
    return !errors::Wrap(cause, "submit").ok();
  };
}

auto UnwrapError() {
  return [err = Buried(errors::New("the queue is full"))] {
    return !errors::Unwrap(err).ok();
  };
}

auto JoinErrors() {
  return [a = errors::New("no disk"), b = errors::New("no network"),
          c = errors::New("no time")] { return !errors::Join(a, b, c).ok(); };
}

auto IsSentinel() {
  const absl::Status cause = errors::New("the queue is full");
  return [cause, err = Buried(cause)] { return errors::Is(err, cause); };
}

auto IsNotEof() {
  return [err = Buried(errors::New("the queue is full"))] {
    return !errors::Is(err, io::Eof);
  };
}

auto FindErrno() {
  return [err = Buried(errors::FromErrno(EPIPE))] {
    return errors::Errno(err) == EPIPE;
  };
}

// 44 bytes, 42 characters and 8 words.
constexpr std::string_view kLine =
    "a na\u00EFve caf\u00E9 serves seven quick brown fox\n";

std::string Lines(size_t bytes) {
  std::string text;
  while (text.size() < bytes) text += kLine;
  text.resize(bytes);
  return text;
}

// Gives lines for ever, and has only Read.
class Endless {
 public:
  io::Result Read(std::span<char> buffer) {
    const size_t n = text_.copy(buffer.data(), buffer.size(), offset_);
    offset_ = (offset_ + n) % text_.size();
    return {n};
  }

 private:
  std::string text_ = Lines(1000 * kLine.size());
  size_t offset_ = 0;
};

// Has only Write. As in Go, it has a cache line to itself.
struct alignas(64) Counter {
  io::Result Write(std::string_view data) {
    bytes += data.size();
    return {data.size()};
  }

  size_t bytes = 0;
};

auto ReadAtTheEnd() {
  return [reader = io::Reader(io::NewStringReader(""))] {
    char buffer[24];
    return reader.Read(buffer).err == io::Eof;
  };
}

auto ReadThroughHandle() {
  return [reader = io::Reader(Endless())] {
    char buffer[40];
    return reader.Read(buffer).n == sizeof buffer;
  };
}

// The argument is not yet an io::Reader, as with a Conn.
auto ReadHeader() {
  return [reader = bufio::NewReader(Endless())] {
    char header[12];
    return io::ReadFull(reader, header).err.ok();
  };
}

template <size_t kBytes>
auto ReadAll() {
  return [reader = io::Reader(Endless())] {
    return io::ReadAll(io::LimitReader(reader, kBytes))->size() == kBytes;
  };
}

auto CopyText() {
  return [text = Lines(300), buffer = io::Buffer()] {
    buffer.Reset();
    return io::Copy(buffer, io::NewStringReader(text)).n == text.size();
  };
}

template <size_t kBytes>
auto CopyN() {
  return [from = io::Reader(Endless()), to = io::Writer(Counter())] {
    return io::CopyN(to, from, kBytes).n == kBytes;
  };
}

auto CopyToNewBuffer() {
  return [from = io::Reader(Endless())] {
    const io::Buffer buffer;
    return io::CopyN(buffer, from, 170'000).err.ok() && buffer.Len() == 170'000;
  };
}

auto ReadThreeParts() {
  return [text = Lines(70), to = io::Writer(Counter())] {
    return io::Copy(to, io::MultiReader(io::NewStringReader("head"),
                                        io::NewStringReader(text),
                                        io::NewStringReader("tail")))
               .n == 78;
  };
}

auto TeeToTwo() {
  return [reader =
              io::TeeReader(Endless(), io::MultiWriter(Counter(), Counter()))] {
    char buffer[200];
    return reader.Read(buffer).n == sizeof buffer;
  };
}

auto ReadSection() {
  return [section =
              io::NewSectionReader(io::NewStringReader(Lines(9000)), 50, 8000),
          offset = int64_t{0}]() mutable {
    char buffer[60];
    offset = (offset + 61) % 7000;
    return section.ReadAt(buffer, offset).n == sizeof buffer;
  };
}

auto QueueInBuffer() {
  return [buffer = io::Buffer(Lines(500))] {
    char line[kLine.size()];
    buffer.WriteString(kLine);
    return buffer.Read(line).n == sizeof line;
  };
}

auto ReadByte() {
  return [reader = bufio::NewReader(Endless())] {
    return reader.ReadByte().value_or(0) != 0;
  };
}

auto ReadRune() {
  return [reader = bufio::NewReader(Endless())] {
    const char32_t rune = reader.ReadRune().rune;
    return rune != 0 && rune < 0x100;
  };
}

auto ReadString() {
  return [reader = bufio::NewReader(Endless())] {
    return reader.ReadString('\n').text.size() == kLine.size();
  };
}

bufio::SplitResult ScanFields(std::string_view data, bool /*at_eof*/) {
  const size_t end = data.find(' ');
  if (end == std::string_view::npos) return {};
  return {end + 1, data.substr(0, end)};
}

template <auto kSplit>
auto Scan() {
  const bufio::Scanner scanner = bufio::NewScanner(Endless());
  scanner.Split(kSplit);
  return [scanner] { return scanner.Scan() && !scanner.Bytes().empty(); };
}

auto ScanShortText() {
  return [text = Lines(3 * kLine.size())] {
    const bufio::Scanner scanner = bufio::NewScanner(io::NewStringReader(text));
    int lines = 0;
    while (scanner.Scan()) ++lines;
    return lines == 3;
  };
}

auto WriteByte() {
  return [writer = bufio::NewWriter(Counter())] {
    return writer.WriteByte('x').ok();
  };
}

auto WriteString() {
  return [writer = bufio::NewWriter(Counter()), text = Lines(27)] {
    return writer.WriteString(text).err.ok();
  };
}

// Sends `size` writes of kBytes to a reader whose buffer holds 20,000.
template <auto kMakePipe, size_t kBytes>
void ThroughPipe(int size) {
  const auto [reader, writer] = kMakePipe();
  Go([size, writer = writer] {
    const std::string message = Lines(kBytes);
    for (int i = 0; i < size; ++i) CheckEqual(writer.Write(message).n, kBytes);
    writer.Close().IgnoreError();
  });
  std::string buffer(20'000, '\0');
  size_t total = 0;
  while (const size_t n = reader.Read(buffer).n) total += n;
  CheckEqual(total, size * kBytes);
}

}  // namespace

void AddStreams() {
  AddTimed("error-new", Steps<NewError>);
  AddTimed("error-wrap", Steps<WrapError>);
  AddTimed("error-unwrap", Steps<UnwrapError>);
  AddTimed("error-join", Steps<JoinErrors>);
  AddTimed("error-is", Steps<IsSentinel>);
  AddTimed("error-is-not", Steps<IsNotEof>);
  AddTimed("error-errno", Steps<FindErrno>);

  AddTimed("io-eof", Steps<ReadAtTheEnd>);
  AddTimed("io-read", Steps<ReadThroughHandle>);
  AddTimed("io-read-full", Steps<ReadHeader>);
  AddTimed("io-read-all-small", Steps<ReadAll<700>>);
  AddTimed("io-read-all-large", Steps<ReadAll<1'300'000>>);
  AddTimed("io-copy-text", Steps<CopyText>);
  AddTimed("io-copy-small", Steps<CopyN<450>>);
  AddTimed("io-copy-large", Steps<CopyN<900'000>>);
  AddTimed("io-copy-buffer", Steps<CopyToNewBuffer>);
  AddTimed("io-multi-reader", Steps<ReadThreeParts>);
  AddTimed("io-tee", Steps<TeeToTwo>);
  AddTimed("io-section", Steps<ReadSection>);
  AddTimed("io-buffer", Steps<QueueInBuffer>);

  AddTimed("bufio-read-byte", Steps<ReadByte>);
  AddTimed("bufio-read-rune", Steps<ReadRune>);
  AddTimed("bufio-read-string", Steps<ReadString>);
  AddTimed("bufio-scan-lines", Steps<Scan<bufio::ScanLines>>);
  AddTimed("bufio-scan-words", Steps<Scan<bufio::ScanWords>>);
  AddTimed("bufio-scan-own", Steps<Scan<ScanFields>>);
  AddTimed("bufio-scan-short", Steps<ScanShortText>);
  AddTimed("bufio-write-byte", Steps<WriteByte>);
  AddTimed("bufio-write-string", Steps<WriteString>);

  AddTimed("pipe-io-small", ThroughPipe<io::Pipe, 90>);
  AddTimed("pipe-io-large", ThroughPipe<io::Pipe, 50'000>);
  AddTimed("pipe-net-small", ThroughPipe<net::Pipe, 90>);
  AddTimed("pipe-net-large", ThroughPipe<net::Pipe, 50'000>);
}

}  // namespace gort::benchmarks
