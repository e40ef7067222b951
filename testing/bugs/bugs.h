// Small programs with a concurrency bug each, which Explore must find.

#ifndef GORT_TESTING_BUGS_BUGS_H_
#define GORT_TESTING_BUGS_BUGS_H_

#include <cstdint>
#include <span>
#include <string_view>

namespace gort_bugs {

struct Bug {
  std::string_view name;
  // With `fixed` it is the repaired twin, which is right under any schedule.
  void (*program)(bool fixed);
  // Part of the first line of the report.
  std::string_view headline;
  // If many bugs have that headline: another part, which only this one
  // explains.
  std::string_view evidence = {};
  enum Kind : uint8_t {
    kRepeatable,  // A replay gives the same report, word for word.
    kThreaded,    // A thread outside decides how far the goroutines get.
    kCrashes,     // The process dies, and `headline` is on standard error.
  } kind = kRepeatable;
};

std::span<const Bug> All();

}  // namespace gort_bugs

#endif  // GORT_TESTING_BUGS_BUGS_H_
