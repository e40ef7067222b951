#include "gort/internal/base/environment.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <thread>

#include "gtest/gtest.h"

namespace gort::internal {
namespace {

constexpr char kUnifiedMount[] =
    "30 20 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw\n";

// Gives each test a tree of its own in place of /proc and /sys.
class CgroupTest : public testing::Test {
 protected:
  ~CgroupTest() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& name, const std::string& text) {
    const std::filesystem::path path = root_ + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
  }

  void Describe(const std::string& cgroups, const std::string& mounts) {
    Write("/proc/self/cgroup", cgroups);
    Write("/proc/self/mountinfo", mounts);
  }

  std::optional<int> Limit() const { return CgroupCpuLimit(root_); }

  std::optional<int> LimitWith(const std::string& cpu_max) {
    Describe("0::/app\n", kUnifiedMount);
    Write("/cg/app/cpu.max", cpu_max);
    return Limit();
  }

  const std::string root_ =
      testing::TempDir() + "cpu_limit_" + std::to_string(getpid());
};

TEST_F(CgroupTest, QuotaIsRoundedUpAndFollowsChanges) {
  EXPECT_EQ(LimitWith("1000 100000\n"), 1);
  EXPECT_EQ(LimitWith("300000 100000\n"), 3);
  EXPECT_EQ(LimitWith("300001 100000"), 4);
  EXPECT_EQ(LimitWith("9223372036854775807 1\n"),
            std::numeric_limits<int>::max());
}

TEST_F(CgroupTest, UnlimitedOrMalformedQuotaIsNoLimit) {
  for (const char* text : {"max 100000\n", "5 0\n", "-5 1\n", "5x 1\n",
                           "99999999999999999999 1\n"}) {
    EXPECT_EQ(LimitWith(text), 0) << text;
  }
  for (const char* text : {"", "\n", "5\n"}) {
    EXPECT_EQ(LimitWith(text), std::nullopt) << text;
  }
}

TEST_F(CgroupTest, VersionOneControllerWinsOverTheUnifiedHierarchy) {
  Describe("0::/app\n3:cpuset:/other\n2:cpuacct,cpu:/a:b\n",
           std::string(kUnifiedMount) +
               "31 20 0:27 / /set rw - cgroup cgroup rw,cpuset\n"
               "32 20 0:28 / /cpu rw - cgroup cgroup rw,cpuacct,cpu\n");
  Write("/cg/app/cpu.max", "900 100\n");
  Write("/cpu/a:b/cpu.cfs_period_us", "100\n");
  Write("/cpu/a:b/cpu.cfs_quota_us", "450\n");
  EXPECT_EQ(Limit(), 5);
  Write("/cpu/a:b/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(Limit(), 0);
}

TEST_F(CgroupTest, OnlyTheProcessOwnCgroupCounts) {
  Write("/cg/cpu.max", "300 100\n");
  EXPECT_EQ(LimitWith("max 100\n"), 0);
  Describe("0::/\n", kUnifiedMount);
  EXPECT_EQ(Limit(), 3);
}

TEST_F(CgroupTest, UsesTheMountThatShowsTheCgroup) {
  Describe("0::/pod one/app\n",
           "30 20 0:26 /pod /wrong rw - cgroup2 none rw\n"
           "31 20 0:26 /pod\\040one /my\\040cg rw - cgroup2 none rw\n");
  Write("/wrong one/app/cpu.max", "900 100\n");
  Write("/my cg/app/cpu.max", "700 100\n");
  EXPECT_EQ(Limit(), 7);
}

TEST_F(CgroupTest, CgroupOutsideTheNamespaceIsUnknown) {
  Describe("0::/../other\n", kUnifiedMount);
  Write("/cg/cpu.max", "300 100\n");
  Write("/other/cpu.max", "300 100\n");
  EXPECT_EQ(Limit(), std::nullopt);
}

TEST_F(CgroupTest, ReadsPastManyMountsAndVeryLongLines) {
  std::string mounts =
      "1 0 0:1 / / rw - overlay none " + std::string(100'000, 'x') + "\n";
  for (int i = 0; i < 2'000; ++i) mounts += "2 1 0:2 / /t rw - tmpfs none rw\n";
  Describe("0::/\n", mounts + kUnifiedMount);
  Write("/cg/cpu.max", "600 100\n");
  EXPECT_EQ(Limit(), 6);
  Describe("0::/" + std::string(5'000, 'x') + "\n", kUnifiedMount);
  EXPECT_EQ(Limit(), std::nullopt);
}

TEST_F(CgroupTest, WithoutProcfsItIsUnknown) {
  errno = EDOM;
  EXPECT_EQ(Limit(), std::nullopt);
  EXPECT_EQ(errno, EDOM);
}

TEST_F(CgroupTest, WithoutAFreeDescriptorItIsUnknown) {
  ASSERT_EQ(LimitWith("300 100\n"), 3);
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit none = {0, limit.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  const std::optional<int> found = Limit();
  setrlimit(RLIMIT_NOFILE, &limit);
  EXPECT_EQ(found, std::nullopt);
}

TEST(CpuLimitTest, LimitLowersTheCountButNotBelowTwo) {
  EXPECT_EQ(LimitedProcs(64, 0), 64);
  EXPECT_EQ(LimitedProcs(64, 5), 5);
  EXPECT_EQ(LimitedProcs(64, 1), 2);
  EXPECT_EQ(LimitedProcs(4, 5), 4);
  EXPECT_EQ(LimitedProcs(1, 1), 1);
}

TEST(CpuLimitTest, FollowsTheAffinityMask) {
  std::thread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(AffinityCpuCount(gettid()), 1);
  }).join();
}

TEST(ParseNumberTest, TakesOneSignAndDigits) {
  EXPECT_EQ(ParseNumber("+5"), 5);
  EXPECT_EQ(ParseNumber("-5"), -5);
  for (const char* text : {"", "+", "+-5", " 5", "5x", "9999999999"}) {
    EXPECT_EQ(ParseNumber(text), std::nullopt) << text;
  }
}

}  // namespace
}  // namespace gort::internal
