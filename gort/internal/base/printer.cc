#include "gort/internal/base/printer.h"

#include <poll.h>
#include <unistd.h>

#include <charconv>

#include "gort/internal/base/os.h"
#include "gort/internal/base/utf8.h"

namespace gort::internal {
namespace {

using Digits = std::array<char, 20>;

template <typename Number>
std::string_view Format(Number number, int base, Digits& digits) {
  char* const first = digits.data();
  return {first, std::to_chars(first, first + digits.size(), number, base).ptr};
}

// Removes the first character of `text`, and returns its encoding, or that of
// U+FFFD for a byte that is not UTF-8.
std::string_view TakeCharacter(std::string_view& text) {
  const DecodedRune next = DecodeRune(text);
  const std::string_view taken = text.substr(0, next.size);
  text.remove_prefix(next.size);
  return next.rune == kReplacementRune ? "\xef\xbf\xbd" : taken;
}

}  // namespace

Printer& Printer::operator<<(std::string_view text) {
  while (!text.empty()) {
    if (size_ == buffer_.size()) Flush();
    const size_t copied = text.copy(&buffer_[size_], buffer_.size() - size_);
    size_ += copied;
    text.remove_prefix(copied);
  }
  return *this;
}

Printer& Printer::operator<<(int64_t number) {
  Digits digits;
  return *this << Format(number, 10, digits);
}

Printer& Printer::operator<<(Hex number) {
  Digits digits;
  return *this << "0x" << Format(number.value, 16, digits);
}

Printer& Printer::operator<<(Quoted quoted) {
  *this << "\"";
  while (!quoted.text.empty()) {
    const std::string_view character = TakeCharacter(quoted.text);
    const auto byte = static_cast<unsigned char>(character.front());
    if (byte == '"' || byte == '\\') {
      *this << "\\" << character;
    } else if (byte == '\n') {
      *this << "\\n";
    } else if (byte < ' ' || byte == 0x7f) {
      Digits digits;
      *this << (byte < 0x10 ? "\\u000" : "\\u00") << Format(byte, 16, digits);
    } else {
      *this << character;
    }
  }
  return *this << "\"";
}

void Printer::Flush() {
  if (size_ > 0) sink_({buffer_.data(), size_});
  size_ = 0;
}

std::string PrintToString(absl::FunctionRef<void(Printer&)> print) {
  std::string text;
  const auto append = [&](std::string_view part) { text += part; };
  Printer printer(append);
  print(printer);
  printer.Flush();
  return text;
}

std::string ValidUtf8(std::string_view text) {
  std::string valid;
  while (!text.empty()) valid += TakeCharacter(text);
  return valid;
}

void WriteFully(int fd, std::string_view text) {
  const ErrnoSaver saver;
  while (!text.empty()) {
    const ssize_t written = write(fd, text.data(), text.size());
    if (written > 0) {
      text.remove_prefix(static_cast<size_t>(written));
    } else if (written < 0 && errno == EAGAIN) {
      pollfd room = {.fd = fd, .events = POLLOUT, .revents = 0};
      poll(&room, 1, -1);
    } else if (written == 0 || errno != EINTR) {
      return;
    }
  }
}

void WriteToStderr(std::string_view text) { WriteFully(STDERR_FILENO, text); }

}  // namespace gort::internal
