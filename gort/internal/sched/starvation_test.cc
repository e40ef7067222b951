// No two kinds of load can share a P between them, and leave a third nothing.

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <iterator>
#include <string_view>

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/sched/test_loads.h"
#include "gort/sync/sync.h"
#include "gort/test_support.h"
#include "gort/time/time.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using namespace std::chrono_literals;

// Counts a turn, and says whether to take another.
using Turn = std::function<bool()>;

void Spin(const Turn& turn) {
  while (turn()) Compute(100 * internal::kMicrosecond);
}

void Poll(const Turn& turn) {
  while (turn()) CallGort();
}

void Yield(const Turn& turn) {
  while (turn()) Gosched();
}

void TradeValues(const Turn& turn) {
  const auto values = MakeChan<Unit>();
  Go([=] {
    for ([[maybe_unused]] const Unit value : values) CallGort();
  });
  while (turn()) values.Send({});
  values.Close();
}

void TradeBytes(const Turn& turn) {
  const auto ends = SocketPair();
  sync::WaitGroup echo;
  echo.Go([&] {
    for (char byte; ends.second.Read(&byte, 1).n == 1;) {
      EXPECT_EQ(ends.second.Write("x").n, 1U);
    }
  });
  for (char byte; turn();) {
    EXPECT_EQ(ends.first.Write("x").n, 1U);
    EXPECT_EQ(ends.first.Read(&byte, 1).n, 1U);
  }
  ends.first.Close().IgnoreError();
  echo.Wait();
}

void Block(const Turn& turn) {
  for (; turn(); CallGort()) usleep(3000);
}

void Sleep(const Turn& turn) {
  while (turn()) time::Sleep(1ms);
}

// Its timer is due at every switch.
void SleepRestlessly(const Turn& turn) {
  while (turn()) time::Sleep(1ns);
}

// One turn spends all the credit of urgent work.
void SleepAndCompute(const Turn& turn) {
  for (; turn(); time::Sleep(1ms)) Compute(1500 * internal::kMicrosecond);
}

// Together they bring the global queue's turn round at every choice.
void SleepInBursts(const Turn& turn) {
  sync::WaitGroup group;
  for (int i = 0; i < 4; ++i) {
    group.Go([&] {
      for (int naps = 1; turn(); ++naps) time::Sleep(naps % 4 ? 1ns : 1ms);
    });
  }
  group.Wait();
}

struct Load {
  std::string_view name;
  void (*run)(const Turn&);
};

constexpr Load kLoads[] = {
    {"Spin", Spin},
    {"Poll", Poll},
    {"TradeValues", TradeValues},
    {"TradeBytes", TradeBytes},
    {"Block", Block},
    {"SleepRestlessly", SleepRestlessly},
    {"SleepAndCompute", SleepAndCompute},
    {"SleepInBursts", SleepInBursts},
};

// Between them, these wait in every queue.
constexpr Load kBystanders[] = {
    {"Yield", Yield}, {"Sleep", Sleep}, {"TradeBytes", TradeBytes}};

// Loads that run until the end of the scope.
class Mix {
 public:
  ~Mix() {
    stop_ = true;
    group_.Wait();
  }

  void Add(const Load& load) {
    Member& member = members_.emplace_back(load.name);
    group_.Go(load.run, Turn([this, &member] {
                member.ran = true;
                return !stop_;
              }));
  }

  // Waits for a turn of each. Returns the name of one that got none, or "".
  std::string_view AwaitRound() {
    constexpr int kTooManySlices = 500;
    for (Member& member : members_) member.ran = false;
    const int64_t end = WholeSlices() + kTooManySlices;
    for (const Member& member : members_) {
      Await([&] { return member.ran || WholeSlices() > end; });
      if (!member.ran) return member.name;
    }
    return "";
  }

 private:
  struct Member {
    explicit Member(std::string_view load) : name(load) {}
    std::string_view name;
    std::atomic<bool> ran = false;
  };

  std::deque<Member> members_;
  std::atomic<bool> stop_ = false;
  sync::WaitGroup group_;
};

TEST(StarvationTest, EveryPairOfLoadsLeavesTurnsForOthers) {
  constexpr int kRounds = 4;
  const WithProcs one(1);
  for (size_t first = 0; first < std::size(kLoads); ++first) {
    for (size_t second = first; second < std::size(kLoads); ++second) {
      Mix mix;
      for (const Load& load : kBystanders) mix.Add(load);
      mix.Add(kLoads[first]);
      mix.Add(kLoads[second]);
      for (int round = 0; round < kRounds; ++round) {
        ASSERT_EQ(mix.AwaitRound(), "") << "beside " << kLoads[first].name
                                        << " and " << kLoads[second].name;
      }
    }
  }
}

}  // namespace
}  // namespace gort
