// What the reports of Explore and Test say.

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>

#include "absl/functional/function_ref.h"
#include "gort/atomic/atomic.h"
#include "gort/chan/chan.h"
#include "gort/gort.h"
#include "gort/sync/sync.h"
#include "gort/testing/internal/bubble.h"
#include "gort/testing/internal/diagnosis.h"
#include "gort/testing/support/helpers.h"
#include "gort/testing/test_support.h"
#include "gort/testing/testing.h"
#include "gort/time/time.h"
#include "gtest/gtest.h"

// Not in namespace gort, whose functions are nobody's call site.
namespace {

using namespace gort;  // NOLINT(google-build-using-namespace)
using namespace std::chrono_literals;
namespace sync = gort::sync;
namespace time = gort::time;
using synctest::Explore;

std::string ReportOf(absl::FunctionRef<void()> body) {
  return Explore({.max_steps = 1000}, body).message;
}

std::string HeadlineOf(absl::FunctionRef<void()> body) {
  const std::string report = ReportOf(body);
  return report.substr(0, report.find('\n'));
}

constexpr int kLineOfSend = __LINE__ + 2;
[[gnu::noinline]] void SendOne(const Chan<int>& channel) {
  channel.Send(1);
  asm volatile("");  // Keeps the frame.
}

// The rest of the first line of `text` that has `part`.
std::string LineFrom(const std::string& text, const std::string& part) {
  const size_t start = std::min(text.find(part), text.size());
  return text.substr(start, text.find('\n', start) - start);
}

TEST(HeadlineTest, LocksAreNamedWithTheirHolders) {
  EXPECT_EQ(HeadlineOf([] {
              sync::Mutex a;
              sync::RWMutex b;
              const std::lock_guard first(a);
              Go([&] {
                const std::shared_lock second(b);
                const std::lock_guard third(a);
              });
              synctest::Wait();
              const std::lock_guard fourth(b);
            }),
            "deadlock: lock cycle: goroutine 1 waits for RWMutex #1, held by "
            "goroutine 2, which waits for Mutex #1, held by goroutine 1");
  EXPECT_EQ(HeadlineOf([] {
              sync::Once once;
              once.Do([&] { once.Do([] {}); });
            }),
            "deadlock: double lock: goroutine 1 waits for Once #1, which it "
            "holds itself");
}

TEST(HeadlineTest, ChainOfLocksEndsAtTheHolderThatIsBlocked) {
  const std::string report = ReportOf([] {
    sync::Mutex outer;
    sync::RWMutex inner;
    const auto never = MakeChan<int>();
    for (int i = 0; i < 2; ++i) {
      Go([&] {
        const std::shared_lock hold(inner);
        never.Recv();
      });
      synctest::Wait();
    }
    Go([&] {
      const std::lock_guard first(outer);
      const std::lock_guard second(inner);
    });
    synctest::Wait();
    const std::lock_guard hold(outer);
  });
  EXPECT_EQ(report.substr(0, report.find('\n')),
            "deadlock: lock held while blocked: goroutine 1 waits for Mutex "
            "#1, held by goroutine 4, which waits for "
            "RWMutex #1, held by goroutine 2, which is blocked [chan receive] "
            "on chan #1");
  EXPECT_TRUE(Has(report, "is held for reading by goroutines 2, 3."));
  EXPECT_TRUE(Has(report, "\nchan #1 was made at "));
  EXPECT_TRUE(Has(report, "\nMutex #1 was first used at "));
}

TEST(HeadlineTest, EachWayOfNotEndingHasItsOwn) {
  const auto tick = [] {
    for (const auto ticks = time::Tick(10s);;) ticks.Recv();
  };
  const auto count = [] {
    for (atomic::Int64 counter;;) counter.Add(1);
  };
  const auto spin = [] {
    for (const atomic::Bool never; !never.Load();) Gosched();
  };
  EXPECT_TRUE(Has(HeadlineOf(spin), "livelock: "));
  EXPECT_TRUE(Has(HeadlineOf(count), "step limit: "));
  EXPECT_TRUE(Has(HeadlineOf(tick), "step limit: "));
  EXPECT_TRUE(Has(HeadlineOf([&] { Go(count); }), "leak: "));
  EXPECT_TRUE(Has(HeadlineOf([&] { Go(tick); }), "leak: "));
  EXPECT_TRUE(Has(HeadlineOf([&] {
                    Go(tick);
                    Select();
                  }),
                  "deadlock: goroutine 1 never woke"));
}

// Test's own limit is two million jumps.
TEST(HeadlineTest, TestEndsAWaitThatOnlyATickerAccompanies) {
  const auto diagnose = [](time::Duration wait) {
    const internal::RunPlan plan = {.max_steps = 100};
    internal::RunResult outcome;
    const auto body = [&] {
      const auto quit = MakeChan<Unit>();
      Go([quit] {
        const auto ticks = time::Tick(10s);
        while (Select(Recv(ticks), Recv(quit)) == 0) {
        }
      });
      time::Sleep(wait);
      quit.Close();
    };
    internal::TestBubble::Run(body, plan, outcome);
    return outcome.failed() ? Diagnose(outcome).summary : "";
  };
  EXPECT_EQ(diagnose(1h), "");
  EXPECT_TRUE(Has(diagnose(time::Duration::max()), " never woke, "));
}

TEST(HeadlineTest, LockThatAnEarlierRunLeftHeldIsNamed) {
  const auto global = std::make_unique<sync::Mutex>();
  const sync::Locker locker(*global);
  const std::string first = ReportOf([&] {
    locker.Lock();
    throw Panic("with the lock");
  });
  EXPECT_TRUE(Has(first, "panic: with the lock"));
  EXPECT_EQ(HeadlineOf([&] { locker.Lock(); }),
            "deadlock: lock left held: goroutine 1 waits for Mutex #1, which "
            "an earlier run took and never released");
  locker.Unlock();
}

TEST(StepsTest, HaveObjectsCasesWakeUpsAndPlaces) {
  const std::string report = Explore({.seed = 42}, [] {
                               const auto unused = MakeChan<int>();
                               const auto used = MakeChan<int>();
                               Go([=] {
                                 synctest::Wait();
                                 SendOne(used);
                               });
                               Select(Send(unused, 1), Recv(used));
                               time::Sleep(1s);
                               Select();
                             }).message;
  for (const char* part :
       {"GORT_SEED=42 replays this run", "goroutine 1: starts goroutine 2",
        "goroutine 1: select {send #1, receive #2}",
        "goroutine 2: wakes goroutine 1\n",
        "goroutine 1: takes case 1, receive #2",
        "clock: fires the timers due at 1s\n",
        "\ngoroutine 1 [select (no cases)]:\n"}) {
    EXPECT_TRUE(Has(report, part));
  }
  EXPECT_FALSE(Has(LineFrom(report, "select {"), "select.h"));
  // The function stands in for the line if there is no debug information.
  const std::string send = LineFrom(report, "goroutine 2: chan send #2");
  EXPECT_TRUE(send.ends_with("report_test.cc:" + std::to_string(kLineOfSend)) ||
              send.ends_with("SendOne()"))
      << report;
}

TEST(StepsTest, RepeatsAndEqualStacksAreFolded) {
  const std::string report = ReportOf([] {
    sync::Mutex mutex;
    for (int i = 0; i < 200; ++i) const std::lock_guard hold(mutex);
    const auto channel = MakeChan<int>();
    for (int i = 0; i < 20; ++i) Go(SendOne, channel);
    Select();
  });
  EXPECT_TRUE(Has(report, "(those 2 lines 199 more times)"));
  EXPECT_TRUE(Has(report, "19 more goroutines like goroutine 2: 3, 4"));
}

TEST(StepsTest, ThoseOfABlockedGoroutineSurviveACut) {
  const std::string report = ReportOf([] {
    Go(SendOne, MakeChan<int>());
    synctest::Wait();
    atomic::Int32 number;
    // With no period, so that nothing is folded.
    for (unsigned i = 0; i < 400; ++i) {
      std::popcount(i) % 2 == 0 ? number.Store(1) : (void)number.Load();
    }
  });
  EXPECT_TRUE(Has(report, "only steps that involve"));
  EXPECT_TRUE(Has(report, "goroutine 1: starts goroutine 2"));
  EXPECT_TRUE(Has(report, "goroutine 2: chan send #1"));
  EXPECT_LT(std::ranges::count(report, '\n'), 100);
}

TEST(StepsTest, AreShrunkToThePreemptionsThatMatter) {
  const auto lose_an_update = [] {
    atomic::Int32 noise;
    atomic::Int32 hits;
    sync::WaitGroup group;
    for (int worker = 0; worker < 3; ++worker) {
      group.Go([&] {
        for (int i = 0; i < 5; ++i) noise.Add(1);
        hits.Store(hits.Load() + 1);
      });
    }
    group.Wait();
    EXPECT_EQ(hits.Load(), 3);
  };
  for (const uint64_t seed : {1U, 100U, 200U}) {
    EXPECT_TRUE(Has(Explore({.seed = seed}, lose_an_update).message,
                    "Steps, with 1 preemption:"));
  }
}

TEST(ReportTest, SaysWhetherATimerFiredEarly) {
  const auto abandon = [](time::Duration work) {
    return ReportOf([=] {
      const auto reply = MakeChan<int>();
      const auto limit = time::After(30s);
      Go([=] {
        time::Sleep(work);
        reply.Send(1);
      });
      Select(Recv(reply), Recv(limit));
    });
  };
  EXPECT_TRUE(Has(abandon(0s), "A timer fired early: the clock skipped 30s"));
  const std::string slow = abandon(31s);
  EXPECT_TRUE(Has(slow, "leak: "));
  EXPECT_FALSE(Has(slow, "early"));
}

TEST(ReportTest, PromisesNoReplayOfABodyThatVaries) {
  int calls = 0;
  const std::string report = ReportOf([&] { EXPECT_NE(++calls, 3); });
  EXPECT_TRUE(Has(report, "could not be repeated: a replay passed"));
  EXPECT_FALSE(Has(report, "GORT_SEED"));
}

struct Session {
  std::shared_ptr<Session> peer;
  Chan<int> frames;
};

[[gnu::noinline]] std::shared_ptr<Session> NewSession() {
  auto session = std::make_shared<Session>();
  session->frames = MakeChan<int>();
  return session;
}

TEST(LiveChannelsTest, ShowObjectsThatKeepEachOtherAlive) {
  EXPECT_EQ(PanicOf(synctest::LiveChannels), "goroutine is not in a bubble");
  const auto body = [] {
    const std::weak_ptr<Session> dropped = [] {
      const std::shared_ptr<Session> session = NewSession();
      session->peer = NewSession();
      session->peer->peer = session;
      return session;
    }();
    const std::string live = synctest::LiveChannels();
    dropped.lock()->peer = nullptr;
    EXPECT_EQ(synctest::LiveChannels(), "");
    EXPECT_EQ(live, "");
  };
  for (const std::string& failure :
       {ReportOf(body), FailuresOf([&] { synctest::Test(body); })}) {
    const std::string line = LineFrom(failure, "2 channels made at ");
    EXPECT_TRUE(Has(line, "report_test.cc:") || Has(line, "NewSession"))
        << failure;
  }
}

}  // namespace
