#include <malloc.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <future>
#include <iostream>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "gort/atomic/atomic.h"
#include "gort/chan/chan.h"
#include "gort/context/context.h"
#include "gort/errors/errors.h"
#include "gort/gort.h"
#include "gort/internal/base/race.h"
#include "gort/internal/sched/stack/context.h"
#include "gort/net/net.h"
#include "gort/rand.h"
#include "gort/sync/sync.h"
#include "gort/test_support.h"
#include "gort/testing/internal/bubble.h"
#include "gort/testing/internal/strategy.h"
#include "gort/testing/support/helpers.h"
#include "gort/testing/test_support.h"
#include "gort/testing/testing.h"
#include "gort/time/time.h"
#include "gtest/gtest.h"

namespace gort {
namespace {

using namespace std::chrono_literals;
using synctest::Explore;
using synctest::Report;

// TSan takes a millisecond to make each goroutine.
constexpr int kRuns = internal::kRaceDetector ? 30 : 300;

std::string FirstFailure(absl::FunctionRef<void()> body) {
  return Explore({.runs = kRuns}, body).message;
}

// Runs `body`, which must fail, with each of some seeds. Explore would also
// replay and shrink each failure.
void FailOften(absl::FunctionRef<void()> body, int runs = 20) {
  internal::RunResult outcome;
  for (int seed = 1; seed <= runs; ++seed) {
    internal::RandomStrategy strategy(
        static_cast<uint64_t>(seed), 1000,
        internal::RandomStrategy::Mode::kAnyTimer);
    internal::TestBubble::Run(
        body, {.explores = true, .strategy = &strategy, .early_timers = true},
        outcome);
    ASSERT_TRUE(outcome.failed());
  }
}

// What a run with many kinds of choice did, as text.
std::string TraceOf(uint64_t seed) {
  std::string trace;
  const Report report = Explore({.runs = 1, .seed = seed}, [&] {
    sync::Mutex mutex;
    const auto note = [&](int event) {
      const std::lock_guard hold(mutex);
      trace += static_cast<char>('a' + event);
    };
    const auto left = MakeChan<int>(1);
    const auto right = MakeChan<int>(1);
    sync::WaitGroup group;
    for (int worker = 0; worker < 3; ++worker) {
      group.Go([&, worker] {
        note(worker);
        note(3 + Select(Send(left, 1), Send(right, 1), Default()));
        const auto first = time::After(1s);
        const auto second = time::After(1s);
        note(6 + Select(Recv(first), Recv(second)));
      });
    }
    group.Wait();
  });
  EXPECT_FALSE(report.failed) << report.message;
  return trace;
}

TEST(ExploreTest, MakesAllItsRunsWithSuccessiveSeeds) {
  int calls = 0;
  const Report report = Explore({.runs = 5, .seed = 10}, [&] { ++calls; });
  EXPECT_FALSE(report.failed);
  EXPECT_EQ(report.message, "");
  EXPECT_EQ(report.runs, 5);
  EXPECT_EQ(report.seed, 14U);
  EXPECT_EQ(calls, 5);
}

TEST(ExploreTest, ReachesEveryOrder) {
  std::set<std::vector<int>> orders;
  const Report report = Explore({.runs = 200}, [&] {
    const auto order = MakeChan<int>(3);
    for (int i = 0; i < 3; ++i) Go([=] { order.Send(i); });
    synctest::Wait();
    orders.insert({order.Recv(), order.Recv(), order.Recv()});
  });
  EXPECT_EQ(report.message, "");
  EXPECT_EQ(orders.size(), 6U);
}

// This runs in several processes, compilers and settings of GOMAXPROCS. A
// change here means that users' recorded seeds no longer replay.
TEST(ExploreTest, SeedFixesTheRun) {
  EXPECT_EQ(TraceOf(1), "abecdfhhh");
  EXPECT_EQ(TraceOf(2), "acedhbhfh");
  for (uint64_t seed = 3; seed < 20; ++seed) {
    const std::string first = TraceOf(seed);
    OnGoroutine([&] { EXPECT_EQ(TraceOf(seed), first); });
  }
}

TEST(ExploreTest, EnvironmentReplaysOneRun) {
  const std::string wanted = TraceOf(7);
  const absl::Cleanup restore = [] { unsetenv("GORT_SEED"); };
  setenv("GORT_SEED", "7", 1);
  EXPECT_EQ(TraceOf(1), wanted);
  EXPECT_EQ(Explore({}, [] {}).runs, 1);
  setenv("GORT_SEED", "-7", 1);
  EXPECT_EQ(PanicOf([] { return Explore({}, [] {}); }),
            "synctest: GORT_SEED is not a seed: -7");
}

TEST(ExploreTest, RefusesBadOptionsAndNesting) {
  for (const synctest::ExploreOptions& options :
       {synctest::ExploreOptions{.runs = 0},
        {.max_steps = -1},
        {.patience = 0s}}) {
    EXPECT_EQ(PanicOf([&] { return Explore(options, [] {}); }),
              "synctest: runs, max_steps and patience must be positive");
  }
  EXPECT_TRUE(Has(PanicOf([] { return Explore({.linger = -1s}, [] {}); }),
                  "must not be negative"));
  EXPECT_EQ(PanicOf([] { return Explore({.schedule = "1..x"}, [] {}); }),
            "synctest: not a schedule from a report: 1..x");
  EXPECT_TRUE(Has(FirstFailure([] { (void)Explore({}, [] {}); }),
                  "panic: synctest.Run called from within a synctest bubble"));
}

TEST(ExploreTest, FailedExpectationGoesIntoTheReportAlone) {
  Report report;
  const std::string failures = FailuresOf([&] {
    const auto asked = MakeChan<Unit>(1);
    const auto answered = MakeChan<Unit>();
    Go([=] {
      asked.Recv();
      ADD_FAILURE() << "from outside";
      answered.Close();
    });
    report = Explore({}, [&] {
      asked.Send({});
      answered.Recv();
      EXPECT_EQ(2 + 2, 5) << "from inside";
    });
  });
  EXPECT_EQ(report.runs, 1);
  EXPECT_TRUE(Has(report.message, "failed expectation at "));
  EXPECT_TRUE(Has(report.message, "from inside"));
  EXPECT_TRUE(Has(failures, "from outside"));
  EXPECT_FALSE(Has(failures, "from inside"));
}

TEST(ExploreTest, TimersOvertakeWorkUnlessForbidden) {
  const auto race = [] {
    const auto done = MakeChan<Unit>();
    Go([=] { done.Close(); });
    EXPECT_EQ(Select(Recv(done), Recv(time::After(1ms))), 0);
  };
  EXPECT_TRUE(Explore({}, race).failed);
  EXPECT_FALSE(Explore({.runs = kRuns, .early_timers = false}, race).failed);
}

// Waits 30 s for a reply, which has `room` to wait in.
int AwaitReply(int room) {
  const auto reply = MakeChan<int>(room);
  Go([=] { reply.Send(1); });
  return Select(Recv(reply), Recv(time::After(30s)));
}

TEST(ExploreTest, GuardAgainstAHangRaisesNoAlarm) {
  EXPECT_EQ(FirstFailure([] { EXPECT_EQ(AwaitReply(0), 0); }), "");
  EXPECT_TRUE(Has(FirstFailure([] { AwaitReply(0); }), "goroutines remain"));
}

// A flush that loses what is added between its two halves. `await` returns
// false once `stop` is closed, and otherwise when a flush is due.
void LoseAnUpdateToAFlush(
    absl::FunctionRef<bool(const Chan<Unit>& stop)> await) {
  atomic::Int32 pending;
  int flushed = 0;
  const auto stop = MakeChan<Unit>();
  sync::WaitGroup flusher;
  flusher.Go([&] {
    while (await(stop)) {
      flushed += pending.Load();
      pending.Store(0);
    }
  });
  for (int i = 0; i < 3; ++i) pending.Add(1);
  stop.Close();
  flusher.Wait();
  EXPECT_EQ(flushed + pending.Load(), 3);
}

TEST(ExploreTest, TickerOrSleepExcusesNoFailure) {
  for (const time::Duration period :
       std::array<time::Duration, 3>{100ms, 1s, 1h}) {
    const Report ticked =
        Explore({.keep_going = !internal::kRaceDetector}, [&] {
          const time::Ticker ticker = time::NewTicker(period);
          LoseAnUpdateToAFlush([&](const Chan<Unit>& stop) {
            return Select(Recv(ticker.C), Recv(stop)) == 0;
          });
        });
    const Report slept = Explore({.linger = 2h}, [&] {
      LoseAnUpdateToAFlush([&](const Chan<Unit>& stop) {
        time::Sleep(period);
        return !TryRecv(stop);
      });
    });
    for (const Report& report : {ticked, slept}) {
      EXPECT_TRUE(Has(report.message, "failed expectation"));
      EXPECT_EQ(report.discarded, 0);
    }
  }
}

TEST(ExploreTest, EveryKindOfTimeOutCanBeAGuard) {
  const std::vector<std::function<bool(const Chan<Unit>&)>> awaits = {
      [](const Chan<Unit>& done) {
        return Select(Recv(done), time::Timeout(30s)) == 0;
      },
      [](const Chan<Unit>& done) {
        return Select(Recv(done), Recv(time::NewTimer(30s).C)) == 0;
      },
      [](const Chan<Unit>& done) {
        auto [ctx, cancel] = context::WithTimeout(context::Background(), 30s);
        return Select(Recv(done), Recv(ctx.Done())) == 0;
      },
      [](const Chan<Unit>& done) {
        sync::WaitGroup group;
        group.Go([done] { done.Recv(); });
        const bool in_time = group.WaitFor(30s);
        group.Wait();
        return in_time;
      },
      [](const Chan<Unit>& done) {
        const auto late = MakeChan<Unit>();
        const time::Timer timer =
            time::AfterFunc(30s, [late] { late.Close(); });
        const bool in_time = Select(Recv(done), Recv(late)) == 0;
        timer.Stop();
        return in_time;
      },
      [](const Chan<Unit>& done) {
        const auto [near, far] = net::Pipe();
        EXPECT_TRUE(near.SetDeadline(time::Now() + 30s).ok());
        Go([done, far = far] { done.Recv(), (void)far.Close(); });
        return !errors::Is(near.Write("x").err, net::ErrDeadlineExceeded);
      }};
  for (const auto& await : awaits) {
    const Report report = Explore({.runs = 60}, [&] {
      const auto done = MakeChan<Unit>();
      Go([done] { done.Close(); });
      EXPECT_TRUE(await(done));
    });
    EXPECT_EQ(report.message, "");
    EXPECT_GT(report.discarded, 0);
  }
}

// A ticker can carry the clock past a deadline before its timer is set.
TEST(ExploreTest, DeadlineThatHasPassedWhenItIsSetCanBeAGuard) {
  const Report report = Explore({.runs = 300}, [] {
    const auto stop = MakeChan<Unit>();
    Go([stop] {
      const time::Ticker ticker = time::NewTicker(30s);
      while (Select(Recv(stop), Recv(ticker.C)) == 1) continue;
    });
    const time::Time deadline = time::Now() + 30s;
    Gosched();
    const auto [ctx, cancel] =
        context::WithDeadline(context::Background(), deadline);
    EXPECT_TRUE(ctx.Err().ok());
    stop.Close();
  });
  EXPECT_EQ(report.message, "");
  EXPECT_GT(report.discarded, 0);
}

TEST(ExploreTest, DeadlineLongPastExcusesNothing) {
  const Report report = Explore({.runs = kRuns}, [] {
    const time::Time long_ago = time::Now() - 1h;
    atomic::Bool woke;
    sync::WaitGroup group;
    group.Go([&] { time::Sleep(1s), woke.Store(true); });
    const bool too_soon = woke.Load();
    const auto [ctx, cancel] =
        context::WithDeadline(context::Background(), long_ago);
    const auto [near, far] = net::Pipe();
    EXPECT_TRUE(near.SetDeadline(long_ago).ok());
    EXPECT_FALSE(near.Write("x").err.ok());
    EXPECT_FALSE(too_soon);
    group.Wait();
  });
  EXPECT_TRUE(Has(report.message, "too_soon"));
  EXPECT_EQ(report.discarded, 0);
}

TEST(ExploreTest, ExcusedFailureIsPrintedAndCanBeCounted) {
  const auto body = [] { EXPECT_EQ(AwaitReply(1), 0) << "no reply"; };
  testing::internal::CaptureStderr();
  const Report report = Explore({.runs = 60}, body);
  const std::string printed = testing::internal::GetCapturedStderr();
  EXPECT_FALSE(report.failed);
  ASSERT_EQ(report.excused.size(), 1U);
  const synctest::Failure& excused = report.excused[0];
  EXPECT_EQ(excused.count, report.discarded);
  EXPECT_TRUE(Has(printed, "no reply"));
  EXPECT_TRUE(Has(printed, "GORT_SEED=" + std::to_string(excused.seed) + "."));
  EXPECT_TRUE(Has(printed, ".guard = time::Duration::max()"));
  EXPECT_TRUE(
      Explore({.runs = 1, .seed = excused.seed, .guard = time::Duration::max()},
              body)
          .failed);
  EXPECT_TRUE(
      Has(Explore({.schedule = excused.schedule}, body).message, "no reply"));
}

TEST(ExploreTest, LongLoopThatEndsPassesAndHidesNoHang) {
  if (internal::kRaceDetector) GTEST_SKIP() << "too slow";
  const auto loop = [] {
    sync::Mutex mutex;
    for (int i = 0; i < 55'000; ++i) const std::lock_guard hold(mutex);
  };
  EXPECT_EQ(Explore({.runs = 2}, loop).message, "");
  const Report hang = Explore({.runs = 1}, [&] { loop(), Select(); });
  EXPECT_TRUE(hang.message.starts_with("deadlock: all")) << hang.message;
}

TEST(ExploreTest, FalseAlarmsNameTheirRemedies) {
  const std::string short_guard = FirstFailure([] {
    const auto reply = MakeChan<int>(1);
    Go([=] { reply.Send(1); });
    EXPECT_EQ(Select(Recv(reply), time::Timeout(100ms)), 0);
  });
  EXPECT_TRUE(Has(short_guard, "`guard`, which is 500ms"));
  EXPECT_TRUE(Has(short_guard, "early_timers = false"));
  bool started = false;
  EXPECT_TRUE(Has(FirstFailure([&] {
                    if (!std::exchange(started, true)) Go([] { Select(); });
                  }),
                  "use the library once before"));
}

TEST(ExploreTest, ThreadThatUsesTheBubblesChannelFailsOnlyTheRun) {
  const std::string joined = FirstFailure([] {
    const auto reply = MakeChan<int>(1);
    std::thread([=] { reply.Send(1); }).join();
    reply.Recv();
  });
  EXPECT_TRUE(joined.starts_with(
      "fatal error: send on synctest channel from outside bubble\n"))
      << joined;
  EXPECT_TRUE(Has(joined, "make that channel before"));

  // These threads send only once the bubble has given up on them.
  std::promise<void> go;
  const std::shared_future<void> gate = go.get_future();
  std::vector<std::jthread> threads;
  const std::string late = FirstFailure([&] {
    const auto reply = MakeChan<int>(1);
    threads.emplace_back([=] { gate.wait(), reply.Send(1); });
    reply.Recv();
  });
  go.set_value();
  EXPECT_TRUE(Has(late, "make that channel before"));
}

TEST(ExploreDeathTest, CrashSaysHowToReplayIt) {
  // The same runs with a panic in place of the crash show what must be printed.
  const auto sometimes = [](void (*crash)()) {
    return [crash] {
      atomic::Bool second_has_run;
      sync::WaitGroup group;
      group.Go([&] {
        if (second_has_run.Load()) crash();
      });
      group.Go([&] { second_has_run.Store(true); });
      group.Wait();
    };
  };
  const Report panicked = Explore({}, sometimes([] { throw Panic("here"); }));
  ASSERT_TRUE(panicked.failed);
  const std::string note = "GORT_SEED=" + std::to_string(panicked.seed) +
                           " replays it.\nGORT_SCHEDULE=1[x.]";
  const auto fault = [] {
    int* volatile nowhere = nullptr;
    *nowhere = 1;  // NOLINT(clang-analyzer-core.NullDereference)
  };
  EXPECT_DEATH((void)Explore({}, sometimes(fault)), note);
  // A handler of the program's is reached, however many reports came before.
  const auto with_own_handler = [&] {
    std::signal(SIGSEGV, [](int) { std::_Exit(7); });
    (void)Explore({}, sometimes([] { throw Panic("here"); }));
    (void)Explore({}, sometimes(fault));
  };
  EXPECT_EXIT(with_own_handler(), testing::ExitedWithCode(7), "");
  EXPECT_EXIT((void)Explore({}, sometimes([] { std::abort(); })),
              testing::KilledBySignal(SIGABRT), note);
  // No seed leads to a run of the exhaustive search.
  EXPECT_DEATH(
      (void)Explore({.exhaustive = true}, sometimes([] { std::abort(); })),
      "in this run.\nGORT_SCHEDULE=1[x.]");
}

TEST(ExploreDeathTest, CrashSaysSoAlthoughTheBodySetsAHandler) {
  const auto explore = [](int signal) {
    int runs = 0;
    (void)Explore({}, [&] {
      std::signal(signal, [](int) { std::_Exit(7); });
      for (int i = 0; i < 50; ++i) Gosched();
      if (++runs == 5) std::raise(signal);
    });
  };
  for (const int signal : {SIGSEGV, SIGABRT}) {
    EXPECT_EXIT(explore(signal), testing::ExitedWithCode(7),
                "GORT_SEED=5 replays it");
  }
}

TEST(ExploreTest, LeavesSignalActionsAsItFoundThem) {
  const auto handler = [] {
    struct sigaction action = {};
    sigaction(SIGABRT, nullptr, &action);
    return action.sa_handler;
  };
  const auto before = handler();
  EXPECT_EQ(FirstFailure([] {}), "");
  EXPECT_EQ(handler(), before);
}

// `body` is correct, and what it does with `owned` must leave no copy behind.
void ExpectDiscardsToLoseNothing(void (*body)(std::shared_ptr<int> owned)) {
  const auto owned = std::make_shared<int>();
  for (const bool exhaustive : {false, true}) {
    const synctest::Report report =
        Explore({.runs = 100, .exhaustive = exhaustive}, [&] { body(owned); });
    EXPECT_FALSE(report.failed) << report.message;
    EXPECT_GT(report.discarded, 0);
    EXPECT_EQ(owned.use_count(), 1);
  }
}

TEST(ExploreTest, DiscardedRunLetsAGrandchildFinishWithItsLock) {
  ExpectDiscardsToLoseNothing([](std::shared_ptr<int> owned) {
    static sync::Mutex global;
    const auto done = MakeChan<Unit>();
    Go([=] {
      Go([done, held = owned]() mutable {
        if (const std::lock_guard hold(global); true) time::Sleep(1ms);
        held = nullptr;
        done.Close();
      });
    });
    ASSERT_EQ(Select(Recv(done), time::Timeout(30s)), 0);
  });
}

TEST(ExploreTest, DiscardedRunLetsADestructorJoin) {
  ExpectDiscardsToLoseNothing([](std::shared_ptr<int> owned) {
    const std::shared_ptr<int> copy = std::move(owned);
    const auto stop = MakeChan<Unit>(), stopped = MakeChan<Unit>();
    Go([=] { stop.Recv(), stopped.Close(); });
    const absl::Cleanup join = [&] { stop.Close(), stopped.Recv(); };
    ASSERT_EQ(AwaitReply(1), 0);
  });
}

TEST(ExploreTest, DiscardedRunKeepsWhatAClientLentToAnOlderWorker) {
  ExpectDiscardsToLoseNothing([](std::shared_ptr<int> owned) {
    const auto requests = MakeChan<Chan<Unit>*>();
    const auto done = MakeChan<Unit>();
    sync::WaitGroup group;
    group.Go([&] {
      Chan<Unit>* const reply = requests.Recv();
      const absl::Cleanup answer = [&] {
        if (*owned == 0) std::abort();  // The lender has gone.
        reply->Close();
      };
      time::Sleep(1ms);
    });
    group.Go([&] {
      Chan<Unit> reply = MakeChan<Unit>();
      ++*owned;
      const absl::Cleanup gone = [&] { --*owned; };
      requests.Send(&reply);
      reply.Recv();
      done.Close();
    });
    EXPECT_EQ(Select(Recv(done), time::Timeout(30s)), 0);
    group.Wait();
  });
}

TEST(ExploreTest, DiscardedRunEndsBeforeItUsesWhatNeverCame) {
  ExpectDiscardsToLoseNothing([](std::shared_ptr<int> owned) {
    const auto replies = MakeChan<std::shared_ptr<int>>(1);
    sync::WaitGroup group;
    group.Go([&] { time::Sleep(1ms), replies.Send(owned); });
    std::shared_ptr<int> reply;
    EXPECT_EQ(Select(Recv(replies, &reply), time::Timeout(30s)), 0);
    group.Wait();
    if (reply == nullptr) std::abort();
  });
}

TEST(ExploreTest, DiscardedRunLetsNoBusyWorkerOutliveALocal) {
  const Report report = Explore({.runs = 30}, [] {
    const auto done = MakeChan<Unit>();
    const absl::Cleanup join = [&] { done.Recv(); };
    bool alive = true;
    const absl::Cleanup die = [&] { alive = false; };
    Go([&] {
      for (int i = 0; i < 1500; ++i) {
        if (!alive) std::abort();
        Gosched();
      }
      done.Close();
    });
    ASSERT_EQ(Select(Recv(done), time::Timeout(30s)), 0);
  });
  EXPECT_FALSE(report.failed) << report.message;
  EXPECT_GT(report.discarded, 0);
}

TEST(ExploreTest, LockCycleBehindAGuardIsNamed) {
  const std::string message = FirstFailure([] {
    sync::Mutex mutex;
    const auto done = MakeChan<Unit>();
    Go([&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { mutex.Lock(), mutex.Lock(); });
    ASSERT_EQ(Select(Recv(done), time::Timeout(30s)), 0);
  });
  EXPECT_TRUE(message.starts_with("deadlock: double lock")) << message;
}

TEST(ExploreTest, BodyThatSleepsBesideATickerIsNoDeadlock) {
  const synctest::Report report =
      Explore({.max_steps = 1000, .early_timers = false}, [] {
        Go([] {
          for (;;) time::Sleep(1ms);
        });
        time::Sleep(1h);
      });
  EXPECT_TRUE(report.message.starts_with("step limit")) << report.message;
}

TEST(ExploreTest, ClockRunsOnAfterTheBody) {
  const auto sleep_and_select = [] {
    Go([] {
      time::Sleep(20s);
      Select(Recv(MakeChan<int>()), Recv(time::After(40s)));
    });
    Go([] { time::Sleep(59s); });
  };
  EXPECT_EQ(FirstFailure(sleep_and_select), "");
  EXPECT_TRUE(Has(Explore({.linger = 59s}, sleep_and_select).message,
                  "goroutines remain"));
}

TEST(ExploreTest, TimersDueTogetherFireInEitherOrder) {
  std::set<int> cases;
  const auto select = [&] {
    const auto first = time::After(1s);
    const auto second = time::After(1s);
    cases.insert(Select(Recv(first), Recv(second)));
  };
  EXPECT_FALSE(Explore({.runs = 30, .early_timers = false}, select).failed);
  EXPECT_EQ(cases.size(), 2U);
}

TEST(ExploreTest, HigherStepLimitLetsAGoroutineLagForLonger) {
  // Longer than most runs let a goroutine lag under the default limit.
  static constexpr int kLongLag = 10'000;
  const auto lag = [] {
    atomic::Int32 count;
    sync::WaitGroup group;
    group.Go([&] { EXPECT_LT(count.Load(), kLongLag); });
    for (int i = 0; i < kLongLag; ++i) count.Add(1);
    group.Wait();
  };
  EXPECT_TRUE(
      Has(Explore({.max_steps = 1000}, lag).message, "raise max_steps"));
  EXPECT_TRUE(Has(Explore({.runs = 100, .max_steps = 400'000}, lag).message,
                  "failed expectation"));
}

TEST(ExploreTest, KeepGoingCountsEachDistinctFailure) {
  int failed_runs = 0;
  const auto body = [] {
    const auto never = MakeChan<int>();
    const int way = std::uniform_int_distribution(0, 3)(Rand());
    if (way == 0) never.Recv();
    if (way == 1) never.Send(1);
    if (way == 2) throw Panic("the third way");
  };
  for (uint64_t seed = 1; seed <= 40; ++seed) {
    failed_runs += Explore({.runs = 1, .seed = seed}, body).failed ? 1 : 0;
  }
  const Report report = Explore({.runs = 40, .keep_going = true}, body);
  EXPECT_EQ(report.runs, 40);
  ASSERT_EQ(report.failures.size(), 3U);
  EXPECT_EQ(report.message, report.failures[0].message);
  int64_t counted = 0;
  for (const synctest::Failure& failure : report.failures) {
    counted += failure.count;
    EXPECT_EQ(Explore({.runs = 1, .seed = failure.seed}, body).message,
              failure.message);
    const Report again = Explore({.schedule = failure.schedule}, body);
    EXPECT_EQ(again.message.substr(again.message.find("Steps")),
              failure.message.substr(failure.message.find("Steps")));
  }
  EXPECT_EQ(counted, failed_runs);
}

TEST(ExploreTest, CorrectSpinningAndRetryingAreNoLivelock) {
  EXPECT_EQ(Explore({.runs = 30},
                    [] {
                      atomic::Bool ready;
                      sync::WaitGroup group;
                      group.Go([&] {
                        time::Sleep(1s);
                        ready.Store(true);
                      });
                      while (!ready.Load()) {
                      }
                      for (int i = 0; i < 20; ++i) group.Go([] { Gosched(); });
                      while (!group.WaitFor(1ms)) {
                      }
                    })
                .message,
            "");
}

// In a process of its own, since a stuck goroutine may be there for good.
TEST(ExploreDeathTest, WaitThatNobodyOutsideEndsIsReported) {
  const auto explore = [] {
    static const auto channel = MakeChan<int>();
    static std::mutex mutex;
    mutex.lock();
    const synctest::ExploreOptions hasty = {.patience = 20ms};
    std::cerr << Explore(hasty, [] { channel.Recv(); }).message
              << Explore(hasty, [] { mutex.lock(); }).message;
    std::_Exit(Explore({.runs = 3}, [] {}).failed ? 1 : 0);
  };
  EXPECT_EXIT(explore(), testing::ExitedWithCode(0),
              "stuck: no step for 20ms.*stuck: no step for 20ms");
}

TEST(ExploreDeathTest, LoopWithoutStepsIsToldItsRemedy) {
  const auto explore = [] {
    static const std::atomic<bool> never = false;
    std::cerr << Explore({.patience = 20ms}, [] {
                   while (!never) continue;
                 }).message;
    std::_Exit(0);
  };
  EXPECT_EXIT(explore(), testing::ExitedWithCode(0),
              "stuck: .*polls a std::atomic");
}

// The goroutines take turns, on one thread, and the clock moves between them.
TEST(ExploreDeathTest, BubbleHidesNoRace) {
  if (!internal::kRaceDetector) GTEST_SKIP() << "needs ThreadSanitizer";
  const auto race = [] {
    static volatile int shared;
    Go([] { shared = 1; });
    time::Sleep(1s);
    shared = shared + 1;
  };
  const auto explore = [&] {
    std::cerr << Explore({.seed = 7}, race).message;
    std::_Exit(1);
  };
  EXPECT_DEATH((synctest::Test(race), std::_Exit(1)), "data race");
  // A death test's process reads the options anew.
  const char* const given = std::getenv("TSAN_OPTIONS");
  const std::string options = given == nullptr ? "" : given;
  const absl::Cleanup restore = [&] {
    setenv("TSAN_OPTIONS", options.c_str(), 1);
  };
  setenv("TSAN_OPTIONS", (options + " halt_on_error=1").c_str(), 1);
  EXPECT_DEATH(explore(), "data race.*the run with seed 7");
  setenv("TSAN_OPTIONS", (options + " halt_on_error=0").c_str(), 1);
  EXPECT_DEATH(explore(), "data race: ThreadSanitizer's report.*GORT_SEED=7");
}

// ---- The end of a failed run ----

// Has goroutines in every kind of wait, each with a share of `token`, and
// fails.
void FailAmongWaiters(const std::shared_ptr<int>& token) {
  sync::Mutex mutex;
  sync::Cond cond(mutex);
  sync::RWMutex taken;
  const auto channel = MakeChan<std::string>();
  auto [ctx, cancel] = context::WithTimeout(context::Background(), 1h);
  sync::WaitGroup group;
  const std::lock_guard hold(taken);
  group.Go([token, channel] { channel.Send(std::string(100, 'x')); });
  group.Go(
      [token, ctx = ctx] { Select(Recv(ctx.Done()), Recv(time::After(1h))); });
  group.Go([token] { time::Sleep(1h); });
  group.Go([token, &taken] { const std::lock_guard again(taken); });
  group.Go([token, &cond, &mutex] {
    const std::lock_guard waiting(mutex);
    cond.Wait();
  });
  time::AfterFunc(2h, [token] {});
  group.Go([token] { throw Panic("the end"); });
  group.Wait();
}

TEST(TeardownTest, UnwindsEveryKindOfWait) {
  const auto token = std::make_shared<int>();
  FailOften([&] { FailAmongWaiters(token); }, kRuns / 3);
  EXPECT_EQ(token.use_count(), 1);
}

TEST(TeardownTest, FailedAndCleanRunsLeaveTheHeapAsItWas) {
  if (internal::kSanitized) GTEST_SKIP() << "mallinfo is not their allocator's";
  const auto token = std::make_shared<int>();
  const auto deadlock = [] {
    auto [ctx, cancel] = context::WithTimeout(context::Background(), 1h);
    Go([done = ctx.Done()] {
      done.Recv();
      Select();
    });
    Select();
  };
  const auto heap_after = [&](int runs) {
    FailOften([&] { FailAmongWaiters(token); }, runs);
    FailOften(deadlock, runs);
    EXPECT_FALSE(
        Explore({.runs = runs}, [] { time::AfterFunc(1h, [] {}); }).failed);
    return static_cast<int64_t>(mallinfo2().uordblks);
  };
  // A leak shows in every batch. Threads' caches fill up in only some.
  constexpr int kBatch = 50;
  constexpr int kSmallestBlock = 32;
  int64_t heap = heap_after(kBatch);
  int64_t least_growth = INT64_MAX;
  for (int i = 0; i < 40 && least_growth >= kBatch * kSmallestBlock / 2; ++i) {
    const int64_t before = std::exchange(heap, heap_after(kBatch));
    least_growth = std::min(least_growth, heap - before);
  }
  EXPECT_LT(least_growth, kBatch * kSmallestBlock / 2);
}

TEST(TeardownTest, GoroutinesAreUnwoundBeforeWhatTheyBorrow) {
  std::string order;
  FailOften(
      [&] {
        order = "";
        const absl::Cleanup outer = [&] { order += "parent"; };
        Go([&] {
          const absl::Cleanup inner = [&] { order += "child "; };
          Select();
        });
        Select();
      },
      1);
  EXPECT_EQ(order, "child parent");
}

TEST(TeardownTest, LockThatOutlivesTheRunIsLeftFree) {
  sync::Mutex global;
  const sync::Locker locker(global);
  FailOften([&] {
    Go([] { throw Panic("the end"); });
    for (;;) {
      {
        const std::lock_guard hold(global);
      }
      locker.Lock();
      Gosched();
      locker.Unlock();
    }
  });
  const std::unique_lock hold(global, std::try_to_lock);
  EXPECT_TRUE(hold.owns_lock());
}

// A goroutine that seemed to hold a lock would be run on, to let go of it.
TEST(TeardownTest, OnceThatEndsWithADoneIsNoLongerHeld) {
  std::atomic<int> turns_since_failure = 0;
  FailOften([&] {
    sync::Once once;
    sync::WaitGroup group;
    group.Add(1);
    once.Do([&] { group.Done(); });
    Go([&] {
      turns_since_failure = 0;
      throw Panic("the end");
    });
    for (;; ++turns_since_failure) Gosched();
  });
  EXPECT_LE(turns_since_failure, 2);
}

TEST(TeardownTest, LocalsOfAGoroutineThatHasGoneAreNotTouched) {
  static int touches = 0;
  FailOften([] {
    int lent = 0;
    Go([&lent] {
      const absl::Cleanup touch = [&] { touches += ++lent + 1; };
      Select();
    });
    synctest::Wait();
  });
  FailOften([] {
    int lent = 0;
    const std::array<int*, 16> too_big_to_be_inline = {&lent};
    Go(std::function<void()>([too_big_to_be_inline] {
      const absl::Cleanup touch = [&] {
        touches += ++*too_big_to_be_inline[0] + 1;
      };
      Select();
    }));
    synctest::Wait();
  });
  EXPECT_EQ(touches, 0);
  // Here it is ASan that would object.
  FailOften([] {
    const auto mutex = std::make_unique<sync::Mutex>();
    Go([lent = mutex.get()] {
      const std::lock_guard hold(*lent);
      Select();
    });
    synctest::Wait();
  });
}

TEST(TeardownTest, WhatCannotBeUnwoundIsAbandoned) {
  bool handled = false;
  FailOften([&] {
    const auto never = MakeChan<int>();
    Go([never]() noexcept { never.Recv(); });
    Go([never] {
      const absl::Cleanup blocks = [&] { never.Recv(); };
      never.Recv();
    });
    Go([never] {
      const absl::Cleanup blocks = [&] { never.Recv(); };
      throw Panic("in flight");
    });
    Go([never, &handled] {
      try {
        never.Recv();
      } catch (...) {
        handled = true;
      }
    });
    Go([never]() noexcept {
      LockOSThread();
      never.Recv();
    });
    Select();
  });
  EXPECT_FALSE(handled);
}

}  // namespace
}  // namespace gort
