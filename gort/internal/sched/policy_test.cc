// The policy's bounds under overload, counted in slices, picks and threads.

#include "gort/internal/sched/policy.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>

#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/events.h"
#include "gort/internal/sched/test_loads.h"
#include "gort/internal/sched/test_support.h"
#include "gort/net/net.h"
#include "gort/sync/sync.h"
#include "gort/testing/support/helpers.h"
#include "gort/time/time.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using namespace std::chrono_literals;
using internal::kMicrosecond;
using internal::kRaceDetector;
using internal::ReadSchedulerCounts;

// How many are inside at once.
class Occupancy {
 public:
  void During(const std::function<void()>& stay) {
    const int now = ++inside_;
    for (int peak = peak_;
         peak < now && !peak_.compare_exchange_weak(peak, now);) {
    }
    stay();
    --inside_;
  }
  int peak() const { return peak_; }

 private:
  std::atomic<int> inside_ = 0;
  std::atomic<int> peak_ = 0;
};

// A heartbeat is woken by a timer, starts a child, and has a socket wake a
// third goroutine, which answers by a channel. None must wait for a round of
// `load`.
void ExpectHeartbeatOvertakes(const std::function<void()>& load) {
  constexpr int kLoad = 300;
  const WithProcs one(1);
  OnGoroutine([&] {
    const auto ends = SocketPair();
    const auto answers = MakeChan<Unit>(1);
    sync::WaitGroup reader;
    reader.Go([&] {
      for (char byte; ends.first.Read(&byte, 1).n == 1;) answers.Send({});
    });
    Await([] { return ReadSchedulerCounts().runnable == 0; });
    const Loopers loopers(kLoad, load, Loopers::kInTheirTurn);
    std::array<int64_t, 9> slices{};
    for (int64_t& count : slices) {
      count = -WholeSlices();
      time::Sleep(1ms);
      OnGoroutine([] {});
      EXPECT_EQ(ends.second.Write("x").n, 1U);
      answers.Recv();
      count += WholeSlices();
    }
    std::ranges::sort(slices);
    EXPECT_LT(slices[slices.size() / 2], kLoad / 10);
    ends.second.Close().IgnoreError();
    reader.Wait();
  });
}

TEST(PolicyTest, HeartbeatOvertakesSpinners) {
  if (kRaceDetector) GTEST_SKIP() << "TSan holds signals back";
  ExpectHeartbeatOvertakes([] {});
}

TEST(PolicyTest, HeartbeatOvertakesGoroutinesThatYield) {
  ExpectHeartbeatOvertakes(CallGort);
}

TEST(PolicyTest, TimersThatKeepFillingRunnextStarveNobody) {
  const WithProcs one(1);
  std::atomic<bool> sleeping = false;
  std::atomic<bool> queued = false;
  std::atomic<bool> ran = false;
  int turns_ahead = 0;
  sync::WaitGroup group;
  group.Go([&] {
    for (sleeping = true; !ran; turns_ahead += int{queued}) time::Sleep(1ns);
  });
  Await([&] { return sleeping.load(); });
  group.Go([&] { ran = true; });  // From a plain thread, to the global queue.
  queued = true;
  group.Wait();
  EXPECT_LT(turns_ahead, 61);
}

TEST(PolicyTest, EachStartsBeforeAnyHasASecondSlice) {
  constexpr int kCount = 20;
  const WithProcs one(1);
  std::atomic<int> started = 0;
  std::atomic<int64_t> slices = 0;
  sync::WaitGroup group;
  group.Go([&] {
    for (int i = 0; i < kCount; ++i) {
      group.Go([&, before = WholeSlices()] {
        if (++started == kCount) slices = WholeSlices() - before;
        while (started < kCount) CallGort();
      });
    }
  });
  group.Wait();
  EXPECT_LE(slices, 2 * kCount);
}

TEST(PolicyTest, BusySocketsLeaveHalfOfTheTimeToOthers) {
  if (kRaceDetector) GTEST_SKIP() << "under TSan no goroutine is brief";
  constexpr int kWaiters = 2000;
  const WithProcs one(1);
  const auto gate = MakeChan<Unit>();
  std::atomic<int> served = 0;
  std::atomic<int> finished = 0;
  std::atomic<int> served_at_last = 0;
  sync::WaitGroup group;
  for (int i = 0; i < kWaiters; ++i) {
    group.Go([&] {
      gate.Recv();
      Compute(5 * kMicrosecond);
      if (++finished == kWaiters) served_at_last = served.load();
    });
  }
  AwaitAllBlocked();
  const auto serve = [&](const net::Conn& conn) {
    for (char byte; finished < kWaiters && conn.Read(&byte, 1).n == 1;) {
      Compute(500 * kMicrosecond);
      if (++served == 100) gate.Close();
      static_cast<void>(conn.Write("x"));
    }
    conn.Close().IgnoreError();
  };
  for (int i = 0; i < 40; ++i) {
    const auto ends = SocketPair();
    EXPECT_EQ(ends.first.Write("x").n, 1U);
    group.Go([=] { serve(ends.first); });
    group.Go([=] { serve(ends.second); });
  }
  group.Wait();
  EXPECT_LT(served_at_last, kWaiters);
}

// Each task is several slices long, and a timer starts every other one.
TEST(PolicyTest, TasksThatFinishCostABoundedNumberOfThreads) {
  if (kRaceDetector) GTEST_SKIP() << "TSan holds signals back";
  constexpr int kLimit = internal::Scheduler::kPausedLimit;
  const WithProcs two(2);
  Occupancy tasks;
  std::atomic<int> started = 0;
  sync::WaitGroup group;
  for (int i = 0; i < 4 * kLimit; ++i) {
    group.Go([&, i] {
      if (i % 2 == 0) time::Sleep(10ms + i * 100us);
      // Without a limit, all would start before the first had finished.
      if (++started > kLimit + kLimit / 2) return;
      tasks.During([] { Compute(30 * internal::kMillisecond); });
    });
  }
  group.Wait();
  EXPECT_LT(tasks.peak(), kLimit + kLimit / 4);
}

// Go takes two slices for each. Some of them poll, which is no waiting call.
TEST(PolicyTest, EndlessGoroutinesAllStart) {
  if (kRaceDetector) GTEST_SKIP() << "TSan holds signals back";
  constexpr int kCount = 500;
  const WithProcs two(2);
  const int64_t before = WholeSlices();
  const auto idle = MakeChan<int>();
  std::atomic<int> started = 0;
  sync::WaitGroup group;
  for (int i = 0; i < kCount; ++i) {
    group.Go([&, polls = i % 8 == 0] {
      for (++started; started < kCount;) {
        if (polls) idle.TryRecv();
      }
    });
  }
  group.Wait();
  EXPECT_LT(WholeSlices() - before, 2 * kCount);
}

// The lock is one that gort cannot see, so its holder is paused.
TEST(PolicyTest, PausedHolderOfALockSetsOffNoChain) {
  if (kRaceDetector) GTEST_SKIP() << "TSan holds signals back";
  const WithProcs one(1);
  std::atomic<uint32_t> locked = 1;
  Occupancy waiters;
  sync::WaitGroup group;
  group.Go([&] {
    group.Go([&] {
      while (PausedThreads() == 0) {
      }
      for (int i = 0; i < 200; ++i) {
        group.Go([&] { waiters.During([&] { locked.wait(1); }); });
      }
    });
    while (waiters.peak() == 0) {
    }
    locked = 0;
    locked.notify_all();
  });
  group.Wait();
  EXPECT_LT(waiters.peak(), 50);
}

TEST(PolicyTest, ShortCallsKeepTheirProcessor) {
  constexpr int kCalls = 20'000;
  const WithProcs one(1);
  const Loopers rival(1, CallGort);
  const int64_t before = ReadSchedulerCounts().handoffs;
  OnGoroutine([] {
    for (int i = 0; i < kCalls; ++i) Blocking(getppid);
  });
  EXPECT_LT(ReadSchedulerCounts().handoffs - before, kCalls / 100);
}

// Were each handed off, it would cost the caller a turn of the rival's.
TEST(PolicyTest, LongerCallsBesideBusyGoroutinesMostlyKeepTheirProcessor) {
  constexpr int kCalls = 1000;
  const WithProcs one(1);
  const Loopers rival(1, CallGort);
  const int64_t before = ReadSchedulerCounts().handoffs;
  OnGoroutine([] {
    for (int i = 0; i < kCalls; ++i)
      Blocking([] { Compute(40 * kMicrosecond); });
  });
  EXPECT_LT(ReadSchedulerCounts().handoffs - before, kCalls / 2);
}

// Each is shorter than one of sysmon's slow ticks.
TEST(PolicyTest, BriefBlockingCallsOverlap) {
  const WithProcs one(1);
  Occupancy calls;
  while (calls.peak() < 3) {
    sync::WaitGroup group;
    for (int i = 0; i < 200; ++i) {
      group.Go([&] { calls.During([] { usleep(700); }); });
    }
    group.Wait();
  }
}

}  // namespace
}  // namespace gort
