#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "gort/internal/base/utf8.h"
#include "gort/io/bufio.h"
#include "gort/io/internal/read_ahead.h"
#include "gort/io/io.h"
#include "gort/panic.h"

namespace gort::bufio {
namespace {

// Unicode's White_Space property.
bool IsSpaceRune(char32_t rune) {
  if (rune < 0x80) return rune == ' ' || (rune >= '\t' && rune <= '\r');
  constexpr std::u32string_view kOthers =
      U"\x85\xA0\x1680\x2028\x2029\x202F\x205F\x3000";
  return (rune >= 0x2000 && rune <= 0x200A) ||
         kOthers.find(rune) != std::u32string_view::npos;
}

}  // namespace

struct Scanner::State : Current, internal::ReadAhead {
  using SplitPointer = SplitResult (*)(std::string_view data, bool at_eof);

  // Scan, compiled once for each SplitFunc of this file, so that the function
  // is inlined and its result stays in registers, and once for any other.
  template <SplitPointer kSplit>
  [[gnu::flatten]] static bool ScanWith(Current& self) {
    return static_cast<State&>(self).Scan(
        [](std::string_view data, bool at_eof) { return kSplit(data, at_eof); },
        kSplit);
  }
  static bool ScanWithOther(Current& self) {
    State& in = static_cast<State&>(self);
    return in.Scan(in.other_split, nullptr);
  }

  template <SplitPointer... kSplits>
  void Choose(SplitFunc split) {
    scan = ScanWithOther;
    if (const SplitPointer* const pointer = split.target<SplitPointer>()) {
      ((scan = *pointer == kSplits ? ScanWith<kSplits> : scan), ...);
    }
    other_split = std::move(split);
  }

  // `known` is the same function as `split`, or null.
  bool Scan(const auto& split, SplitPointer known) {
    started = true;
    while (!stopped) {
      const bool at_eof = !err.ok();
      if ((at_eof || !Unread().empty()) &&
          Accept(split(Unread(), at_eof), at_eof)) {
        return true;
      }
      if (!stopped) ReadUntilUseful(known);
    }
    token = {};
    return false;
  }

  // Acts on what a SplitFunc found, which may stop the scan. Returns whether
  // there is a token.
  bool Accept(SplitResult&& result, bool at_eof) {
    if (!result.err.ok()) [[unlikely]] {
      stopped = true;
      if (result.err != ErrFinalToken) return Fail(result.err);
    } else if (result.advance > Unread().size()) [[unlikely]] {
      return Fail(static_cast<int64_t>(result.advance) < 0 ? ErrNegativeAdvance
                                                           : ErrAdvanceTooFar);
    } else {
      begin += result.advance;
      if (at_eof) [[unlikely]]
        AfterTheEnd(bool{result.token}, result.advance);
    }
    token.TakeFrom(result.token);
    return bool{token};
  }

  [[gnu::noinline]] void AfterTheEnd(bool found, size_t advance) {
    stopped = !found;
    idle_tokens = found && advance == 0 ? idle_tokens + 1 : 0;
    if (idle_tokens > internal::kMaxIdleCalls) {
      throw Panic("bufio.Scan: too many empty tokens without progressing");
    }
  }

  // Ends the scan. A failure to read stays the reason, if there was one.
  [[gnu::noinline]] bool Fail(absl::Status reason) {
    if (err.ok() || err == io::Eof) err = std::move(reason);
    stopped = true;
    return false;
  }

  // Reads on while the new bytes cannot end a line or a word. Searching the
  // whole of a long token after each read would take quadratic time.
  [[gnu::noinline]] void ReadUntilUseful(SplitPointer known) {
    for (bool useful = false; !useful && !stopped && err.ok();) {
      const size_t seen = Unread().size();
      ReadMore();
      const std::string_view fresh = Unread().substr(seen);
      if (known == ScanLines) {
        useful = fresh.find('\n') != std::string_view::npos;
      } else {
        useful = known != ScanWords ||
                 !std::ranges::all_of(fresh, absl::ascii_isgraph);
      }
    }
  }

  void ReadMore() {
    if (Full()) {
      if (capacity >= max) {
        Fail(ErrTooLong);
        return;
      }
      Resize(std::min(
          max, capacity == 0 ? internal::kDefaultBufferBytes : 2 * capacity));
    }
    if (end == capacity || begin > capacity / 2) Compact();
    ReadSome(1 + internal::kMaxIdleCalls);
    if (err == internal::kInvalidRead) err = ErrBadReadCount;
  }

  SplitFunc other_split;
  size_t max = MaxScanTokenSize;
  int idle_tokens = 0;  // Those in a row that took nothing, after the end.
  bool started = false;
  bool stopped = false;
};

Scanner::State& Scanner::state() const {
  return static_cast<State&>(internal::StateOf(state_));
}

Scanner NewScanner(io::Reader source) {
  Scanner scanner;
  scanner.state_ = std::make_shared<Scanner::State>();
  scanner.state().scan = Scanner::State::ScanWith<ScanLines>;
  scanner.state().source = std::move(source);
  return scanner;
}

absl::Status Scanner::Err() const {
  const absl::Status& err = state().err;
  return err == io::Eof ? absl::OkStatus() : err;
}

void Scanner::Split(SplitFunc split) const {
  State& in = state();
  if (in.started) throw Panic("Split called after Scan");
  in.Choose<ScanLines, ScanWords, ScanRunes, ScanBytes>(std::move(split));
}

void Scanner::Buffer(size_t initial, size_t max) const {
  State& in = state();
  if (in.started) throw Panic("Buffer called after Scan");
  in.Resize(initial);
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
    if (absl::ascii_isgraph(data[at])) {  // Most bytes need no decoding.
      ++at;
      continue;
    }
    const internal::DecodedRune next = internal::DecodeRune(data.substr(at));
    const size_t after = at + next.size;
    if (IsSpaceRune(next.rune)) {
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
  if (next.rune == internal::kReplacementRune) {
    return {next.size, std::string_view("\xEF\xBF\xBD")};
  }
  return {next.size, data.substr(0, next.size)};
}

SplitResult ScanBytes(std::string_view data, bool /*at_eof*/) {
  if (data.empty()) return {};
  return {1, data.substr(0, 1)};
}

}  // namespace gort::bufio
