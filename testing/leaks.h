// Finding goroutines that outlive a test, as Go's goleak does.
//
// Calls that can wait: LeakCheck's destructor and Find.

#ifndef GORT_TESTING_LEAKS_H_
#define GORT_TESTING_LEAKS_H_

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace gort::synctest {

struct LeakOptions {
  // How long goroutines may stay blocked before they count as leaked. Those
  // that can run get 20 times as long. With none left, nothing waits.
  std::chrono::milliseconds grace = std::chrono::milliseconds(500);
  // A goroutine whose dump contains one of these, such as a function's name or
  // its own, is meant to stay.
  std::vector<std::string> ignore = {};
};

// Fails the current GoogleTest test, with their stacks, if goroutines that were
// started during its life are still there at its end.
//
//   TEST(PoolTest, StopEndsTheWorkers) {
//     const synctest::LeakCheck check;
//     Pool(/*workers=*/4).Stop();
//   }
//
// It sees the whole process, and does not end what it finds.
class LeakCheck {
 public:
  explicit LeakCheck(LeakOptions options = {},
                     const char* file = __builtin_FILE(),
                     int line = __builtin_LINE());
  LeakCheck(const LeakCheck&) = delete;
  LeakCheck& operator=(const LeakCheck&) = delete;
  ~LeakCheck();

  // Checks now, and fails no test. Returns the stacks of the goroutines that
  // have leaked, or an empty string. This check then overlooks those.
  [[nodiscard]] std::string Find();

 private:
  const LeakOptions options_;
  const char* const file_;
  const int line_;
  std::vector<int64_t> known_;  // Goroutine ids, sorted.
};

// Puts a LeakCheck around every test, fixture included. Call it once, before
// RUN_ALL_TESTS. It does not start the runtime.
void CheckEachTestForLeaks(LeakOptions options = {});

}  // namespace gort::synctest

#endif  // GORT_TESTING_LEAKS_H_
