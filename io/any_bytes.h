// The types of gort's byte parameters. No call here can wait.
//
//   std::vector<uint8_t> frame(size);
//   io::ReadFull(conn, frame);  // As an AnyBuffer.
//   conn.Write(frame);          // As an AnyBytes.

#ifndef GORT_IO_ANY_BYTES_H_
#define GORT_IO_ANY_BYTES_H_

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <ranges>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "gort/errors/any_text.h"

namespace gort::internal {

template <typename T>
concept ByteType = std::same_as<T, char> || std::same_as<T, uint8_t> ||
                   std::same_as<T, std::byte>;

template <typename Range>
concept ByteRange =
    std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
    ByteType<std::ranges::range_value_t<Range>>;

template <typename Iterator>
concept ByteIterator =
    std::contiguous_iterator<Iterator> && ByteType<std::iter_value_t<Iterator>>;

// A temporary container is left out: what was read into it would be lost.
template <typename Range>
concept WritableByteRange =
    ByteRange<Range> && std::ranges::borrowed_range<Range> &&
    std::ranges::output_range<Range, std::ranges::range_value_t<Range>>;

}  // namespace gort::internal

namespace gort {

// Bytes to write: any text, or a contiguous range of char, uint8_t or
// std::byte. An array of char is text, and so ends at its first zero.
class AnyBytes : public std::string_view {
 public:
  constexpr AnyBytes() = default;
  constexpr AnyBytes(const char* data, size_t size)
      : std::string_view(data, size) {}
  // `end` is an iterator or a count.
  template <internal::ByteIterator Iterator, typename End>
  AnyBytes(Iterator first, End end) : AnyBytes(std::span(first, end)) {}

  // NOLINTBEGIN(google-explicit-constructor)
  template <std::convertible_to<AnyText> Text>
  constexpr AnyBytes(Text&& text)
      : std::string_view(ViewOf(std::forward<Text>(text))) {}
  template <internal::ByteRange Range>
    requires(!std::convertible_to<Range, AnyText>)
  AnyBytes(Range&& bytes)
      : std::string_view(
            reinterpret_cast<const char*>(std::ranges::data(bytes)),
            std::ranges::size(bytes)) {}
  // NOLINTEND(google-explicit-constructor)

 private:
  static constexpr std::string_view ViewOf(AnyText text) {
    return {text.data(), text.size()};
  }
};

// Room to read into: a contiguous range of char, uint8_t or std::byte.
class AnyBuffer : public std::span<char> {
 public:
  constexpr AnyBuffer() = default;
  // `end` is an iterator or a count.
  template <internal::ByteIterator Iterator, typename End>
  AnyBuffer(Iterator first, End end) : AnyBuffer(std::span(first, end)) {}

  // NOLINTBEGIN(google-explicit-constructor)
  template <std::convertible_to<std::span<char>> Room>
  constexpr AnyBuffer(Room&& room)
      : std::span<char>(
            static_cast<std::span<char>>(std::forward<Room>(room))) {}
  template <internal::WritableByteRange Range>
    requires(!std::convertible_to<Range, std::span<char>>)
  AnyBuffer(Range&& room)
      : std::span<char>(reinterpret_cast<char*>(std::ranges::data(room)),
                        std::ranges::size(room)) {}
  // NOLINTEND(google-explicit-constructor)
};

}  // namespace gort

#endif  // GORT_IO_ANY_BYTES_H_
