#include "gort/testing/bugs/bugs.h"

#include <cstddef>
#include <string>

#include "gort/internal/base/race.h"
#include "gort/testing/testing.h"
#include "gtest/gtest.h"

namespace gort_bugs {
namespace {

using ::gort::synctest::Explore;
using ::gort::synctest::Report;

class BugTest : public testing::TestWithParam<size_t> {
 protected:
  const Bug& bug_ = All()[GetParam()];
};

TEST_P(BugTest, IsFoundAndReplayed) {
  const auto buggy = [&] { bug_.program(/*fixed=*/false); };
  if (bug_.kind == Bug::kCrashes) {
    EXPECT_DEATH((void)Explore({}, buggy),
                 std::string(bug_.headline) + ".\nGORT_SEED=[0-9]+ replays it");
    return;
  }
  const Report found = Explore({}, buggy);
  ASSERT_TRUE(found.failed);
  EXPECT_LT(found.message.find(bug_.headline), found.message.find('\n'))
      << found.message;
  EXPECT_NE(found.message.find(bug_.evidence), std::string::npos)
      << found.message;
  const Report again = Explore({.runs = 1, .seed = found.seed}, buggy);
  EXPECT_TRUE(again.failed);
  if (bug_.kind == Bug::kRepeatable) {
    EXPECT_EQ(again.message, found.message);
  }
  EXPECT_TRUE(Explore({.schedule = found.schedule}, buggy)
                  .message.starts_with(
                      found.message.substr(0, found.message.find('\n'))));
}

TEST_P(BugTest, TwinPasses) {
  // TSan takes a millisecond to make each goroutine.
  gort::synctest::ExploreOptions options;
  if (gort::internal::kRaceDetector) options.runs = 30;
  const Report report = Explore(options, [&] { bug_.program(/*fixed=*/true); });
  EXPECT_FALSE(report.failed) << report.message;
}

INSTANTIATE_TEST_SUITE_P(Each, BugTest, testing::Range(size_t{0}, All().size()),
                         [](const testing::TestParamInfo<size_t>& each) {
                           return std::string(All()[each.param].name);
                         });

}  // namespace
}  // namespace gort_bugs
