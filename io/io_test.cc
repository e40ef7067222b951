#include "gort/io/io.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/io/bufio.h"
#include "gort/sync/sync.h"
#include "gort/testing/explore.h"
#include "gort/testing/support/helpers.h"
#include "gort/testing/synctest.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using Strings = std::vector<std::string>;

constexpr internal::StatusConstant kBroken = {absl::StatusCode::kAborted,
                                              "broken", "test.Broken"};
constexpr char kNil[] =
    "runtime error: invalid memory address or nil pointer dereference";

// Gives `text` in pieces of seeded sizes, some empty, and then `end`: with the
// last piece or after it.
struct Choppy {
  io::Result Read(std::span<char> buffer) {
    const size_t n =
        text.copy(buffer.data(), std::min<size_t>(buffer.size(), random() % 9));
    text.erase(0, n);
    if (text.empty() && (n == 0 || random() % 2 == 0)) return {n, end};
    return {n};
  }

  std::string text;
  absl::Status end;
  std::minstd_rand random;
};

// Takes `room` bytes, and then returns `full`, which may be OK.
struct Cramped {
  io::Result Write(std::string_view data) {
    const size_t n = std::min(data.size(), room - text.size());
    text.append(data.substr(0, n));
    return {n, n < data.size() ? full : absl::OkStatus()};
  }

  size_t room;
  absl::Status full = {};
  std::string text = {};
};

// Answers every call alike.
struct Fixed {
  io::Result Read(std::span<char> buffer) const {
    std::fill(buffer.begin(), buffer.end(), 'x');
    return {whole ? buffer.size() : n};
  }
  io::Result Write(std::string_view) const { return {n}; }

  size_t n = 0;
  bool whole = false;
};

// Calls `check` with a source that ends or fails at each offset of `text`, in
// several splits.
void AtEveryOffset(const std::string& text,
                   const std::function<void(const Choppy&)>& check) {
  for (size_t offset = 0; offset <= text.size(); ++offset) {
    for (unsigned seed = 1; seed <= 6; ++seed) {
      SCOPED_TRACE(::testing::Message()
                   << "offset " << offset << " seed " << seed);
      check({text.substr(0, offset), seed % 2 == 0 ? kBroken : io::Eof,
             std::minstd_rand(seed * 7919 + offset)});
      if (::testing::Test::HasFailure()) return;
    }
  }
}

absl::Status FailureOf(const Choppy& source) {
  return source.end == io::Eof ? absl::OkStatus() : source.end;
}

std::string Describe(const io::Result& result) {
  return std::to_string(result.n) + " " + std::string(result.err.message());
}

Strings Tokens(const bufio::Scanner& scanner) {
  Strings tokens;
  while (scanner.Scan()) tokens.push_back(scanner.Text());
  EXPECT_FALSE(scanner.Scan());
  return tokens;
}

const std::string kText =
    "one\r\n\n\r\ntwo words\n\ra line that is longer than sixteen\r\r\n"
    "fifteen letters\r\nlast";

static_assert(std::is_convertible_v<io::ReadWriteCloser, io::Reader>);
static_assert(!std::is_convertible_v<io::Reader, io::ReadCloser>);
static_assert(!std::is_convertible_v<Choppy, io::Writer>);

TEST(Handle, OwnsSharesOrBorrows) {
  Cramped local{9};
  const auto shared = std::make_shared<Cramped>(Cramped{9});
  const io::Writer owner = Cramped{9};
  const io::Writer unique = std::make_unique<Cramped>(Cramped{9});
  const io::Buffer buffer;
  EXPECT_EQ(Describe(io::MultiWriter(std::ref(local), shared, owner, unique,
                                     buffer, io::Discard)
                         .Write("abc")),
            "3 ");
  EXPECT_EQ(local.text + shared->text + owner.As<Cramped>()->text +
                unique.As<Cramped>()->text + buffer.String(),
            "abcabcabcabcabc");
  EXPECT_EQ(owner.As<io::Buffer>(), nullptr);
  EXPECT_TRUE(io::Writer(std::shared_ptr<Cramped>()) == nullptr);
  EXPECT_TRUE(io::NopCloser(buffer).Close().ok());
  EXPECT_EQ(PanicOf([] { return io::Reader().Read({}); }), kNil);
  EXPECT_EQ(PanicOf([] { return io::PipeWriter().Close(); }), kNil);
  EXPECT_EQ(PanicOf([] { return bufio::Scanner().Scan(); }), kNil);
}

TEST(Handle, ComparesAsAnInterfaceDoes) {
  const io::Buffer buffer;
  Cramped local{9};
  const auto same = [](const io::Writer& a, const io::Writer& b) {
    return std::pair(a == b, internal::MayBeSameStream(a, b));
  };
  constexpr std::pair kYes(true, true), kNo(false, false), kMaybe(false, true);
  EXPECT_EQ(same(buffer, io::ReadWriter(buffer)), kYes);
  EXPECT_EQ(same(std::ref(local), std::ref(local)), kYes);
  EXPECT_EQ(same(nullptr, nullptr), kYes);
  EXPECT_EQ(same(buffer, io::Buffer()), kNo);
  EXPECT_EQ(same(buffer, nullptr), kNo);
  EXPECT_EQ(same(buffer, io::Discard), kNo);
  EXPECT_EQ(same(Cramped{9}, Cramped{9}), kNo);
  EXPECT_EQ(same(Fixed{}, Fixed{}), kMaybe);
}

TEST(Handle, AnImpossibleCountIsAnError) {
  EXPECT_EQ(io::ReadAll(Fixed{1 << 20}).status().message(),
            "invalid read result");
  EXPECT_EQ(Describe(io::Copy(Fixed{4}, io::NewStringReader("abc"))),
            "0 invalid write result");
  const auto scanner = bufio::NewScanner(Fixed{1 << 20});
  EXPECT_FALSE(scanner.Scan());
  EXPECT_EQ(scanner.Err(), bufio::ErrBadReadCount);

  struct AtTheEnd {
    static io::Result Read(std::span<char>) { return {1 << 20, io::Eof}; }
  };
  const auto ended = bufio::NewScanner(AtTheEnd());
  EXPECT_FALSE(ended.Scan());
  EXPECT_EQ(ended.Err(), bufio::ErrBadReadCount);
  EXPECT_FALSE(io::ReadAll(AtTheEnd()).ok());
}

static_assert(!std::is_convertible_v<std::vector<uint8_t>, AnyBuffer>);
static_assert(!std::is_convertible_v<const std::vector<uint8_t>&, AnyBuffer>);
static_assert(!std::is_convertible_v<std::vector<int>&, AnyBytes>);
static_assert(!std::is_convertible_v<std::vector<uint8_t>&, AnyText>);

TEST(Io, TakesAnyTextAndAnyBytes) {
  const absl::Status err = errors::New("ab");
  std::vector<uint8_t> vector = {'c', 0};
  std::array<std::byte, 2> array = {std::byte{'d'}, std::byte{255}};
  const io::Buffer buffer(err.message());
  buffer.WriteString(err.message());
  EXPECT_EQ(io::WriteString(buffer, vector).n, 2u);
  EXPECT_EQ(io::Writer(buffer).Write(array).n, 2u);
  EXPECT_EQ(buffer.Write({vector.data(), 1}).n, 1u);
  EXPECT_EQ(buffer.Write("e").n, 1u);
  EXPECT_EQ(buffer.String(), std::string("ababc\0d\xFF"
                                         "ce",
                                         10));

  EXPECT_EQ(io::ReadFull(buffer, vector).n, 2u);
  EXPECT_EQ(buffer.Read(std::span(array)).n, 2u);
  EXPECT_EQ(buffer.Read({vector.data() + 1, 1}).n, 1u);
  EXPECT_EQ(*io::ReadAll(io::MultiReader(io::NewStringReader(vector),
                                         io::NewStringReader(array),
                                         io::NewStringReader(err.message()))),
            "acabab");
}

// Says in `log` which of its methods were called.
struct Direct {
  io::Result Read(std::span<char>) const { return Note("Read ", io::Eof); }
  io::Result Write(std::string_view) const { return Note("Write "); }
  io::Result WriteTo(const io::Writer&) const { return Note("WriteTo "); }
  io::Result ReadFrom(const io::Reader&) const { return Note("ReadFrom "); }

  io::Result Note(const char* method, const absl::Status& err = {}) const {
    log.WriteString(method);
    return {1, err};
  }

  io::Buffer log;
};

TEST(Copy, PrefersWriteToAndThenReadFrom) {
  const Direct direct;
  const io::ReadWriter erased = direct;
  const auto calls = [&](const io::Writer& to, const io::Reader& from) {
    EXPECT_EQ(Describe(io::Copy(to, from)), "1 ");
    return std::string(direct.log.Next(100));
  };
  EXPECT_EQ(calls(erased, erased), "WriteTo ");
  EXPECT_EQ(calls(erased, Fixed{1}), "ReadFrom ");
  EXPECT_EQ(calls(io::Discard, io::NopCloser(erased)), "WriteTo ");
  EXPECT_EQ(calls(io::Discard, io::MultiReader(erased)), "WriteTo ");
  EXPECT_EQ(calls(io::Discard, io::LimitReader(erased, 5)), "Read ");
  EXPECT_EQ(calls(io::Discard, bufio::NewReader(erased)), "WriteTo ");
  EXPECT_EQ(calls(bufio::NewWriter(erased), Fixed{1}), "ReadFrom ");
}

TEST(Copy, DoesNotBypassTheMethodsOfADerivedClass) {
  struct Halving : io::Buffer {
    io::Result Read(std::span<char> buffer) const {
      const auto [n, err] = Buffer::Read(buffer);
      return {n / 2, err};
    }
    io::Result Write(std::string_view data) const {
      WriteString(data.substr(0, data.size() / 2));
      return {data.size()};
    }
  };
  const Halving from, to;
  from.WriteString("abcdefgh");
  EXPECT_EQ(Describe(io::Copy(to, from)), "4 ");
  EXPECT_EQ(to.String(), "ab");
}

TEST(Handle, ACallOutlivesItsHandle) {
  struct Dropping {
    io::Result Read(std::span<char> buffer) {
      *handle = nullptr;
      return {text.copy(buffer.data(), 1),
              ++calls == 2 ? io::Eof : absl::OkStatus()};
    }
    io::Reader* handle;
    std::string text = std::string(100, 'x');
    int calls = 0;
  };
  io::Reader reader = Dropping{&reader};
  char byte[1];
  EXPECT_EQ(Describe(reader.Read(byte)), "1 ");
  reader = Dropping{&reader};
  EXPECT_EQ(Describe(io::Copy(io::Discard, reader)), "2 ");
}

TEST(Copy, UsesTheCallersBuffer) {
  char room[3];
  Cramped sink{9};
  EXPECT_EQ(Describe(io::CopyBuffer(
                std::ref(sink),
                io::LimitReader(io::NewStringReader("abcde"), 9), room)),
            "5 ");
  EXPECT_EQ(sink.text + std::string(room, 3), "abcdedec");
  EXPECT_EQ(
      PanicOf([&] { return io::CopyBuffer(io::Discard, Fixed{}, {room, 0}); }),
      "empty buffer in CopyBuffer");
}

TEST(Copy, ThroughBufioSurvivesAnySplitAndAnErrorAnywhere) {
  AtEveryOffset(kText, [](const Choppy& source) {
    Cramped sink{kText.size()};
    const auto reader = bufio::NewReaderSize(Choppy(source), 16);
    const auto [n, err] = reader.WriteTo(std::ref(sink));
    EXPECT_EQ(sink.text, source.text);
    EXPECT_EQ(n, source.text.size());
    EXPECT_EQ(err, FailureOf(source));

    const io::Buffer buffer;
    const auto writer = bufio::NewWriterSize(buffer, 7);
    EXPECT_TRUE(writer.WriteByte('>').ok());
    EXPECT_EQ(writer.ReadFrom(Choppy(source)).err, FailureOf(source));
    EXPECT_TRUE(buffer.Len() + writer.Buffered() == 1 + source.text.size());
  });
}

std::string Describe(const absl::StatusOr<int64_t>& offset) {
  return offset.ok() ? std::to_string(*offset)
                     : std::string(offset.status().message());
}

TEST(SectionReader, IsAStreamOfItsOwn) {
  constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
  const auto text = io::NewStringReader("0123456789");
  const io::SectionReader section = io::NewSectionReader(text, 2, 5);
  const io::ReadSeeker erased = section;
  std::string room(3, '.');
  EXPECT_EQ(section.Size(), 5);
  EXPECT_EQ(Describe(section.ReadAt(room, 3)), "2 EOF");
  EXPECT_EQ(room, "56.");
  EXPECT_EQ(Describe(section.ReadAt(room, -1)), "0 EOF");
  EXPECT_EQ(Describe(erased.Seek(-4, io::SeekEnd)), "1");
  EXPECT_EQ(*io::ReadAll(section), "3456");
  EXPECT_EQ(Describe(erased.Seek(-6, io::SeekCurrent)), "Seek: invalid offset");
  EXPECT_EQ(Describe(erased.Seek(kMost, io::SeekEnd)), "Seek: invalid offset");
  EXPECT_EQ(Describe(erased.Seek(0, 3)), "Seek: invalid whence");
  EXPECT_EQ(*io::ReadAll(io::NewSectionReader(text, 7, kMost)), "789");
  EXPECT_EQ(Describe(text.Seek(-2, io::SeekEnd)), "8");
  EXPECT_EQ(*io::ReadAll(text), "89");

  auto reader = io::NewStringReader("abc");
  reader = io::LimitReader(reader, 2);
  EXPECT_EQ(*io::ReadAll(reader), "ab");
}

TEST(OffsetWriter, ShiftsEveryWrite) {
  struct Page {
    io::Result WriteAt(std::string_view data, int64_t offset) {
      text.replace(offset, data.size(), data);
      return {data.size()};
    }
    std::string text = "........";
  } page;
  const io::OffsetWriter writer = io::NewOffsetWriter(std::ref(page), 2);
  EXPECT_EQ(Describe(writer.Write("ab")), "2 ");
  EXPECT_EQ(Describe(io::WriterAt(writer).WriteAt("z", 5)), "1 ");
  EXPECT_EQ(Describe(writer.Seek(1, io::SeekCurrent)), "3");
  EXPECT_EQ(Describe(writer.Write("c")), "1 ");
  EXPECT_EQ(page.text, "..ab.c.z");
  EXPECT_EQ(Describe(writer.WriteAt("z", -1)), "0 Seek: invalid offset");
  EXPECT_EQ(Describe(writer.Seek(0, io::SeekEnd)), "Seek: invalid whence");
}

TEST(Io, ReadsSurviveAnySplitAndAnErrorAnywhere) {
  AtEveryOffset(kText, [](const Choppy& source) {
    const std::string& text = source.text;
    const auto all = io::ReadAll(Choppy(source));
    EXPECT_EQ(all.status(), FailureOf(source));
    EXPECT_EQ(all.value_or(text), text);

    std::string block(20, '\0');
    const auto [n, err] = io::ReadFull(Choppy(source), block);
    EXPECT_EQ(block.substr(0, n), text.substr(0, 20));
    absl::Status short_by = text.size() >= 20 ? absl::OkStatus() : source.end;
    EXPECT_EQ(err,
              short_by == io::Eof && n > 0 ? io::ErrUnexpectedEof : short_by);

    const io::Buffer head, tail, seen;
    const io::Reader tee = io::TeeReader(Choppy(source), seen);
    EXPECT_EQ(io::CopyN(head, tee, 20).err, short_by);
    EXPECT_EQ(seen.String(), text.substr(0, 20));
    const io::Result rest =
        io::Copy(tail, io::MultiReader(tee, io::NewStringReader("!")));
    EXPECT_EQ(rest.err, FailureOf(source));
    EXPECT_EQ(rest.n, tail.Len());
    EXPECT_EQ(head.String() + tail.String(), text + (rest.err.ok() ? "!" : ""));
  });
}

TEST(Io, WritesCountExactlyWhereverTheyFail) {
  AtEveryOffset(kText, [](const Choppy& source) {
    const size_t room = source.text.size();
    absl::Status expected = FailureOf(source);
    expected.Update(io::ErrShortWrite);
    if (room == kText.size()) expected = absl::OkStatus();
    const Choppy whole = {kText, io::Eof, source.random};

    Cramped direct{room, FailureOf(source)};
    const auto [n, err] = io::Copy(std::ref(direct), Choppy(whole));
    EXPECT_EQ(n, room);
    EXPECT_EQ(err, expected);
    EXPECT_EQ(direct.text, source.text);

    Cramped sink{room, FailureOf(source)};
    const auto writer = bufio::NewWriterSize(std::ref(sink), 5);
    const size_t accepted = io::Copy(writer, Choppy(whole)).n;
    EXPECT_EQ(writer.Flush(), expected);
    EXPECT_EQ(sink.text, source.text);
    EXPECT_EQ(accepted, room + writer.Buffered());
    EXPECT_EQ(writer.WriteByte('x'), expected);
  });
}

TEST(Io, EdgeCases) {
  char byte[1];
  EXPECT_EQ(io::ReadAtLeast(Fixed{1}, byte, 2).err, io::ErrShortBuffer);
  EXPECT_EQ(Describe(io::CopyN(io::Discard, Fixed{1}, -1)), "0 ");
  EXPECT_EQ(Describe(io::LimitReader(Fixed{1}, -1).Read(byte)), "0 EOF");
  EXPECT_EQ(Describe(io::MultiReader().Read(byte)), "0 EOF");
  EXPECT_EQ(Describe(io::TeeReader(Fixed{1}, Cramped{0, kBroken}).Read(byte)),
            "0 broken");
  const absl::Status wrapped = errors::Wrap(io::Eof, "frame");
  EXPECT_EQ(io::ReadAll(Choppy{"", wrapped, {}}).status(), wrapped);
}

TEST(Io, PushingBackInALoopBuildsNoChain) {
  io::Reader reader = io::NewStringReader("ab");
  for (int i = 0; i < 30'000; ++i) {
    char byte[1];
    ASSERT_TRUE(io::ReadFull(reader, byte).err.ok());
    reader = io::MultiReader(io::NewStringReader({byte, 1}), reader);
  }
  EXPECT_EQ(*io::ReadAll(reader), "ab");
}

TEST(MultiReader, DiesUnreadWithoutRecursion) {
  WithStack(64 << 10, [] {
    io::Reader reader = io::MultiReader();
    const auto source = std::make_shared<Fixed>();
    for (int i = 0; i < 30'000; ++i) reader = io::MultiReader(source, reader);
    reader = nullptr;
    EXPECT_EQ(source.use_count(), 1);
  });
}

TEST(MultiReader, AppendingInALoopCostsNoStack) {
  WithStack(64 << 10, [] {
    for (const bool keep_each : {false, true}) {
      const size_t rounds = keep_each ? 1'000 : 200'000;
      std::vector<io::Reader> kept;
      io::Reader all = io::MultiReader(), unread = all;
      std::string expected;
      for (size_t i = 0; i < rounds; ++i) {
        expected += static_cast<char>('a' + i % 26);
        all = io::MultiReader(all, io::NewStringReader({expected.back()}));
        unread = io::MultiReader(unread, nullptr);
        if (keep_each) kept.push_back(all);
      }
      EXPECT_TRUE(*io::ReadAll(all) == expected);
    }
  });
}

TEST(MultiReader, OneThatWasReadThroughAnotherStaysAtItsEnd) {
  const io::Buffer source("a");
  const io::Reader inner = io::MultiReader(source, io::NewStringReader("b"));
  EXPECT_EQ(*io::ReadAll(io::MultiReader(inner)), "ab");
  ASSERT_TRUE(source.Write("late").err.ok());
  EXPECT_EQ(*io::ReadAll(inner), "");
}

TEST(Buffer, IsAQueue) {
  const io::Buffer buffer("abcdef");
  EXPECT_EQ(buffer.Next(4), "abcd");
  buffer.WriteString(buffer.Bytes());
  buffer.WriteByte(0xFF);
  EXPECT_EQ(buffer.String(), "efef\xFF");
  EXPECT_EQ(*buffer.ReadByte(), 'e');
  buffer.Truncate(2);
  EXPECT_EQ(buffer.String(), "fe");
  EXPECT_EQ(PanicOf([&] { buffer.Truncate(3); }),
            "bytes.Buffer: truncation out of range");
  buffer.Reset();
  EXPECT_EQ(buffer.ReadByte().status(), io::Eof);
  EXPECT_EQ(Describe(buffer.Read({})), "0 ");
}

TEST(Buffer, CopiesToAndFromItself) {
  const std::string text(100, 'x');
  const io::Buffer buffer("ab" + text), other;
  EXPECT_EQ(Describe(io::CopyN(buffer, buffer, 2)), "2 ");
  EXPECT_EQ(Describe(io::Copy(io::MultiWriter(buffer, buffer, other), buffer)),
            "102 ");
  EXPECT_EQ(other.String(), text + "ab");
  EXPECT_EQ(Describe(buffer.WriteTo(Cramped{202})), "202 short write");
  EXPECT_EQ(buffer.String(), "ab");
}

TEST(Pipe, ParksDurablyAndCloseReleasesBothEnds) {
  for (const bool close_reader : {false, true}) {
    synctest::Test([&] {
      const auto idle = io::Pipe(), busy = io::Pipe();
      std::string read, written;
      char bytes[2];
      Go([&] { read = Describe(idle.first.Read(bytes)); });
      Go([&] { written = Describe(busy.second.Write("abc")); });
      EXPECT_EQ(Describe(busy.first.Read(bytes)), "2 ");
      synctest::Wait();
      EXPECT_EQ(read + written, "");
      for (const auto& [reader, writer] : {idle, busy}) {
        EXPECT_TRUE((close_reader ? reader.CloseWithError(kBroken)
                                  : writer.CloseWithError(kBroken))
                        .ok());
        EXPECT_TRUE((close_reader ? reader.Close() : writer.Close()).ok());
      }
      synctest::Wait();
      const std::string closed = io::ErrClosedPipe.message;
      EXPECT_EQ(read, "0 " + (close_reader ? closed : "broken"));
      EXPECT_EQ(written, "2 " + (close_reader ? "broken" : closed));
    });
  }
}

TEST(Pipe, WritesAreWholeAndCountedHoweverCloseRaces) {
  const synctest::Report report = synctest::Explore({.runs = 200}, [] {
    const auto ends = io::Pipe();
    size_t a = 0, b = 0;
    sync::WaitGroup wg;
    wg.Go([&] { a = ends.second.Write("aaa").n; });
    wg.Go([&] { b = ends.second.Write("bbb").n; });
    wg.Go([&] { ends.second.Close().IgnoreError(); });
    std::string text;
    for (char byte[1]; ends.first.Read(byte).err.ok();) text += byte[0];
    wg.Wait();
    const std::string as(a, 'a'), bs(b, 'b');
    EXPECT_TRUE(text == as + bs || text == bs + as) << text;
  });
  EXPECT_FALSE(report.failed) << report.message;
}

TEST(Pipe, JoinsAPlainThreadAndAGoroutine) {
  const auto [reader, writer] = io::Pipe();
  const std::string text(100'000, 'x');
  Go([text, writer = writer] {
    writer.CloseWithError(writer.Write(text).err).IgnoreError();
  });
  EXPECT_EQ(*io::ReadAll(reader), text);
}

Strings LinesOf(const std::string& text) {
  Strings lines(1);
  for (const char c : text) {
    if (c == '\n') {
      lines.emplace_back();
    } else {
      lines.back() += c;
    }
  }
  if (lines.back().empty()) lines.pop_back();
  for (std::string& line : lines) {
    if (line.ends_with('\r')) line.pop_back();
  }
  return lines;
}

TEST(Scanner, FindsTheSameLinesInAnySplit) {
  AtEveryOffset(kText, [](const Choppy& source) {
    const auto scanner = bufio::NewScanner(Choppy(source));
    scanner.Buffer(1, 64);
    EXPECT_EQ(Tokens(scanner), LinesOf(source.text));
    EXPECT_EQ(scanner.Err(), FailureOf(source));
  });
}

TEST(Scanner, SplitsWordsRunesAndBytes) {
  const auto scan = [](const char* text, bufio::SplitFunc split, int seed) {
    const auto scanner =
        bufio::NewScanner(Choppy{text, io::Eof, std::minstd_rand(seed)});
    scanner.Split(std::move(split));
    return Tokens(scanner);
  };
  const std::string bad = "\uFFFD";
  for (int seed = 1; seed <= 20; ++seed) {
    EXPECT_EQ(scan(" a\t\u00E9\u00A0\u3000b\x85 \r\nc", bufio::ScanWords, seed),
              (Strings{"a", "\u00E9", "b\x85", "c"}));
    EXPECT_EQ(
        scan("\u20AC\U0001F600\xC0\x80\xED\xA0z\xE2\x82", bufio::ScanRunes,
             seed),
        (Strings{"\u20AC", "\U0001F600", bad, bad, bad, bad, "z", bad, bad}));
    EXPECT_EQ(scan("a\n", bufio::ScanBytes, seed), (Strings{"a", "\n"}));
  }
}

TEST(Scanner, RefusesALongTokenAfterReadingNoMoreThanItsLimit) {
  const io::Buffer seen;
  auto scanner = bufio::NewScanner(io::TeeReader(Fixed{.whole = true}, seen));
  EXPECT_EQ(Tokens(scanner), Strings{});
  EXPECT_EQ(scanner.Err(), bufio::ErrTooLong);
  EXPECT_EQ(seen.Len(), bufio::MaxScanTokenSize);

  scanner = bufio::NewScanner(io::NewStringReader("abc\nabcd\nz\n"));
  scanner.Buffer(4);
  EXPECT_EQ(Tokens(scanner), Strings{"abc"});
  EXPECT_EQ(scanner.Err(), bufio::ErrTooLong);
  EXPECT_EQ(PanicOf([&] { scanner.Buffer(9); }), "Buffer called after Scan");
  EXPECT_EQ(PanicOf([&] { scanner.Split({}); }), "Split called after Scan");
}

// Searching the token again after each read would take minutes.
TEST(Scanner, TakesALongTokenInSmallReads) {
  constexpr size_t kBytes = 1 << 20;
  struct Trickle {
    static io::Result Read(std::span<char> buffer) {
      buffer[0] = 'x';
      return {1};
    }
  };
  for (const auto split : {bufio::ScanLines, bufio::ScanWords}) {
    const auto scanner = bufio::NewScanner(io::MultiReader(
        io::LimitReader(Trickle(), kBytes / 8), io::NewStringReader("\nend")));
    scanner.Split(split);
    scanner.Buffer(kBytes);
    EXPECT_TRUE(Tokens(scanner) ==
                (Strings{std::string(kBytes / 8, 'x'), "end"}));
  }
}

TEST(Scanner, ChecksItsSplitFunc) {
  const auto outcome = [](const bufio::SplitResult& result) {
    const auto scanner = bufio::NewScanner(io::NewStringReader("abc"));
    scanner.Split([&](std::string_view, bool at_eof) {
      return at_eof ? result : bufio::SplitResult{};
    });
    std::string all;
    for (const std::string& token : Tokens(scanner)) all += token;
    return all + std::string(scanner.Err().message());
  };
  EXPECT_EQ(outcome({4}), bufio::ErrAdvanceTooFar.message);
  EXPECT_EQ(outcome({std::string::npos}), bufio::ErrNegativeAdvance.message);
  EXPECT_EQ(outcome({1, "lost", kBroken}), "broken");
  EXPECT_EQ(outcome({0, std::string(40, 'm'), bufio::ErrFinalToken}),
            std::string(40, 'm'));
  EXPECT_EQ(PanicOf([&] { return outcome({0, ""}); }),
            "bufio.Scan: too many empty tokens without progressing");
}

TEST(BufioReader, AnyMixOfCallsGivesEveryByteOnceAndThenTheError) {
  AtEveryOffset(kText + "\u20AC\U0001F600", [](const Choppy& source) {
    const auto reader = bufio::NewReaderSize(Choppy(source), 16);
    std::minstd_rand random = source.random;
    std::string got;
    absl::Status err;
    while (err.ok() || err == bufio::ErrBufferFull) {
      const std::string rest = source.text.substr(got.size());
      std::string block(random() % 20, '\0');
      const auto take = [&](size_t n, const absl::Status& status) {
        got += rest.substr(0, n);
        err = status;
        return rest.substr(0, n);
      };
      switch (random() % 6) {
        case 0: {
          const io::Result read = reader.Read(block);
          EXPECT_EQ(block.substr(0, read.n), take(read.n, read.err));
          break;
        }
        case 1: {
          const bufio::StringResult read = reader.ReadString('\n');
          EXPECT_EQ(read.text, take(read.text.size(), read.err));
          EXPECT_EQ(read.text.ends_with('\n'), err.ok());
          break;
        }
        case 2: {
          const bufio::ViewResult read = reader.ReadSlice('\n');
          EXPECT_EQ(read.text, take(read.text.size(), read.err));
          break;
        }
        case 3: {
          const bufio::ViewResult peeked = reader.Peek(block.size() % 17);
          EXPECT_EQ(peeked.text, rest.substr(0, block.size() % 17));
          const io::Result skipped = reader.Discard(block.size());
          take(skipped.n, skipped.err);
          break;
        }
        case 4: {
          const bufio::RuneResult read = reader.ReadRune();
          take(0, read.err);
          EXPECT_EQ(reader.UnreadRune().ok(), err.ok());
          EXPECT_EQ(reader.UnreadRune(), bufio::ErrInvalidUnreadRune);
          break;
        }
        default: {
          const auto byte = reader.ReadByte();
          take(0, byte.status());
          if (!byte.ok()) break;
          EXPECT_EQ(static_cast<char>(*byte), rest[0]);
          EXPECT_TRUE(reader.UnreadByte().ok());
        }
      }
    }
    EXPECT_EQ(got, source.text);
    EXPECT_EQ(err, source.end);
  });
}

TEST(BufioReader, ReadLineJoinsPartsAndDropsOnlyTheEnd) {
  for (unsigned seed = 1; seed <= 20; ++seed) {
    const auto reader = bufio::NewReaderSize(
        Choppy{kText, io::Eof, std::minstd_rand(seed)}, 16);
    Strings lines;
    for (bool continued = false;;) {
      const auto [line, is_prefix, err] = reader.ReadLine();
      if (!err.ok()) break;
      if (!continued) lines.emplace_back();
      lines.back() += line;
      continued = is_prefix;
    }
    EXPECT_EQ(lines, LinesOf(kText));
  }
}

TEST(Bufio, ResetMakesADefaultHandleUsable) {
  const io::Buffer buffer;
  bufio::Reader reader;
  bufio::Writer writer;
  reader.Reset(buffer);
  writer.Reset(buffer);
  EXPECT_EQ(reader.Size() + writer.Size(), 2 * 4096u);
  EXPECT_TRUE(writer.WriteString("a\nb").err.ok() && writer.Flush().ok());
  EXPECT_EQ(reader.ReadString('\n').text, "a\n");
}

TEST(Bufio, EdgeCases) {
  const auto reader = bufio::NewReader(Fixed{0});
  EXPECT_EQ(reader.ReadByte().status(), io::ErrNoProgress);
  EXPECT_EQ(reader.Peek(-1).err, bufio::ErrNegativeCount);
  EXPECT_EQ(reader.Discard(-1).err, bufio::ErrNegativeCount);
  EXPECT_TRUE(bufio::NewReader(reader) == reader);
  reader.Reset(io::NewStringReader("\u00E9"));
  reader.Reset(reader);
  EXPECT_EQ(reader.Peek(5000).err, bufio::ErrBufferFull);
  EXPECT_TRUE(reader.ReadRune().rune == U'\u00E9');

  const io::Buffer sink;
  const auto writer = bufio::NewWriter(sink);
  EXPECT_TRUE(bufio::NewWriter(writer) == writer);
  for (const char32_t rune : {0x7F, 0x7FF, 0x10FFFF, 0xD800, 0x110000}) {
    EXPECT_TRUE(writer.WriteRune(rune).err.ok());
  }
  EXPECT_EQ(sink.Len(), 0u);
  EXPECT_TRUE(writer.Flush().ok());
  EXPECT_EQ(sink.String(), "\x7F\u07FF\U0010FFFF\uFFFD\uFFFD");
}

}  // namespace
}  // namespace gort
