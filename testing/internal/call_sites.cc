#include "gort/testing/internal/call_sites.h"

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "gort/internal/report/traceback.h"

namespace gort::internal {
namespace {

bool IsLibrary(std::string_view function) {
  return function == "?" || function.starts_with("std::") ||
         function.starts_with("absl::") || function.starts_with("gort::") ||
         function.starts_with("gort_") || function.starts_with('_');
}

// Of a library's functions, only a template can have the program's code
// inlined.
bool MayBeInProgram(uintptr_t pc) {
  bool may = false;
  // The last frame is the function that has the others inlined.
  NameFrames({&pc, 1}, /*created_by=*/0, /*verbose=*/true,
             [&](const Frame& frame) {
               may = !IsLibrary(frame.function) ||
                     frame.function.find('<') != std::string_view::npos;
             });
  return may;
}

std::string PlaceOf(const Frame& frame) {
  if (frame.line == 0) return std::string(frame.function);
  return absl::StrCat(std::string(frame.file.substr(frame.file.rfind('/') + 1)),
                      ":", frame.line);
}

}  // namespace

Site CallSites::Add(std::span<const uintptr_t> stack) {
  const auto [known, is_new] = numbers_.try_emplace(
      {stack.begin(), stack.end()}, static_cast<Site>(stacks_.size() + 1));
  if (is_new) stacks_.push_back(known->first);
  return known->second;
}

std::string CallSites::Name(Site site) const {
  std::string name;
  if (site == kNoSite) return name;
  for (const uintptr_t pc : stacks_[site - 1]) {
    if (!MayBeInProgram(pc)) continue;
    NameFrame(pc, [&](const Frame& frame) {
      if (!IsLibrary(frame.function)) name = PlaceOf(frame);
    });
    if (!name.empty()) break;
  }
  return name;
}

}  // namespace gort::internal
