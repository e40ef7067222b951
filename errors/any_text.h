// The type of gort's text parameters. No call here can wait.

#ifndef GORT_ERRORS_ANY_TEXT_H_
#define GORT_ERRORS_ANY_TEXT_H_

#include <concepts>
#include <cstddef>
#include <iterator>
#include <string_view>
#include <utility>

#include "absl/strings/string_view.h"

namespace gort {

// A std::string_view that can also be made from an absl::string_view, such as
// `err.message()`, in builds of Abseil where that is a type of its own.
class AnyText : public std::string_view {
 public:
  constexpr AnyText() = default;
  constexpr AnyText(const char* data, size_t size)
      : std::string_view(data, size) {}
  template <std::contiguous_iterator Iterator>
  constexpr AnyText(Iterator first, Iterator last)
      : std::string_view(first, last) {}

  // NOLINTBEGIN(google-explicit-constructor)
  template <std::convertible_to<std::string_view> Text>
  constexpr AnyText(Text&& text)
      : std::string_view(
            static_cast<std::string_view>(std::forward<Text>(text))) {}
  template <std::same_as<absl::string_view> Text>
    requires(!std::convertible_to<Text, std::string_view>)
  constexpr AnyText(Text text) : std::string_view(text.data(), text.size()) {}
  // NOLINTEND(google-explicit-constructor)
};

}  // namespace gort

#endif  // GORT_ERRORS_ANY_TEXT_H_
