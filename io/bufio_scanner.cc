#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "gort/io/bufio.h"
#include "gort/io/internal/read_ahead.h"
#include "gort/io/internal/utf8.h"
#include "gort/io/io.h"
#include "gort/panic.h"

namespace gort::bufio {

using ::gort::internal::StateOf;

struct Scanner::State : internal::ReadAhead {
  // Ends the scan. A failure to read stays the reason, if there was one.
  void Stop(absl::Status reason) {
    if (err.ok() || err == io::Eof) err = std::move(reason);
    stopped = true;
  }

  // Shows the unread bytes to `split`, which may set `token` or stop the scan.
  void TrySplit() {
    const bool at_eof = !err.ok();
    SplitResult result = split(Unread(), at_eof);
    if (result.err == ErrFinalToken) {
      token = std::move(result.token);
      stopped = true;
    } else if (!result.err.ok()) {
      Stop(std::move(result.err));
    } else if (result.advance > Unread().size()) {
      Stop(static_cast<int64_t>(result.advance) < 0 ? ErrNegativeAdvance
                                                    : ErrAdvanceTooFar);
    } else {
      Take(result.advance);
      token = std::move(result.token);
      stopped = at_eof && !token;
      idle_tokens =
          token && at_eof && result.advance == 0 ? idle_tokens + 1 : 0;
      if (idle_tokens > internal::kMaxIdleCalls) {
        throw Panic("bufio.Scan: too many empty tokens without progressing");
      }
    }
  }

  void ReadMore() {
    if (Full()) {
      if (bytes.size() >= max) return Stop(ErrTooLong);
      bytes.resize(std::min(max, bytes.empty() ? internal::kDefaultBufferBytes
                                               : 2 * bytes.size()));
    }
    if (end == bytes.size() || begin > bytes.size() / 2) Compact();
    ReadSome(1 + internal::kMaxIdleCalls);
    if (err == internal::kInvalidRead) err = ErrBadReadCount;
  }

  SplitFunc split = ScanLines;
  size_t max = MaxScanTokenSize;
  Token token;
  int idle_tokens = 0;  // Those in a row that took nothing, after the end.
  bool started = false;
  bool stopped = false;
};

Scanner NewScanner(io::Reader source) {
  Scanner scanner;
  scanner.state_ = std::make_shared<Scanner::State>();
  scanner.state_->source = std::move(source);
  return scanner;
}

bool Scanner::Scan() const {
  State& in = StateOf(state_);
  in.started = true;
  in.token = {};
  while (!in.stopped) {
    if (!in.Unread().empty() || !in.err.ok()) in.TrySplit();
    if (in.token) return true;
    if (!in.stopped) in.ReadMore();
  }
  return false;
}

std::string_view Scanner::Bytes() const { return *StateOf(state_).token; }

absl::Status Scanner::Err() const {
  const absl::Status& err = StateOf(state_).err;
  return err == io::Eof ? absl::OkStatus() : err;
}

void Scanner::Split(SplitFunc split) const {
  State& in = StateOf(state_);
  if (in.started) throw Panic("Split called after Scan");
  in.split = std::move(split);
}

void Scanner::Buffer(size_t initial, size_t max) const {
  State& in = StateOf(state_);
  if (in.started) throw Panic("Buffer called after Scan");
  in.bytes.resize(initial);
  in.max = max;
}

SplitResult ScanLines(std::string_view data, bool at_eof) {
  std::string_view line = data.substr(0, data.find('\n'));
  const bool has_end = line.size() < data.size();
  if (!has_end && (!at_eof || data.empty())) return {};
  const size_t advance = line.size() + (has_end ? 1 : 0);
  if (line.ends_with('\r')) line.remove_suffix(1);
  return {advance, line};
}

SplitResult ScanWords(std::string_view data, bool at_eof) {
  size_t start = 0;
  for (size_t at = 0; at < data.size();) {
    const internal::DecodedRune next = internal::DecodeRune(data.substr(at));
    const size_t after = at + next.size;
    if (internal::IsSpaceRune(next.rune)) {
      if (at > start) return {after, data.substr(start, at - start)};
      start = after;
    }
    at = after;
  }
  if (at_eof && start < data.size()) return {data.size(), data.substr(start)};
  return {start};
}

SplitResult ScanRunes(std::string_view data, bool at_eof) {
  const internal::DecodedRune next = internal::DecodeRune(data);
  if (data.empty() || (next.truncated && !at_eof)) return {};
  return {next.size, internal::EncodeRune(next.rune)};
}

SplitResult ScanBytes(std::string_view data, bool /*at_eof*/) {
  if (data.empty()) return {};
  return {1, data.substr(0, 1)};
}

}  // namespace gort::bufio
