#include "gort/testing/bugs/bugs.h"

#include <cstddef>
#include <string>

#include "gort/internal/base/race.h"
#include "gort/testing/testing.h"
#include "gtest/gtest.h"

namespace gort::bugs {
namespace {

using synctest::Explore;
using synctest::Report;

class BugTest : public testing::TestWithParam<size_t> {
 protected:
  const Bug& bug_ = All()[GetParam()];
};

TEST_P(BugTest, IsFoundAndReplayed) {
  const auto buggy = [&] { bug_.program(/*fixed=*/false); };
  const Report found = Explore({.runs = 1000}, buggy);
  ASSERT_TRUE(found.failed);
  EXPECT_LT(found.message.find(bug_.symptom), found.message.find('\n'))
      << found.message;
  EXPECT_EQ(Explore({.runs = 1, .seed = found.seed}, buggy).message,
            found.message);
}

TEST_P(BugTest, TwinPasses) {
  // TSan takes a millisecond to make each goroutine.
  const Report report = Explore({.runs = internal::kRaceDetector ? 30 : 1000},
                                [&] { bug_.program(/*fixed=*/true); });
  EXPECT_FALSE(report.failed) << report.message;
}

INSTANTIATE_TEST_SUITE_P(Each, BugTest, testing::Range(size_t{0}, All().size()),
                         [](const testing::TestParamInfo<size_t>& each) {
                           return std::string(All()[each.param].name);
                         });

}  // namespace
}  // namespace gort::bugs
