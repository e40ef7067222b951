#include "gort/rand.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>
#include <set>

#include "gort/sync/sync.h"
#include "gort/testing/explore.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

static_assert(std::uniform_random_bit_generator<RandSource>);

TEST(Rand, GoroutinesDrawDistinctNumbersWithEveryBit) {
  std::array<uint64_t, 1000> drawn;
  sync::WaitGroup wg;
  for (uint64_t& number : drawn) wg.Go([&] { number = Rand()(); });
  wg.Wait();
  EXPECT_EQ(std::set(drawn.begin(), drawn.end()).size(), drawn.size());
  for (int bit = 0; bit < 64; ++bit) {
    // Twelve standard deviations.
    EXPECT_NEAR(
        std::ranges::count_if(drawn, [&](uint64_t n) { return n >> bit & 1; }),
        500, 190);
  }
}

TEST(Rand, FollowsTheSeedOfABubble) {
  const auto draw = [](uint64_t seed) {
    int64_t number = 0;
    EXPECT_FALSE(synctest::Explore({.runs = 1, .seed = seed}, [&] {
                   number = std::uniform_int_distribution<int64_t>()(Rand());
                 }).failed);
    return number;
  };
  EXPECT_EQ(draw(5), draw(5));
  EXPECT_NE(draw(5), draw(6));
}

TEST(Rand, AForkedChildDrawsOtherNumbers) {
  Rand()();
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  const pid_t child = fork();
  uint64_t number = Rand()();
  if (child == 0) _exit(write(ends[1], &number, sizeof number) < 0);
  uint64_t theirs = number;
  EXPECT_GT(read(ends[0], &theirs, sizeof theirs), 0);
  EXPECT_NE(theirs, number);
  waitpid(child, nullptr, 0);
  close(ends[0]);
  close(ends[1]);
}

}  // namespace
}  // namespace gort
