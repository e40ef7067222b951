// Formatting that neither allocates nor locks, for reports that are made by
// sysmon, in signal handlers, or with no memory left.

#ifndef GORT_INTERNAL_BASE_PRINTER_H_
#define GORT_INTERNAL_BASE_PRINTER_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace gort::internal {

struct Hex {
  uintptr_t value;
};

// A user's text, in double quotes and on one line. It is also a JSON string:
// bytes that are not UTF-8 become U+FFFD.
struct Quoted {
  std::string_view text;
};

// A string that needs no heap. If it runs out of room, it ends in "...".
template <size_t kCapacity>
class BoundedText {
 public:
  BoundedText() = default;
  explicit BoundedText(std::string_view text) { *this << text; }

  BoundedText& operator<<(std::string_view part) {
    const size_t copied = part.copy(text_.data() + size_, kCapacity - size_);
    if (copied < part.size()) std::fill(text_.end() - 3, text_.end(), '.');
    size_ += static_cast<uint16_t>(copied);
    return *this;
  }
  std::string_view view() const { return {text_.data(), size_}; }

 private:
  std::array<char, kCapacity> text_ = {};
  uint16_t size_ = 0;
};

class Printer {
 public:
  using Sink = absl::FunctionRef<void(std::string_view)>;

  // `sink` must outlive the printer.
  explicit Printer(Sink sink) : sink_(sink) {}
  Printer(const Printer&) = delete;
  Printer& operator=(const Printer&) = delete;

  Printer& operator<<(std::string_view text);
  Printer& operator<<(int64_t number);
  Printer& operator<<(Hex number);
  Printer& operator<<(Quoted quoted);

  // Passes what is buffered to the sink. The destructor does not.
  void Flush();

 private:
  const Sink sink_;
  std::array<char, 1024> buffer_;
  size_t size_ = 0;
};

// Returns what `print` printed. This one allocates.
std::string PrintToString(absl::FunctionRef<void(Printer&)> print);

// `text`, with U+FFFD for each byte that is not UTF-8.
std::string ValidUtf8(std::string_view text);

// Writes all of `text`. It waits for room, and gives up on an error.
void WriteFully(int fd, std::string_view text);
void WriteToStderr(std::string_view text);

}  // namespace gort::internal

#endif  // GORT_INTERNAL_BASE_PRINTER_H_
