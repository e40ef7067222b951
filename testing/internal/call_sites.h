// Where in the program an operation was called. A run records only addresses;
// they are named when a report is written.

#ifndef GORT_TESTING_INTERNAL_CALL_SITES_H_
#define GORT_TESTING_INTERNAL_CALL_SITES_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace gort::internal {

using Site = uint32_t;
inline constexpr Site kNoSite = 0;

class CallSites {
 public:
  // Equal stacks get equal numbers. Allocates.
  Site Add(std::span<const uintptr_t> stack);

  // The innermost call that the program itself made: "file.cc:12", or without
  // debug information its function. Empty for `kNoSite`. Slow.
  std::string Name(Site site) const;

 private:
  std::map<std::vector<uintptr_t>, Site> numbers_;
  std::vector<std::vector<uintptr_t>> stacks_;  // That of site 1 comes first.
};

}  // namespace gort::internal

#endif  // GORT_TESTING_INTERNAL_CALL_SITES_H_
