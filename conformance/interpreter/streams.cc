// The two pipes, io's functions and bufio.

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "gort/conformance/interpreter/step.h"
#include "gort/net/custom.h"

namespace gort::conformance {

std::string NextBytes(Step& s) {
  const std::string word = s.Word();
  std::string bytes;
  for (size_t i = 1; i < word.size(); i += 2) {
    bytes += static_cast<char>(std::stoi(word.substr(i, 2), nullptr, 16));
  }
  return bytes;
}

std::string Hex(std::string_view data) {
  return "x" + absl::BytesToHexString(std::string(data));
}

namespace {

std::string ShowBytes(std::string_view data, const absl::Status& err) {
  return Hex(data) + " " + ShowError(err);
}

template <typename Result>
std::string ShowText(const Result& result) {
  return ShowBytes(result.text, result.err);
}

std::string ShowCount(const io::Result& result) {
  return absl::StrCat(result.n, " ", ShowError(result.err));
}

std::string ReadFrom(Step& s, const io::Reader& reader) {
  std::string buffer(s.Int(), '\0');
  const auto [n, err] = reader.Read(buffer);
  return ShowBytes(buffer.substr(0, n), err);
}

std::string WriteTo(Step& s, const io::Writer& writer) {
  return ShowCount(writer.Write(NextBytes(s)));
}

std::string SetDeadline(Step& s) {
  const net::Conn& conn = s.Slot(&World::conns);
  const std::string kind = s.Word();
  const std::string when = s.Word();
  time::Time deadline;
  if (when == "past") deadline = s.world().origin - time::Second;
  if (when == "far") deadline = s.world().origin + 1000 * time::Hour;
  if (kind == "both") return ShowError(conn.SetDeadline(deadline));
  return ShowError(kind == "read" ? conn.SetReadDeadline(deadline)
                                  : conn.SetWriteDeadline(deadline));
}

void Feed(Step& s) {
  std::string data = NextBytes(s);
  s.world().source.chunks.emplace_back(std::move(data), s.Failure());
}

std::string Scan(Step& s) {
  const auto scanner = bufio::NewScanner(std::ref(s.world().source));
  scanner.Split(
      std::map<std::string, bufio::SplitFunc>{{"lines", bufio::ScanLines},
                                              {"words", bufio::ScanWords},
                                              {"runes", bufio::ScanRunes},
                                              {"bytes", bufio::ScanBytes}}
          .at(s.Word()));
  const int initial = s.Int();
  scanner.Buffer(initial, s.Int());
  std::string text;
  while (scanner.Scan()) text += Hex(scanner.Bytes()) + ",";
  return text + ShowError(scanner.Err());
}

std::string ReadFull(Step& s) {
  std::string buffer(s.Int(), '\0');
  const auto [n, err] = io::ReadFull(std::ref(s.world().source), buffer);
  return ShowBytes(buffer.substr(0, n), err);
}

std::string CopyN(Step& s) {
  const io::Buffer copied;
  const auto [n, err] = io::CopyN(copied, std::ref(s.world().source), s.Int());
  return ShowBytes(copied.Bytes(), err);
}

void LimitSink(Step& s) {
  s.world().sink.limit = s.Int();
  s.world().sink.err = s.Failure();
}

using In = const bufio::Reader&;
using Out = const bufio::Writer&;

Operation Reading(std::string (*read)(Step&, In)) {
  return [read](Step& s) {
    const std::string result = read(s, s.world().reader);
    return absl::StrCat(result, " ", s.world().reader.Buffered());
  };
}

Operation Writing(std::string (*write)(Step&, Out)) {
  return [write](Step& s) {
    World& world = s.world();
    world.sink.written.clear();
    const std::string result = write(s, world.writer);
    return absl::StrCat(result, " ", world.sink.written,
                        world.writer.Buffered());
  };
}

std::string ReadByte(Step&, In in) {
  const auto byte = in.ReadByte();
  return ShowCount({byte.value_or(0), byte.status()});
}

std::string ReadRune(Step&, In in) {
  const auto [rune, size, err] = in.ReadRune();
  return std::to_string(rune) + " " + ShowCount({size, err});
}

std::string ReadLine(Step&, In in) {
  const auto [line, is_prefix, err] = in.ReadLine();
  return ShowBool(is_prefix) + " " + ShowBytes(line, err);
}

std::string ResetWriter(Step& s, Out out) {
  out.Reset(std::ref(s.world().sink));
  return "ok";
}

std::string WriteReaderTo(Step&, In in) {
  const io::Buffer copied;
  // A MultiWriter hides the Buffer's ReadFrom.
  const absl::Status err = in.WriteTo(io::MultiWriter(copied)).err;
  return ShowBytes(copied.Bytes(), err);
}

std::string NewText(Step& s) {
  World& world = s.world();
  world.text = io::NewStringReader(NextBytes(s));
  const int offset = s.Int();
  world.section = io::NewSectionReader(world.text, offset, s.Int());
  world.offset_writer = io::NewOffsetWriter(std::ref(world.sink), offset);
  return std::to_string(world.section.Size());
}

template <typename Handle>
Handle NextReader(Step& s) {
  if (s.Word() == "text") return s.world().text;
  return s.world().section;
}

std::string ReadAt(Step& s) {
  const auto reader = NextReader<io::ReaderAt>(s);
  std::string buffer(s.Int(), '\0');
  const auto [n, err] = reader.ReadAt(buffer, s.Int());
  return ShowBytes(buffer.substr(0, n), err);
}

std::string Seek(Step& s) {
  const std::map<std::string, io::Seeker> seekers = {
      {"text", s.world().text},
      {"section", s.world().section},
      {"offset", s.world().offset_writer}};
  const io::Seeker& seeker = seekers.at(s.Word());
  const int offset = s.Int();
  const auto position = seeker.Seek(offset, s.Int());
  return absl::StrCat(position.value_or(0), " ", ShowError(position.status()));
}

std::string CopyToSink(Step& s, Out) {
  const auto reader = NextReader<io::Reader>(s);
  std::string buffer(s.Int(), '\0');
  return ShowCount(io::CopyBuffer(std::ref(s.world().sink), reader, buffer));
}

std::string WriteAt(Step& s, Out) {
  const std::string data = NextBytes(s);
  return ShowCount(s.world().offset_writer.WriteAt(data, s.Int()));
}

void SetText(Step& s) {
  io::Reader& slot = s.Slot(&World::readers);
  slot = io::NewStringReader(NextBytes(s));
}

void JoinReaders(Step& s) {
  io::Reader& slot = s.Slot(&World::readers);
  const io::Reader& first = s.Slot(&World::readers);
  slot = io::MultiReader(first, s.Slot(&World::readers));
}

std::string CopyReaders(Step& s) {
  const io::Buffer copied;
  const absl::Status err = io::Copy(copied, s.Slot(&World::readers)).err;
  return ShowBytes(copied.Bytes(), err);
}

}  // namespace

io::Result Source::Read(std::span<char> buffer) {
  if (chunks.empty()) return {0, io::Eof};
  auto& [data, err] = chunks.front();
  const size_t n = data.copy(buffer.data(), buffer.size());
  if (!data.erase(0, n).empty()) return {n};
  io::Result last = {n, err};
  chunks.pop_front();
  return last;
}

io::Result Sink::Write(std::string_view data) {
  if (limit > 0) data = data.substr(0, std::exchange(limit, 0));
  written += Hex(data) + ",";
  return {data.size(), std::exchange(err, absl::OkStatus())};
}

io::Result Sink::WriteAt(std::string_view data, int64_t offset) {
  absl::StrAppend(&written, offset, ":");
  return Write(data);
}

StreamObjects::StreamObjects() {
  std::tie(pipe_reader, pipe_writer) = io::Pipe();
  std::tie(conns[0], conns[1]) = net::Pipe();
}

Operations StreamOperations() {
  return {
      {"pipe_read", [](Step& s) { return ReadFrom(s, s.world().pipe_reader); }},
      {"pipe_write", [](Step& s) { return WriteTo(s, s.world().pipe_writer); }},
      {"pipe_close_reader",
       [](Step& s) {
         return ShowError(s.world().pipe_reader.CloseWithError(s.Failure()));
       }},
      {"pipe_close_writer",
       [](Step& s) {
         return ShowError(s.world().pipe_writer.CloseWithError(s.Failure()));
       }},
      {"conn_read", [](Step& s) { return ReadFrom(s, s.Slot(&World::conns)); }},
      {"conn_write", [](Step& s) { return WriteTo(s, s.Slot(&World::conns)); }},
      {"conn_close",
       [](Step& s) { return ShowError(s.Slot(&World::conns).Close()); }},
      {"conn_deadline", SetDeadline},

      {"feed", Feed},
      {"scan", Scan},
      {"read_full", ReadFull},
      {"copy_n", CopyN},

      {"reader_read", Reading([](Step& s, In in) { return ReadFrom(s, in); })},
      {"reader_peek",
       Reading([](Step& s, In in) { return ShowText(in.Peek(s.Int())); })},
      {"reader_discard",
       Reading([](Step& s, In in) { return ShowCount(in.Discard(s.Int())); })},
      {"reader_string",
       Reading([](Step&, In in) { return ShowText(in.ReadString('\n')); })},
      {"reader_slice",
       Reading([](Step&, In in) { return ShowText(in.ReadSlice('\n')); })},
      {"reader_unread_byte",
       Reading([](Step&, In in) { return ShowError(in.UnreadByte()); })},
      {"reader_unread_rune",
       Reading([](Step&, In in) { return ShowError(in.UnreadRune()); })},
      {"reader_write_to", Reading(WriteReaderTo)},
      {"reader_byte", Reading(ReadByte)},
      {"reader_rune", Reading(ReadRune)},
      {"reader_line", Reading(ReadLine)},

      {"sink_limit", LimitSink},
      {"writer_write",
       Writing([](Step& s, Out out) { return WriteTo(s, out); })},
      {"writer_rune", Writing([](Step& s, Out out) {
         return ShowCount(out.WriteRune(s.Int()));
       })},
      {"writer_flush",
       Writing([](Step&, Out out) { return ShowError(out.Flush()); })},
      {"writer_reset", Writing(ResetWriter)},
      {"writer_read_from", Writing([](Step& s, Out out) {
         return ShowCount(out.ReadFrom(std::ref(s.world().source)));
       })},

      {"text_new", NewText},
      {"seeker_read",
       [](Step& s) { return ReadFrom(s, NextReader<io::Reader>(s)); }},
      {"seeker_read_at", ReadAt},
      {"seeker_seek", Seek},
      {"seeker_copy", Writing(CopyToSink)},
      {"offset_write", Writing([](Step& s, Out) {
         return ShowCount(
             io::WriteString(s.world().offset_writer, NextBytes(s)));
       })},
      {"offset_write_at", Writing(WriteAt)},

      {"multi_text", SetText},
      {"multi_join", JoinReaders},
      {"multi_read",
       [](Step& s) { return ReadFrom(s, s.Slot(&World::readers)); }},
      {"multi_copy", CopyReaders},
  };
}

}  // namespace gort::conformance
